/* The activity that examines the heap of a process which has not crashed. It does so at three moments:
 *
 * - At a free whose chunk header BPF has found wrong, while the thread is paused.
 * - When a freed block is handed out again, and BPF finds it changed since its free.
 * - At the exit, when the blocks that are still free are compared with BPF's copies of them.
 *
 * It needs the activity of allocator_state.h in the list. */
#pragma once

#include "trace/tracer.h"

void heap_checks_add(struct tracer *tracer);
/* For an HW_FREE with HW_BAD_HEADER, before the model has it. If it finds damage, it resumes the thread. */
void heap_checks_examine_free(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              uint32_t stack);
/* For a free at a site with HW_SITE_HAS_SETTINGS. It does something only at a program's first. */
void heap_checks_ask_for_settings(struct tracer *tracer, struct tracee *tracee, uint32_t tid,
                                  uint32_t allocator);
/* Damage may be waiting for a look at memory that could not be had when it was found. Call this with the
 * memory at a crash, and with NULL before an exec. It does nothing in a session without this activity. */
void heap_checks_report_held_damage(struct tracer *tracer, struct tracee *tracee, struct target *memory);

/* The rest is shared with overflow_checks.h. */

/* Fails for a heap that cannot be judged. `focus` is the block that is under suspicion, or 0. */
bool heap_checks_begin_exam(const struct tracer *tracer, struct tracee *tracee, struct target *memory,
                            uint64_t focus, struct heap_exam *exam);
/* Frees the events. */
void heap_checks_resume_and_report(struct tracer *tracer, const struct hw_record *record, event_vec events);
/* For an HW_EXIT_CALL whose thread is paused. */
uint32_t heap_checks_stack_of_exit(struct tracer *tracer, struct tracee *tracee,
                                   const struct hw_record *record, struct target *memory);
/* Whether a freed block was found changed at the exit, and is waiting to be reported. */
bool heap_checks_have_exit_damage(const struct tracee *tracee);
