/* The activity that follows the growth of processes by their page faults. It needs no probe.
 *
 * BPF samples faults and new mappings, with their stacks. A *sweep* reads a process's page tables, and
 * examine/memory/page_owners.h gives each new page to the nearest sample. Each process is also surveyed when
 * it is attached and at the stop. */
#pragma once

#include "trace/tracer.h"

void growth_add(struct tracer *tracer);
