/* Traces a process's allocations for a few seconds, once its heap has been seen to grow, to find the lines
 * whose blocks stay. model/kept_lines.h explains what becomes of those *survivors*.
 *
 * Such a *window* is a tracer of its own, with its own model, beside the *watcher* that samples page faults.
 * So a process has breakpoints only during a window, and one that does not grow never has any. The time that
 * windows cost their processes is limited to a share of the watcher's. */
#pragma once

#include "trace/tracing.h"

struct allocation_windows;

/* The watcher must have the activity of growth.h, and outlive the result. `duration` is how long it is meant
 * to run. `is_spared` says that a process must have no probes. */
struct allocation_windows *allocation_windows_new(struct tracer *watcher, uint64_t duration,
                                                  bool (*is_spared)(uint32_t pid));
/* Opens, serves or closes a window, as is due. Call it after each poll of the watcher. Returns whether one is
 * open. It has waited then, and the watcher should not. */
bool allocation_windows_step(struct allocation_windows *windows);
/* Closes any window, with its result. Call it before the watcher stops. Accepts NULL. */
void allocation_windows_free(struct allocation_windows *windows);
