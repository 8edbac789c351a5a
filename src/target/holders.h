/* Finds the other processes that a waiting thread may depend on. A *holder* is a process that has a pipe, a
 * socket or a file lock open. A process's children are listed here too, since it may wait for them.
 *
 * That takes a look at every process on the host, so each table is read once, when it is first needed, and
 * for a limited time. The caller owns the `struct holders`, and makes a new one for each round
 * of questions. */
#pragma once

#include "base/map.h"
#include "target/descriptors.h"
#include "target/processes.h"
#include "target/sockets.h"

struct holder {
    uint32_t pid;
    uint64_t descriptor; /* for a child, this is instead the signal that has made it a zombie, or 0 */
};

typedef VEC(struct holder) holder_vec;

/* Zeroed, nothing has been read. */
struct holders {
    bool has_descriptors, has_locks, has_children; /* which tables have been read */
    bool is_incomplete; /* some process could not be read, or not in time, so a holder may be missing */
    /* The values of these three maps point at a holder_vec. */
    struct map by_inode; /* of a pipe or a socket */
    struct map by_lock;  /* by a hash of the lock's description */
    struct map children; /* by the parent's pid */
    holder_vec files;    /* every descriptor that could have a lock */
    struct socket_table sockets;
};

/* The next three return a list that is good until the next call. It may be empty, but is never NULL. */

/* Lists who has the pipe or the socket open. */
const holder_vec *holders_of_inode(struct holders *holders, uint64_t inode);
/* Lists who holds the file lock that the process waits for on that descriptor. `taker` gets the process that
 * took the lock, or 0. That may have exited since, and left the lock to its children. */
const holder_vec *holders_of_lock(struct holders *holders, uint32_t pid, uint64_t descriptor,
                                  uint32_t *taker);
/* Lists the process's children, zombies included. */
const holder_vec *holders_children(struct holders *holders, uint32_t pid);

void holders_free(struct holders *holders);
