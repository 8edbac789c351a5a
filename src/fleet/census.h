/* Which processes the agent watches, and which of them it may trace. Each is asked about seldom, since that
 * takes reads in /proc. */
#pragma once

#include "base/map.h"
#include "fleet/filter.h"
#include "probe/kernel.h"

struct census {
    struct map verdicts; /* by pid */
    uint32_t rounds;
};

void census_free(struct census *census);
/* Leaves only the watched ones in `processes`, and forgets all that are not there. */
void census_update(struct census *census, const struct filter *filter, process_figures_vec *processes);
bool census_watches(const struct census *census, const struct filter *filter, uint32_t pid);
/* Whether HEAPWARDEN_TRACE=off asks for no probes. */
bool environment_opts_out(const char *environment, size_t size);
bool process_opts_out(uint32_t pid);
