/* Following growth by page faults, with no probe. */
#pragma once

#include "trace/tracer.h"

/* For a process that has been taken up. errno says why not. */
bool growth_begin(struct tracer *tracer, struct tracee *tracee);
void growth_note_fork(struct tracer *tracer, struct tracee *parent, struct tracee *child);
void growth_handle_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size);
void growth_do_chores(struct tracer *tracer);
/* For a process whose pages can no longer be looked at. */
void growth_settle_unswept(struct tracer *tracer, struct tracee *tracee);
void growth_finish(struct tracer *tracer);
