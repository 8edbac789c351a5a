/* Finds what an interpreter itself refers to: its modules, its threads and the collector's lists.
 *
 * These lie in a PyInterpreterState, whose layout changes even between patch releases. So each is recognized
 * among its first words by what it leads to. `state` is the address of any PyThreadState, which
 * python_runtime.h finds. */
#pragma once

#include "examine/python/python_reader.h"

/* Returns the address of the PyInterpreterState, or 0. */
uint64_t python_interpreter_of(struct python_reader *reader, uint64_t state);
/* Returns the dict that is sys.modules, or 0. */
uint64_t python_modules(struct python_reader *reader, uint64_t state);
/* Lists the states of all the interpreter's threads, the oldest first. The caller frees the vector. */
u64_vec python_thread_states(struct python_reader *reader, uint64_t state);

/* The collector keeps each object that it tracks in a circular list for its generation, through the two words
 * before the object. This returns the addresses of the heads of those lists that are not empty, in a vector
 * that the caller frees. A build without the GIL has none. */
u64_vec python_collector_lists(struct python_reader *reader, uint64_t state);
/* Returns the first object of a list if `object` is 0, and otherwise the one after it. Returns 0 at the end,
 * or where the links disagree, as they may in a process that runs. */
uint64_t python_collector_next(struct python_reader *reader, uint64_t head, uint64_t object);
