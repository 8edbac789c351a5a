/* Finding a process's Python interpreter, and the frames of its threads. */
#pragma once

#include "examine/process.h"
#include "examine/python/python_objects.h"

/* The process's hw_python_setting(), which this finds out if it can. It may also be 0 or pending. */
uint32_t python_find(struct examined_process *process, const struct target *target);

static inline uint32_t python_version(const struct python_runtime *runtime)
{
    return runtime->setting || !runtime->version ? runtime->setting & 0xff : runtime->version - 1;
}

/* 0 if the thread has none. */
uint64_t python_thread_state(const struct examined_process *process, struct target *memory,
                             uint64_t thread_pointer);
/* Innermost first. The thread should be standing still. */
python_calls python_read_thread(struct examined_process *process, struct target *memory,
                                uint64_t thread_pointer);
