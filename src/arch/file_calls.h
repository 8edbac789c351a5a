/* The system calls in which a thread may wait for a file, and which of their arguments name it. The numbers
 * are those of our own processor, so this is for live threads only. */
#pragma once

#include "base/memory.h"

#define NO_ARGUMENT (-1)

struct file_call {
    const char *name;
    int32_t number;
    /* The indices of arguments. With both, the descriptor is the directory at which the path starts. */
    int8_t descriptor, path;
};

/* Returns NULL for any other system call. */
const struct file_call *file_call_find(int32_t number);
