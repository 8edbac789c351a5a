/* The activity that says, when `inspect` stops, what may be matched with other hosts: where each rank of a
 * distributed job stands, and which TCP connections each process has. `detect/job_verdict.h` judges that.
 *
 * A rank that waits for a slow one looks like a rank that waits for a stuck one. So the ranks are looked at
 * twice, and their processor time and wake-ups in between tell the two apart. */
#pragma once

#include "trace/tracer.h"

/* The session must have the hang monitor too. */
void job_watch_add(struct tracer *tracer);

/* Finds the ranks among the tracees, and takes the first look at them. */
void job_watch_begin(struct tracer *tracer);
/* Whether watching for longer could change what is said of a job. */
bool job_watch_needs_time(struct tracer *tracer);
