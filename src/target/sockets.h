/* Finds a socket's *peer*: the socket at the other end of its connection. Sockets are named by their inodes.
 * The caller owns the `struct socket_peers`, which caches what has been read and is never refreshed. */
#pragma once

#include "base/map.h"

/* Zeroed, nothing has been read. */
struct socket_peers {
    struct map peer_of;  /* from a TCP socket to its peer */
    struct map networks; /* the set of network namespaces whose TCP sockets have been read */
};

/* Returns the peer of a connected Unix socket in our network namespace, or of a TCP socket that has both ends
 * in the namespace of the process. Returns 0 for any other socket. */
uint64_t socket_peer(struct socket_peers *peers, uint32_t pid, uint64_t inode);
void socket_peers_free(struct socket_peers *peers);
