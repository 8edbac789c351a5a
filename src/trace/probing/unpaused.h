/* The activity that makes up for a kernel that cannot pause a thread, which is any before Linux 6.1. On other
 * kernels the session drops it.
 *
 * What would be done during a pause is done ahead or late. Files are probed before a program starts, as far
 * as they can be foreseen, and BPF sends the list of mappings with each load. What may have been missed
 * meanwhile is not relied on. Call the last two functions only if tracer_lacks_pauses(). */
#pragma once

#include "trace/tracer.h"

void unpaused_add(struct tracer *tracer);
/* Queues for probing the files that a process may load. `command` ends with NULL, and is empty for a process
 * that runs already. `program` may be NULL. */
void unpaused_expect_files(struct tracer *tracer, uint32_t pid, struct module_file *program,
                           char *const *command);
/* Sees each record first, and returns whether the activities may have it. They may not if only some of the
 * probes were in place at its time, for then the calls around it may have gone unseen. */
bool unpaused_admit_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size);
