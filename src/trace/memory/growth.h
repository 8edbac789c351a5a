/* The activity that follows the growth of processes by their page faults. It needs no probe.
 *
 * BPF samples faults and new mappings, with their stacks. A *sweep* reads a process's page tables, and
 * examine/memory/page_owners.h gives each new page to the nearest sample. Between sweeps,
 * examine/memory/recent_growth.h keeps an estimate, for the peak and for a kill. Each process is also
 * surveyed when it is attached and at the stop. */
#pragma once

#include "model/kept_lines.h"
#include "trace/tracer.h"

void growth_add(struct tracer *tracer);
/* Returns the stack of a record that no probe has sent, or 0 if it has none. */
uint32_t growth_read_stack(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size);

/* These are for allocation_window.h. Like a poll, all but the first may handle records. */

/* Returns how many bytes of heap pages the process had gained at its latest sweep. */
uint64_t growth_of_heap(const struct tracer *tracer, uint32_t pid);
/* Sweeps the process, and returns its growth by first write. The caller frees the vector. */
growth_vec growth_sweep_now(struct tracer *tracer, uint32_t pid);
void growth_begin_window(struct tracer *tracer, uint32_t pid);
/* As kept_lines_set_result(). It sends the growth anew. */
bool growth_set_window_result(struct tracer *tracer, uint32_t pid, const struct window_result *result);
