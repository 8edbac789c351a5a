/* Who on this host has the pipes, sockets and file locks that threads wait on, and whose child each process
 * is. It is read once, when first needed. */
#pragma once

#include "base/map.h"
#include "target/descriptors.h"
#include "target/processes.h"
#include "target/sockets.h"

struct holder {
    uint32_t pid;
    uint64_t descriptor; /* for a child: the signal that has killed it, if it is a zombie */
};

typedef VEC(struct holder) holder_vec;

/* Zeroed, nothing has been read. */
struct holders {
    bool has_descriptors, has_locks, has_children;
    bool is_incomplete;                     /* some process could not be read, or not in time */
    struct map by_inode, by_lock, children; /* to a holder_vec */
    holder_vec files;
    struct socket_peers peers;
};

/* These three are good until the next call, and never NULL. */
const holder_vec *holders_of_inode(struct holders *holders, uint64_t inode);
/* Of the lock that the process waits for on that descriptor. `taker` gets the process that took it, or 0. */
const holder_vec *holders_of_lock(struct holders *holders, uint32_t pid, uint64_t descriptor,
                                  uint32_t *taker);
const holder_vec *holders_children(struct holders *holders, uint32_t pid);
void holders_free(struct holders *holders);
