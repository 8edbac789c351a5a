/* A thread's control block, whose address is what pthread_self() returns. On x86-64 it starts at the thread
 * pointer. On arm64 it ends there, and its size differs by version. */
#pragma once

#include "arch/processor.h"
#include "target/target.h"

#define GLIBC_CONTROL_BLOCK_SIZE 2304 /* at most */
#define MUSL_CONTROL_BLOCK_SIZE 200
#define GLIBC_ROBUST_LIST (processor->glibc_thread_id + 16U)
#define GLIBC_CANCEL_FLAGS (processor->glibc_thread_id + 56U)
#define GLIBC_FIRST_SPECIFIC (processor->glibc_thread_id + 64)
/* Each of glibc's has this behind the head of its list of robust mutexes. */
#define GLIBC_MARK_AT (GLIBC_ROBUST_LIST + 8)
#define GLIBC_MARK ((uint64_t)-32)

/* The thread pointer itself if none is found. */
uint64_t thread_control_block(struct target *memory, uint64_t thread_pointer);
/* For glibc; 0 if the list is not where that has it. */
uint64_t thread_pointer_from_robust_list(struct target *memory, uint64_t list);
