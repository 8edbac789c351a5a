/* Describes sockets, and finds a socket's *peer*: the socket at the other end of its connection. Sockets are
 * named by their inodes, and none is touched. The caller owns the `struct socket_table`, which caches what
 * has been read and is never refreshed. */
#pragma once

#include "base/map.h"

struct socket_facts {
    uint8_t protocol;   /* IPPROTO_TCP or IPPROTO_UDP, or 0 for a Unix socket */
    uint8_t state;      /* TCP_ESTABLISHED or the like, whatever the protocol */
    char *local, *peer; /* addresses, as model/thread_details.h describes them, or NULL */
    uint64_t unread, unsent;
    /* The peer of a connected Unix socket, or of a TCP socket that has both ends in one network namespace. It
     * is 0 for any other. */
    uint64_t peer_inode;
};

/* Zeroed, nothing has been read. */
struct socket_table {
    struct map by_inode; /* to a struct socket_facts */
    struct map networks; /* the set of network namespaces whose sockets have been read */
};

/* For a socket that the process has. Returns NULL unless it is a TCP or UDP socket of the process's network
 * namespace, or a Unix socket of ours. The result belongs to the table. */
const struct socket_facts *socket_look_up(struct socket_table *table, uint32_t pid, uint64_t inode);
/* Adds the sockets in the text of /proc/net/tcp or the like, which it overwrites. `connections` is private to
 * the calls for one namespace: pass an empty map, and free it after the last. */
void socket_table_add(struct socket_table *table, char *text, uint8_t protocol, struct map *connections);
void socket_table_free(struct socket_table *table);
