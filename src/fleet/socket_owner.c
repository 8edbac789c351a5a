#include "fleet/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "base/files.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void copy_endpoint(const union socket_address *from, __be32 address[4], __be16 *port)
{
    if (from->any.sa_family == AF_INET6) {
        memcpy(address, &from->v6.sin6_addr, sizeof(from->v6.sin6_addr));
        *port = from->v6.sin6_port;
    } else {
        address[0] = from->v4.sin_addr.s_addr;
        *port = from->v4.sin_port;
    }
}

/* Names the peer's socket, whose source is the connection's remote end and whose destination is ours. */
static bool describe_peer(int connection, struct inet_diag_req_v2 *query)
{
    union socket_address ours = {0}, theirs = {0};
    socklen_t our_size = sizeof(ours), their_size = sizeof(theirs);
    if (getsockname(connection, &ours.any, &our_size) || getpeername(connection, &theirs.any, &their_size))
        return false;
    *query = (struct inet_diag_req_v2){.sdiag_family = (__u8)theirs.any.sa_family,
                                       .sdiag_protocol = IPPROTO_TCP,
                                       .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    copy_endpoint(&theirs, query->id.idiag_src, &query->id.idiag_sport);
    copy_endpoint(&ours, query->id.idiag_dst, &query->id.idiag_dport);
    return true;
}

static bool look_up_socket(const struct inet_diag_req_v2 *query, struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof(request), .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        *query};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer = {0};
    /* The kernel has answered by the time that send() returns. */
    int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    bool is_answered = netlink >= 0 && send(netlink, &request, sizeof(request), 0) == sizeof(request) &&
                       recv(netlink, &answer, sizeof(answer), 0) == sizeof(answer);
    file_close(netlink);
    *found = answer.body;
    return is_answered && answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
}

bool socket_owner_of_peer(int connection, uid_t *owner)
{
    struct inet_diag_req_v2 query;
    struct inet_diag_msg found;
    if (!describe_peer(connection, &query) || !look_up_socket(&query, &found))
        return false;
    /* Where there is no such connection, the kernel answers with a socket that listens on its port. */
    if (found.id.idiag_dport != query.id.idiag_dport)
        return false;
    /* A socket that has been closed has no inode, and the kernel then gives root as its owner. */
    if (!found.idiag_inode)
        return false;
    *owner = found.idiag_uid;
    return true;
}
