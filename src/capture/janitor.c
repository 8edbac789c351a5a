#include "capture/janitor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "capture/turns.h"

#define REMOVAL_ATTEMPTS 200
#define REMOVAL_PAUSE (50 * MILLISECOND)

struct message {
    char group[TRACEFS_GROUP_SIZE];
    bool discard;
};

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

struct charge {
    struct message message;
    int fd;
};

typedef VEC(struct charge) charge_vec;

static bool receive(int socket, struct charge *charge)
{
    union descriptor_space space;
    struct iovec data = {&charge->message, sizeof(charge->message)};
    struct msghdr header = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof(space)};
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &header, 0)) <= 0)
        return false;
    charge->fd = -1;
    if (CMSG_FIRSTHDR(&header))
        memcpy(&charge->fd, CMSG_DATA(&space.header), sizeof(int));
    return true;
}

/* Of one group, or with NULL of all. A killed tracer's own descriptors may take a moment to close. */
static void clean_up(charge_vec *charges, int tracefs, const char *group)
{
    struct turns turns = turns_open(tracefs);
    if (charges->count)
        turns_take_exclusive(&turns);
    vec_each(charge, charges)
        if (!group || !strcmp(charge->message.group, group))
            file_close(charge->fd);
    for (size_t i = charges->count; i--;) {
        struct charge *charge = &charges->items[i];
        if (group && strcmp(charge->message.group, group) != 0)
            continue;
        for (int attempt = 0;
             charge->fd < 0 && attempt < REMOVAL_ATTEMPTS && !tracefs_remove(tracefs, charge->message.group);
             attempt++)
            clock_sleep(REMOVAL_PAUSE);
        vec_remove(charges, charge);
    }
    turns_close(&turns);
}

static _Noreturn void serve(int socket, int tracefs)
{
    /* Out of reach of the terminal, and of whoever waits for our pipes to close. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "heapwarden-tidy");
    enum {
        SOCKET_FD,
        TRACEFS_FD,
        FIRST_FREE_FD
    };
    tracefs = fcntl(tracefs, F_DUPFD, FIRST_FREE_FD);
    if (dup2(socket, SOCKET_FD) < 0 || dup2(tracefs, TRACEFS_FD) < 0 || close_range(FIRST_FREE_FD, ~0U, 0) ||
        chdir("/"))
        _exit(1);

    charge_vec charges = {0};
    for (struct charge charge; receive(SOCKET_FD, &charge);) {
        if (charge.message.discard)
            clean_up(&charges, TRACEFS_FD, charge.message.group);
        else
            vec_push(&charges, charge);
    }
    clean_up(&charges, TRACEFS_FD, NULL);
    tracefs_sweep(TRACEFS_FD);
    _exit(0);
}

bool janitor_start(struct janitor *janitor, int tracefs)
{
    int ends[2];
    *janitor = (struct janitor){-1, -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return false;
    janitor->socket = ends[0];
    janitor->pid = fork();
    if (!janitor->pid)
        serve(ends[1], tracefs);
    file_close(ends[1]);
    return janitor->pid > 0;
}

static bool send_message(const struct janitor *janitor, const char *group, bool discard, int fd)
{
    struct message message = {.discard = discard};
    union descriptor_space space = {
        .header = {.cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct iovec data = {&message, sizeof(message)};
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &space,
                            .msg_controllen = fd < 0 ? 0 : sizeof(space)};
    snprintf(message.group, sizeof(message.group), "%s", group);
    memcpy(CMSG_DATA(&space.header), &fd, sizeof(fd));
    return sendmsg(janitor->socket, &header, MSG_NOSIGNAL) > 0;
}

void janitor_expect(const struct janitor *janitor, const char *group)
{
    send_message(janitor, group, false, -1);
}

bool janitor_keep(const struct janitor *janitor, const char *group, int fd)
{
    return send_message(janitor, group, false, fd);
}

void janitor_discard(const struct janitor *janitor, const char *group)
{
    send_message(janitor, group, true, -1);
}

void janitor_dismiss(struct janitor *janitor)
{
    file_close(janitor->socket);
    janitor->socket = -1;
}
