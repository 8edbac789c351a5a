/* Finds a thread's *control block*: libc's record of the thread, whose address pthread_self() returns. It
 * lies beside the *thread pointer*, the register from which a thread finds its own variables.
 *
 *                       thread pointer
 *                             v
 *     x86-64        variables | control block
 *     arm64     control block | pointer to the DTV, a spare word, variables
 *
 * On arm64 the start of the block has to be searched for, because its size differs by version. The DTV is
 * glibc's table of where each module's variables are. */
#pragma once

#include "arch/processor.h"
#include "target/target.h"

#define GLIBC_CONTROL_BLOCK_SIZE 2304 /* at most */
#define MUSL_CONTROL_BLOCK_SIZE 200

/* Offsets in glibc's control block. On both processors they are as far from the thread's id. */
#define GLIBC_ROBUST_LIST (processor->glibc_thread_id + 16U) /* the head of its list of robust mutexes */
#define GLIBC_CANCEL_FLAGS (processor->glibc_thread_id + 56U)
#define GLIBC_FIRST_SPECIFIC (processor->glibc_thread_id + 64) /* the values of pthread_setspecific() */

/* The second word of that head is the offset from a mutex's link to its futex. It is the same in every
 * thread, so it serves as a mark by which to recognize a control block. */
#define GLIBC_MARK_AT (GLIBC_ROBUST_LIST + 8)
#define GLIBC_MARK ((uint64_t)-32)

/* Returns the address of the control block, or the thread pointer itself if none is found. */
uint64_t thread_control_block(struct target *memory, uint64_t thread_pointer);
/* Returns a thread's pointer, given what get_robust_list(2) says of it. Returns 0 if that list is not in a
 * control block of glibc's. */
uint64_t thread_pointer_from_robust_list(struct target *memory, uint64_t list);
