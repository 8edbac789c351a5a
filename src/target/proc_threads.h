/* Lists a process's threads from /proc, for when BPF is not available. /proc shows few registers, and only of
 * a thread that is not running: the number and arguments of its system call, its stack pointer and its
 * instruction pointer. The others are left 0. */
#pragma once

#include "target/target.h"

/* Whether ptrace's rules let us see those registers. */
bool proc_may_list_threads(uint32_t pid);
/* The thread pointer of a thread of a process that uses glibc, or 0. It does not wait for the thread. */
uint64_t proc_find_thread_pointer(uint32_t pid, uint32_t tid);
/* Promises what target_threads() does. It may wait some milliseconds for running threads to sleep. */
hw_thread_vec proc_list_threads(uint32_t pid);
