/* Finds the event loop that a thread is running, and tells whether that gets anywhere. It knows asyncio's own
 * loops and uvloop. `state` is the address of a thread's PyThreadState. */
#pragma once

#include "examine/python/python_reader.h"

/* Returns the id that the process of these threads has in its own PID namespace, or 0. */
uint32_t threads_inner_pid(const hw_thread_vec *threads, uint32_t pid);
/* Returns what asyncio.get_running_loop() would in that thread, or 0. A child that was forked from within a
 * loop has that loop's frames on its stack for good, but does not run it. */
uint64_t event_loop_of_thread(struct python_reader *reader, uint64_t state, uint32_t inner_pid);
bool event_loop_is_uvloop(struct python_reader *reader, uint64_t loop);

/* Returns a *mark*: a hash that stays the same for as long as one call of a callback lasts, and differs for
 * the next. It is 0 if the loop is known to be in no callback. uvloop has no frames to show that, so its mark
 * also stays the same while it sleeps in epoll. */
uint64_t event_loop_mark(struct python_reader *reader, uint64_t loop, uint64_t state);

/* Whether the loop has callbacks that are due, timers, or sockets to serve. */
bool event_loop_has_other_work(struct python_reader *reader, uint64_t loop);
/* Lists the callbacks of the loop's timers. The caller frees the vector. */
u64_vec event_loop_timer_callbacks(struct python_reader *reader, uint64_t loop);
