/* The second half of `doctor PID`: what could go wrong in a process that is healthy so far.
 *
 * It shows which allocator each module's malloc, free, new and delete are *bound* to by the dynamic linker.
 * Then come the *hazards*: modules that are bound to different allocators, several copies of one runtime, and
 * what makes a fork unsafe. */
#pragma once

#include "output/text/text_report.h"

/* Returns false if the process cannot be read. Hazards are no failure. */
bool hazards_report(const struct text_report *report, uint32_t pid);
