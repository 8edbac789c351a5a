#include "target/sockets.h"

#include <arpa/inet.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/files.h"
#include "model/cluster.h"

#define NO_COOKIE (~0U)
#define LONGEST_UNIX_ANSWER 512
#define DIGITS_IN_WORD 8

/* The columns of /proc/net/tcp and /proc/net/udp. */
enum {
    COLUMN_LOCAL_ADDRESS = 1,
    COLUMN_REMOTE_ADDRESS = 2,
    COLUMN_STATE = 3,
    COLUMN_QUEUES = 4,
    COLUMN_INODE = 9,
    COLUMNS
};

static void free_socket(struct socket_facts *facts)
{
    if (!facts)
        return;
    free(facts->local);
    free(facts->peer);
    free(facts);
}

/* Unix sockets. */

/* An abstract name starts with a zero byte. */
static char *unix_address(const char *name, size_t size)
{
    if (!size)
        return NULL;
    if (name[0] == '\0')
        return must_format("@%.*s", (int)size - 1, name + 1);
    return must_format("%.*s", (int)size, name);
}

static void take_unix_attribute(struct socket_facts *facts, const struct rtattr *attribute)
{
    const void *value = RTA_DATA(attribute);
    if (attribute->rta_type == UNIX_DIAG_NAME && !facts->local) {
        facts->local = unix_address(value, RTA_PAYLOAD(attribute));
    } else if (attribute->rta_type == UNIX_DIAG_PEER) {
        facts->peer_inode = *(const uint32_t *)value;
    } else if (attribute->rta_type == UNIX_DIAG_RQLEN) {
        facts->unread = ((const struct unix_diag_rqlen *)value)->udiag_rqueue;
    }
}

/* Asks the kernel, by sock_diag(7). Returns NULL if it is no Unix socket. `type` gets SOCK_STREAM or the
 * like. */
