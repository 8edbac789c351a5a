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

/* The columns of /proc/net/tcp. */
enum {
    LOCAL = 1,
    REMOTE,
    STATE,
    INODE = 9,
    COLUMNS
};

/* Anybody may send to a datagram socket. */
static uint64_t ask_for_unix_peer(uint64_t inode)
{
    struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } request = {
        {sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
        {AF_UNIX, .udiag_ino = (uint32_t)inode, .udiag_show = UDIAG_SHOW_PEER, .udiag_cookie = {~0U, ~0U}}};
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg body;
        struct rtattr attribute;
        uint32_t peer;
    } answer = {0};
    int fd =
        descriptor_checked(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
    bool is_answered = fd >= 0 && send(fd, &request, sizeof(request), 0) > 0 &&
                       recv(fd, &answer, sizeof(answer), 0) == sizeof(answer);
    file_close(fd);
    return is_answered && answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                   answer.body.udiag_type != SOCK_DGRAM && answer.attribute.rta_type == UNIX_DIAG_PEER
               ? answer.peer
               : 0;
}

/* An IPv6 socket may be connected to an IPv4 one. */
static uint64_t connection_key(const char *from, const char *to)
{
    static const char mapped[] = "0000000000000000FFFF0000";
    return hash_combine(hash_string(from + (text_starts_with(from, mapped) ? strlen(mapped) : 0)),
                        hash_string(to + (text_starts_with(to, mapped) ? strlen(mapped) : 0))) |
           1;
}

static void read_connections(struct socket_peers *peers, uint32_t pid, const char *name, struct map *ends)
{
    char *text = proc_read(pid, name, NULL);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *columns[COLUMNS];
        for (size_t i = 0; i < COLUMNS; i++)
            columns[i] = strtok_r(i ? NULL : line, " ", &line);
        uint64_t inode = columns[INODE] ? strtoull(columns[INODE], NULL, 10) : 0;
        uint64_t peer = inode ? map_get(ends, connection_key(columns[REMOTE], columns[LOCAL])) : 0;
        if (inode)
            map_put(ends, connection_key(columns[LOCAL], columns[REMOTE]))->value = inode;
        if (peer) {
            map_put(&peers->peer_of, inode)->value = peer;
            map_put(&peers->peer_of, peer)->value = inode;
        }
    }
    free(text);
}

uint64_t socket_peer(struct socket_peers *peers, uint32_t pid, uint64_t inode)
{
    uint64_t peer = ask_for_unix_peer(inode);
    char path[40];
    struct stat network;
    snprintf(path, sizeof(path), "/proc/%u/ns/net", pid);
    if (!peer && !stat(path, &network) && !map_put(&peers->networks, network.st_ino)->value++) {
        struct map ends = {0};
        read_connections(peers, pid, "net/tcp", &ends);
        read_connections(peers, pid, "net/tcp6", &ends);
        map_free(&ends);
    }
    return peer ? peer : map_get(&peers->peer_of, inode);
}

void socket_peers_free(struct socket_peers *peers)
{
    map_free(&peers->peer_of);
    map_free(&peers->networks);
}
