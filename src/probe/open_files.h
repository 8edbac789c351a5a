/* Asks the kernel what it counts of an open file. kernel_iterators.c implements this. */
#pragma once

#include "open_file.h"
#include "probe/kernel.h"

/* `tid` is a thread of the process `pid`. Returns false if it has no such descriptor, or without BPF. */
bool kernel_count_open_file(const struct kernel *kernel, uint32_t pid, uint32_t tid, uint64_t descriptor,
                            struct hw_open_file *file);
