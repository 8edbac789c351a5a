/* Proves that the holders which /proc shows are all that there are.
 *
 * /proc does not show a descriptor that is in a message, in an io_uring, in one thread's private table, or in
 * a process outside our PID namespace. But each of those is a reference to the open file, and the kernel
 * counts references. So the holders are *all known* if they explain the kernel's counts exactly:
 *
 *     references to the open files    = descriptors that were found + system calls that sleep on them
 *     open files at a pipe's one end  = different open files that were found
 *
 * The caller owns the `struct holder_proofs`, and makes a new one for each round of questions. */
#pragma once

#include "open_file.h"
#include "target/holders.h"
#include "target/live.h"

struct holder_proofs {
    /* These three are borrowed. `count_open_file` works as kernel_count_open_file() does. */
    const struct thread_lister *lister;
    bool (*count_open_file)(const void *context, uint32_t pid, uint32_t tid, uint64_t descriptor,
                            struct hw_open_file *file);
    const void *context;

    struct map verdicts; /* by a hash of the holders */
    uint64_t time_spent; /* when this is too much, nothing more is proved */
};

/* `holders` have one end of a pipe, one socket, or one file lock. Those of a process must be adjacent. */
bool are_all_holders_known(struct holder_proofs *proofs, const holder_vec *holders);
void holder_proofs_free(struct holder_proofs *proofs);
