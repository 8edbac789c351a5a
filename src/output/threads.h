/* The overview that `inspect` gives: every process of a family, and where each of its threads waits.
 *
 * Both functions read each process's latest snapshot from the model. They are to be called with an
 * EVENT_FAMILY, before the analysis takes it. */
#pragma once

#include "output/text/text_report.h"

/* A tree of the processes, then one stack for each group of threads that wait alike. */
void text_put_threads(const struct text_report *report, struct analysis *analysis);
/* A `thread` record for each thread. */
void json_put_threads(FILE *out, struct analysis *analysis);
