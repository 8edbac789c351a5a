/* Threads as /proc shows them, for where there is no BPF. That has only the arguments of a sleeping thread's
 * system call, its stack pointer and its instruction. */
#pragma once

#include "target/target.h"

/* Whether ptrace's rules allow it. */
bool proc_may_list_threads(uint32_t pid);
/* As target_threads(). */
hw_thread_vec proc_list_threads(uint32_t pid);
