/* `run --repeat`: runs a command until it has an error finding, and then again with whatever that finding
 * needs next. Only the most telling run is reported.
 *
 *     --light --(an error that lacks history)--> full tracing --(an error with a `rerun`)--> --guard */
#pragma once

#include "cli/traced_run.h"

/* Returns the ending of the run that it has reported. */
struct run_ending repeat_runs(const struct options *options, const struct inherited_state *inherited);
