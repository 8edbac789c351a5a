/* Snapshots of several processes at once, with who waits for whom among them. */
#pragma once

#include "trace/tracer.h"

/* Takes one if the processes that stand still are not those of the last. To be called after
 * hang_monitor_check_all(). */
void family_watch_check(struct tracer *tracer);
/* Of every process, for the report. */
void family_watch_show(struct tracer *tracer);
