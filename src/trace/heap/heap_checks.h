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
