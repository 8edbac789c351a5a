#include "target/sockets.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"

#define NO_COOKIE (~0U)

/* The columns of /proc/net/tcp. */
enum {
    COLUMN_LOCAL_ADDRESS = 1,
    COLUMN_REMOTE_ADDRESS = 2,
    COLUMN_INODE = 9,
    COLUMNS
};

/* Asks the kernel, by sock_diag(7). Returns 0 if the socket is not a connected Unix socket. */
static uint64_t ask_for_unix_peer(uint64_t inode)
{
    struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } request = {
        .header = {.nlmsg_len = sizeof(request),
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = AF_UNIX,
                 .udiag_ino = (uint32_t)inode,
                 .udiag_show = UDIAG_SHOW_PEER,
                 .udiag_cookie = {NO_COOKIE, NO_COOKIE}},
    };
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg body;
        struct rtattr attribute;
        uint32_t peer;
    } answer = {0};
    int fd =
        descriptor_checked(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
    if (fd < 0)
        return 0;
    bool is_answered =
        send(fd, &request, sizeof(request), 0) > 0 && recv(fd, &answer, sizeof(answer), 0) == sizeof(answer);
    file_close(fd);
    if (!is_answered || answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return 0;
    /* Anybody may send to a datagram socket, so its peer is not all that it can be waiting for. */
    if (answer.body.udiag_type == SOCK_DGRAM)
        return 0;
    return answer.attribute.rta_type == UNIX_DIAG_PEER ? answer.peer : 0;
}

/* An IPv6 socket that is connected to an IPv4 one shows the same addresses, after a prefix. */
static uint64_t hash_address(const char *address)
{
    static const char ipv4_prefix[] = "0000000000000000FFFF0000";
    if (text_starts_with(address, ipv4_prefix))
        address += strlen(ipv4_prefix);
    return hash_string(address);
}

static uint64_t connection_key(const char *from, const char *to)
{
    return hash_combine(hash_address(from), hash_address(to)) | 1;
}

/* Splits a line of that table in place. Returns false if it has too few columns. */
static bool split_columns(char *line, const char *columns[COLUMNS])
{
    char *rest;
    for (size_t i = 0; i < COLUMNS; i++) {
        columns[i] = strtok_r(i == 0 ? line : NULL, " ", &rest);
        if (!columns[i])
            return false;
    }
    return true;
}

/* Pairs up the sockets of one table: two are peers if each has the other's address as its remote one. `seen`
 * maps the connection_key() of each socket so far to its inode. */
static void pair_connections(struct socket_peers *peers, uint32_t pid, const char *table, struct map *seen)
{
    char *text = proc_read(pid, table, NULL);
    for (char *rest = text; rest;) {
        const char *columns[COLUMNS];
        if (!split_columns(strsep(&rest, "\n"), columns))
            continue;
        /* The heading has no inode, nor has a connection that no process owns. */
        uint64_t inode = strtoull(columns[COLUMN_INODE], NULL, 10);
        if (!inode)
            continue;
        const char *local = columns[COLUMN_LOCAL_ADDRESS];
        const char *remote = columns[COLUMN_REMOTE_ADDRESS];
        uint64_t peer = map_get(seen, connection_key(remote, local));
        map_put(seen, connection_key(local, remote))->value = inode;
        if (peer) {
            map_put(&peers->peer_of, inode)->value = peer;
            map_put(&peers->peer_of, peer)->value = inode;
        }
    }
    free(text);
}

/* Reads the TCP sockets of the process's network namespace, unless that has been done. */
static void read_network_once(struct socket_peers *peers, uint32_t pid)
{
    char path[40];
    struct stat network;
    snprintf(path, sizeof(path), "/proc/%u/ns/net", pid);
    if (stat(path, &network) != 0 || map_get(&peers->networks, network.st_ino))
        return;
    map_put(&peers->networks, network.st_ino)->value = true;
    struct map seen = {0};
    pair_connections(peers, pid, "net/tcp", &seen);
    pair_connections(peers, pid, "net/tcp6", &seen);
    map_free(&seen);
}

uint64_t socket_peer(struct socket_peers *peers, uint32_t pid, uint64_t inode)
{
    uint64_t unix_peer = ask_for_unix_peer(inode);
    if (unix_peer)
        return unix_peer;
    read_network_once(peers, pid);
    return map_get(&peers->peer_of, inode);
}

void socket_peers_free(struct socket_peers *peers)
{
    map_free(&peers->peer_of);
    map_free(&peers->networks);
}
