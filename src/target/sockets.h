/* Which socket is at the other end of another. */
#pragma once

#include "base/map.h"

/* Zeroed, nothing has been read. */
struct socket_peers {
    struct map peer_of;  /* by inode */
    struct map networks; /* whose TCP sockets have been read */
};

/* For a connected Unix socket in our network namespace, or a TCP socket with both ends in the process's. 0
 * for any other. */
uint64_t socket_peer(struct socket_peers *peers, uint32_t pid, uint64_t inode);
void socket_peers_free(struct socket_peers *peers);
