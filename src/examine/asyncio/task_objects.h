/* Finds asyncio's task objects, and reads the fields of tasks and futures.
 *
 * Up to 3.13 every task is in a weak set of asyncio.tasks. From 3.14 those of the usual type, which is
 * written in C, are in a linked list of the thread that made them, or of the interpreter once that thread has
 * ended. */
#pragma once

#include "examine/python/python_reader.h"

/* Returns the module asyncio.tasks, or 0 if it has not been imported. `modules` is from python_modules(). */
uint64_t task_module_in(struct python_reader *reader, uint64_t modules);

/* Appends each task that has not ended to `tasks`, once. `state` is that of any thread. Returns false if some
 * may be missing, because they came and went while they were read. */
bool task_objects_find(struct python_reader *reader, uint64_t module, uint64_t state, u64_vec *tasks);

/* Each is an object, or 0. */
struct task_fields {
    uint64_t loop, coroutine;
    uint64_t name;   /* a str, or from 3.12 the int of a name that nobody has asked for yet */
    uint64_t future; /* that it waits for */
};

struct task_fields task_fields_of(struct python_reader *reader, uint64_t task);
bool is_task(struct python_reader *reader, uint64_t object);
/* For a task too. A future of a type that we do not know counts as pending. */
bool future_is_pending(struct python_reader *reader, uint64_t future);
/* Whether it is from run_in_executor() or wrap_future(). */
bool future_is_of_executor(struct python_reader *reader, uint64_t future);