static struct socket_facts *ask_for_unix_socket(uint64_t inode, uint8_t *type)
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
                 .udiag_show = UDIAG_SHOW_NAME | UDIAG_SHOW_PEER | UDIAG_SHOW_RQLEN,
                 .udiag_cookie = {NO_COOKIE, NO_COOKIE}},
    };
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg body;
        struct rtattr attributes[LONGEST_UNIX_ANSWER / sizeof(struct rtattr)];
    } answer = {0};
    int fd =
        descriptor_checked(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
    if (fd < 0)
        return NULL;
    ssize_t size = send(fd, &request, sizeof(request), 0) > 0 ? recv(fd, &answer, sizeof(answer), 0) : 0;
    file_close(fd);
    ssize_t left = size - (ssize_t)(sizeof(answer.header) + sizeof(answer.body));
    if (left < 0 || answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return NULL;
    struct socket_facts *facts = must_alloc(sizeof(*facts));
    facts->state = answer.body.udiag_state;
    *type = answer.body.udiag_type;
    for (struct rtattr *at = answer.attributes; RTA_OK(at, left); at = RTA_NEXT(at, left))
        take_unix_attribute(facts, at);
    return facts;
}

static struct socket_facts *describe_unix_socket(uint64_t inode)
{
    uint8_t type;
    struct socket_facts *facts = ask_for_unix_socket(inode, &type);
    if (!facts || !facts->peer_inode)
        return facts;
    struct socket_facts *peer = ask_for_unix_socket(facts->peer_inode, &type);
    if (peer) {
        facts->peer = peer->local ? must_copy(peer->local) : NULL;
        /* What a Unix socket has sent lies in its peer's queue. */
        facts->unsent = peer->unread;
    }
    free_socket(peer);
    /* Anybody may send to a datagram socket, so its peer is not all that it can be waiting for. */
    if (type == SOCK_DGRAM)
        facts->peer_inode = 0;
    return facts;
}

/* TCP and UDP. */

/* Takes "0100007F:1F90", or the same with four words for IPv6. Each word is printed as it lies in memory.
 * Returns NULL for port 0, which stands for no address. */
static char *internet_address(const char *column)
{
    struct in6_addr address = {0};
    size_t digits = strcspn(column, ":");
    size_t words = digits / DIGITS_IN_WORD;
    unsigned long port = column[digits] ? strtoul(column + digits + 1, NULL, 16) : 0;
    if (!port || (words != 1 && words != COUNT_OF(address.s6_addr32)))
        return NULL;
    for (size_t i = 0; i < words; i++) {
        char word[DIGITS_IN_WORD + 1] = "";
        memcpy(word, column + i * DIGITS_IN_WORD, DIGITS_IN_WORD);
        address.s6_addr32[i] = (uint32_t)strtoul(word, NULL, 16);
    }
    char text[INET6_ADDRSTRLEN];
    if (words == 1 || IN6_IS_ADDR_V4MAPPED(&address))
        return must_format("%s:%lu", inet_ntop(AF_INET, &address.s6_addr32[words - 1], text, sizeof(text)),
                           port);
    return must_format("[%s]:%lu", inet_ntop(AF_INET6, &address, text, sizeof(text)), port);
}

/* Splits a line of the table in place. Returns false if it has too few columns. */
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

static struct socket_facts *parse_socket(const char *const columns[COLUMNS], uint8_t protocol)
{
    struct socket_facts *facts = must_alloc(sizeof(*facts));
    char *colon;
    facts->protocol = protocol;
    facts->state = (uint8_t)strtoul(columns[COLUMN_STATE], NULL, 16);
    facts->local = internet_address(columns[COLUMN_LOCAL_ADDRESS]);
    facts->peer = internet_address(columns[COLUMN_REMOTE_ADDRESS]);
    facts->unsent = strtoull(columns[COLUMN_QUEUES], &colon, 16);
    facts->unread = *colon ? strtoull(colon + 1, NULL, 16) : 0;
    /* The request to connect takes a sequence number, but is no data. */
    if (facts->state == TCP_SYN_SENT)
        facts->unsent = 0;
    return facts;
}

/* Two sockets are peers if each has the other's address as its remote one. `connections` maps the
 * connection_key() of each socket so far to its inode. */
static void pair_with_peer(struct socket_table *table, uint64_t inode, struct socket_facts *facts,
                           struct map *connections)
{
    if (facts->protocol != IPPROTO_TCP || !facts->local || !facts->peer)
        return;
    facts->peer_inode = map_get(connections, connection_key(facts->peer, facts->local));
    map_put(connections, connection_key(facts->local, facts->peer))->value = inode;
    struct socket_facts *peer = map_get_pointer(&table->by_inode, facts->peer_inode);
    if (peer)
        peer->peer_inode = inode;
}

void socket_table_add(struct socket_table *table, char *text, uint8_t protocol, struct map *connections)
{
    for (char *rest = text; rest;) {
        const char *columns[COLUMNS];
        if (!split_columns(strsep(&rest, "\n"), columns))
            continue;
        /* The heading has no inode, nor has a connection that no process owns. A table that changes while it
         * is read may have a socket twice. */
        uint64_t inode = strtoull(columns[COLUMN_INODE], NULL, 10);
        if (!inode || map_get(&table->by_inode, inode))
            continue;
        struct socket_facts *facts = parse_socket(columns, protocol);
        map_put(&table->by_inode, inode)->pointer = facts;
        pair_with_peer(table, inode, facts, connections);
    }
}

/* Reads the sockets of the process's network namespace, unless that has been done. */
static void read_network_once(struct socket_table *table, uint32_t pid)
{
    static const struct {
        const char *name;
        uint8_t protocol;
    } files[] = {{"net/tcp", IPPROTO_TCP},
                 {"net/tcp6", IPPROTO_TCP},
                 {"net/udp", IPPROTO_UDP},
                 {"net/udp6", IPPROTO_UDP}};
    char path[40];
    struct stat network;
    snprintf(path, sizeof(path), "/proc/%u/ns/net", pid);
    if (stat(path, &network) != 0 || map_get(&table->networks, network.st_ino))
        return;
    map_put(&table->networks, network.st_ino)->value = true;
    struct map connections = {0};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        char *text = proc_read(pid, files[i].name, NULL);
        socket_table_add(table, text, files[i].protocol, &connections);
        free(text);
    }
    map_free(&connections);
}

const struct socket_facts *socket_look_up(struct socket_table *table, uint32_t pid, uint64_t inode)
{
    if (!inode || map_get(&table->by_inode, inode))
        return map_get_pointer(&table->by_inode, inode);
    struct socket_facts *unix_socket = describe_unix_socket(inode);
    if (unix_socket)
        map_put(&table->by_inode, inode)->pointer = unix_socket;
    else
        read_network_once(table, pid);
    return map_get_pointer(&table->by_inode, inode);
}

void socket_table_free(struct socket_table *table)
{
    map_each(entry, &table->by_inode)
        free_socket(entry->pointer);
    map_free(&table->by_inode);
    map_free(&table->networks);
}
