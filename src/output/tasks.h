/* The asyncio tasks in the overview that `inspect` gives. Like those of threads.h, both functions are to be
 * called with an EVENT_FAMILY, before the analysis takes it. */
#pragma once

#include "output/text/text_report.h"

/* One stack for each group of tasks that wait alike. It prints nothing if there is no task. */
void text_put_tasks(const struct text_report *report, struct analysis *analysis);
/* A `task` record for each task. */
void json_put_tasks(FILE *out, struct analysis *analysis);
