/* Finds a process's CPython interpreter, and the PyThreadState of each of its threads.
 *
 * CPython keeps the address of a thread's state in thread-local storage, at the same distance from every
 * thread's thread pointer. That distance is the *slot*. No symbol gives it, so it is found by searching one
 * thread's storage for a pointer to a state that names this very thread. The version and the slot make up the
 * process's *setting* (include/python.h), which is kept in its struct python_runtime. */
#pragma once

#include "examine/process.h"
#include "examine/python/python_objects.h"

/* Returns the process's setting, after searching for it if it is not known yet. Returns 0 if there is no
 * interpreter that we can read, and HW_PYTHON_PENDING if there is one that has not started: then ask again
 * later. The process's image should be up to date. */
uint32_t python_find(struct examined_process *process, const struct target *target);
/* Searches one thread, which the target need not list, unless the setting is known. */
void python_find_in_thread(struct examined_process *process, const struct target *target,
                           const struct hw_thread *thread);

/* Whether python_find() has met an interpreter that we can read, even if that has not started. */
static inline bool python_has_interpreter(const struct python_runtime *runtime)
{
    return runtime->version != 0;
}

/* Returns an index into hw_python_layouts. Without an interpreter that is 0, which is safe to use. */
static inline uint32_t python_version(const struct python_runtime *runtime)
{
    if (runtime->setting)
        return hw_python_version(runtime->setting);
    return python_has_interpreter(runtime) ? runtime->version - 1 : 0;
}

/* Returns the address of a thread's state, or 0 if it has none. */
uint64_t python_thread_state(const struct examined_process *process, struct target *memory,
                             uint64_t thread_pointer);
/* Returns the Python frames of a thread, which should be standing still. They are innermost first, and the
 * caller frees the vector. */
python_calls python_read_thread(struct examined_process *process, struct target *memory,
                                uint64_t thread_pointer);
