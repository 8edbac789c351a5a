/* Telling the model of a process that we found running. */
#pragma once

#include "trace/tracer.h"

/* Its name, parent and labels. */
void tracee_introduce(struct tracer *tracer, struct tracee *tracee);
/* The same, with its modules as thread `tid` sees them and what a fork has left behind. */
void tracee_meet(struct tracer *tracer, struct tracee *tracee, uint32_t tid);
/* The sentinel tells the model of a process only when there is something to examine. */
void tracee_meet_if_stranger(struct tracer *tracer, struct tracee *tracee);
/* `name` need not end within its 16 bytes. */
void tracee_emit_thread_name(struct tracer *tracer, const struct tracee *tracee, uint32_t tid,
                             const char *name);
/* Of the threads that run now. The others have given theirs as they ended. */
void tracee_emit_thread_names(struct tracer *tracer, const struct tracee *tracee);
void tracee_emit_labels(struct tracer *tracer, const struct tracee *tracee, const string_vec *labels);
