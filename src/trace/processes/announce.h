/* To *announce* a process is to tell the model of one that we found running, and whose start we did not see.
 *
 * Most sessions do that as soon as they have the process. The sentinel has every process of a host, so it
 * marks each with `is_unannounced`, and announces one only when there is something to examine. */
#pragma once

#include "trace/tracer.h"

/* Announces its name, its parent and its labels. */
void tracee_announce_identity(struct tracer *tracer, struct tracee *tracee);
/* The same, and its modules as thread `tid` sees them. Then it calls the `announced` hooks. */
void tracee_announce(struct tracer *tracer, struct tracee *tracee, uint32_t tid);
/* Does that if it has `is_unannounced`, or if it was a forked child then and has called exec since. */
void tracee_announce_if_new(struct tracer *tracer, struct tracee *tracee);

void tracee_announce_labels(struct tracer *tracer, const struct tracee *tracee, const string_vec *labels);
/* Only if it differs from the process's. `name` need not end within its HW_NAME_SIZE bytes. */
void tracee_announce_thread_name(struct tracer *tracer, const struct tracee *tracee, uint32_t tid,
                                 const char *name);
/* For the threads that run now. The others have given their names as they ended. */
void tracee_announce_thread_names(struct tracer *tracer, const struct tracee *tracee);
