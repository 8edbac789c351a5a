/* Tracing on a kernel that cannot pause a thread. What would be done during a pause is done ahead or late,
 * and what may have been missed meanwhile is not relied on. */
#pragma once

#include "trace/tracer.h"

static inline bool tracer_lacks_pauses(const struct tracer *tracer)
{
    return tracer->probes && tracer->kernel->support == SUPPORT_OLD;
}

/* Notes what is weaker, and turns off what cannot work. */
void unpaused_begin(struct tracer *tracer);
/* Queues what a process may load. `command` ends with NULL, and is empty for one that runs already. */
void unpaused_foresee(struct tracer *tracer, uint32_t pid, struct module_file *program, char *const *command);
/* For HW_LOADER and HW_SYNC. */
void unpaused_handle_new_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size);
void unpaused_handle_fork(struct tracer *tracer, struct tracee *child, const struct hw_record *record);
/* For each unfinished walk. A short script may be over before the tracer has time for its chores. */
void unpaused_look_for_python(struct tracer *tracer, struct tracee *tracee);
void unpaused_note_crash(struct tracer *tracer, const struct tracee *tracee);
/* Then only its stack is of use: the calls around it may have gone unseen. */
bool unpaused_is_from_half_probed_code(const struct tracer *tracer, const struct tracee *tracee,
                                       const struct hw_record *record);
/* To be called now and then for each process. */
void unpaused_do_chores(struct tracer *tracer, struct tracee *tracee);
