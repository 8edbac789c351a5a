#include "probe/cleanup_helper.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "probe/probe_lock.h"
#include "probe/removal.h"
#include "target/processes.h"

#define DEBUGGER_PAUSE (250 * MILLISECOND)
#define RELEASE_LIMIT_MS 10000
#define FDS_A_MESSAGE 250
#define OWN_DESCRIPTORS 16

enum {
    SOCKET_FD,
    TRACEFS_FD,
    FIRST_FREE_FD
};

enum request {
    REQUEST_EXPECT,
    REQUEST_KEEP,
    REQUEST_RELEASE,
    REQUEST_DISCARD,
};

struct message {
    char group[TRACEFS_GROUP_SIZE];
    enum request request;
    enum cleanup_helper_charge kind;
    uint32_t count;
    uint32_t number; /* of a release, which is answered with it */
};

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FDS_A_MESSAGE * sizeof(int))];
};

struct group {
    char name[TRACEFS_GROUP_SIZE];
    fd_vec links, coverage;
};

typedef VEC(struct group) group_vec;

struct charges {
    group_vec groups;
    fd_vec process_maps;
    struct remover remover;
    VEC(pthread_t) removers;
};

struct removal {
    struct remover remover;
    group_vec groups;
};

static bool receive(struct message *message, fd_vec *fds)
{
    union descriptor_space space;
    struct iovec data = {message, sizeof(*message)};
    struct msghdr header = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof(space)};
    if (TEMP_FAILURE_RETRY(recvmsg(SOCKET_FD, &header, 0)) <= 0)
        return false;
    fds->count = CMSG_FIRSTHDR(&header) ? (space.header.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    vec_reserve(fds, FDS_A_MESSAGE);
    memcpy(fds->items, CMSG_DATA(&space.header), fds->count * sizeof(int));
    return true;
}

/* Takes the struct removal. */
static void *remove_groups(void *context)
{
    struct removal *removal = context;
    struct probe_lock probe_lock = probe_lock_open(TRACEFS_FD);
    if (removal->groups.count)
        probe_lock_begin_removal(&probe_lock);
    vec_each(group, &removal->groups) {
        remove_own_group(removal->remover, group->name, &group->links);
        vec_free(&group->links);
        vec_free(&group->coverage);
    }
    probe_lock_close(&probe_lock);
    vec_free(&removal->groups);
    free(removal);
    return NULL;
}

static struct removal *new_removal(const struct charges *charges, group_vec groups)
{
    struct removal *removal = must_alloc(sizeof(*removal));
    *removal = (struct removal){charges->remover, groups};
    return removal;
}

/* In a thread, because it waits for its turn and the tracer may need an answer meanwhile. */
static void discard(struct charges *charges, struct group *group)
{
    struct removal *removal = new_removal(charges, (group_vec){0});
    pthread_t remover;
    vec_push(&removal->groups, *group);
    vec_remove(&charges->groups, group);
    for (size_t i = charges->removers.count; i--;)
        if (!pthread_tryjoin_np(charges->removers.items[i], NULL))
            vec_remove(&charges->removers, &charges->removers.items[i]);
    if (pthread_create(&remover, NULL, remove_groups, removal))
        remove_groups(removal);
    else
        vec_push(&charges->removers, remover);
}

static void obey(struct charges *charges, const struct message *message, const fd_vec *fds)
{
    struct group *group = NULL;
    vec_each(known, &charges->groups)
        group = strcmp(known->name, message->group) ? group : known;
    if (message->request == REQUEST_EXPECT) {
        vec_push(&charges->groups, (struct group){0});
        memcpy(charges->groups.items[charges->groups.count - 1].name, message->group, TRACEFS_GROUP_SIZE);
        tracefs_claim(charges->remover.claims, message->group);
    } else if (message->request == REQUEST_KEEP && message->kind == CHARGE_COUNT_PROGRAM) {
        charges->remover.count_program = fds->count ? fds->items[0] : -1;
    } else if (message->request == REQUEST_KEEP) {
        fd_vec *kept = !group                         ? &charges->process_maps
                       : message->kind == CHARGE_LINK ? &group->links
                                                      : &group->coverage;
        vec_append(kept, fds);
    } else if (message->request == REQUEST_RELEASE) {
        if (group)
            fds_close_first(&group->coverage, message->count);
        send(SOCKET_FD, &message->number, sizeof(message->number), MSG_NOSIGNAL);
    } else if (group) {
        discard(charges, group);
    }
}

static bool is_any_debugged(int process_map)
{
    for (uint32_t pid = 0; !bpf_map_get_next_key(process_map, pid ? &pid : NULL, &pid);)
        if (process_debugger(pid))
            return true;
    return false;
}

static void outlast_debuggers(struct charges *charges)
{
    size_t coverage = 0;
    vec_each(group, &charges->groups)
        coverage += group->coverage.count;
    vec_each(map, &charges->process_maps)
        while (coverage && is_any_debugged(*map))
            clock_sleep(DEBUGGER_PAUSE);
    vec_each(group, &charges->groups)
        fds_close_first(&group->coverage, group->coverage.count);
    fds_close_first(&charges->process_maps, charges->process_maps.count);
}

static _Noreturn void serve(int socket, int tracefs)
{
    /* Out of reach of the terminal, and of whoever waits for our pipes to close. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "heapwarden-tidy");
    tracefs = fcntl(tracefs, F_DUPFD, FIRST_FREE_FD);
    if (dup2(socket, SOCKET_FD) < 0 || dup2(tracefs, TRACEFS_FD) < 0 || close_range(FIRST_FREE_FD, ~0U, 0) ||
        chdir("/"))
        _exit(1);

    struct charges charges = {.remover = {TRACEFS_FD, tracefs_open_definitions(TRACEFS_FD), -1}};
    fd_vec fds = {0};
    for (struct message message; receive(&message, &fds);)
        obey(&charges, &message, &fds);
    outlast_debuggers(&charges);
    remove_groups(new_removal(&charges, charges.groups));
    vec_each(remover, &charges.removers)
        pthread_join(*remover, NULL);
    if (charges.remover.count_program >= 0)
        remove_abandoned_groups(charges.remover);
    _exit(0);
}

bool cleanup_helper_start(struct cleanup_helper *cleanup_helper, int tracefs)
{
    int ends[2];
    *cleanup_helper = (struct cleanup_helper){.pid = -1, .socket = -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return false;
    cleanup_helper->socket = ends[0];
    cleanup_helper->pid = fork();
    if (!cleanup_helper->pid)
        serve(ends[1], tracefs);
    file_close(ends[1]);
    return cleanup_helper->pid > 0;
}

static bool send_message(const struct cleanup_helper *cleanup_helper, const char *group,
                         struct message message, const int *fds, size_t count)
{
    union descriptor_space space = {.header = {.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                               .cmsg_level = SOL_SOCKET,
                                               .cmsg_type = SCM_RIGHTS}};
    struct iovec data = {&message, sizeof(message)};
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &space,
                            .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0};
    snprintf(message.group, sizeof(message.group), "%s", group);
    if (count)
        memcpy(CMSG_DATA(&space.header), fds, count * sizeof(int));
    return sendmsg(cleanup_helper->socket, &header, MSG_NOSIGNAL) > 0;
}

void cleanup_helper_expect(const struct cleanup_helper *cleanup_helper, const char *group)
{
    send_message(cleanup_helper, group, (struct message){.request = REQUEST_EXPECT}, NULL, 0);
}

bool cleanup_helper_keep(struct cleanup_helper *cleanup_helper, const char *group,
                         enum cleanup_helper_charge kind, const int *fds, size_t count)
{
    errno = EMFILE;
    if (cleanup_helper->held + count + OWN_DESCRIPTORS > descriptor_limit())
        return descriptor_checked(-1) >= 0;
    for (size_t done = 0, part; done < count; done += part, cleanup_helper->held += part) {
        part = MIN(count - done, FDS_A_MESSAGE);
        if (!send_message(cleanup_helper, group, (struct message){.request = REQUEST_KEEP, .kind = kind},
                          fds + done, part))
            return false;
    }
    return true;
}

void cleanup_helper_release(struct cleanup_helper *cleanup_helper, const char *group, size_t count)
{
    struct message message = {
        .request = REQUEST_RELEASE, .count = (uint32_t)count, .number = ++cleanup_helper->releases};
    if (!count || !send_message(cleanup_helper, group, message, NULL, 0))
        return;
    cleanup_helper->held -= MIN(count, cleanup_helper->held);
    for (uint32_t answered = 0; answered != message.number;)
        if (poll(&(struct pollfd){cleanup_helper->socket, POLLIN, 0}, 1, RELEASE_LIMIT_MS) <= 0 ||
            recv(cleanup_helper->socket, &answered, sizeof(answered), 0) <= 0)
            return;
}

void cleanup_helper_discard(struct cleanup_helper *cleanup_helper, const char *group, size_t links)
{
    cleanup_helper->held -= MIN(links, cleanup_helper->held);
    send_message(cleanup_helper, group, (struct message){.request = REQUEST_DISCARD}, NULL, 0);
}

void cleanup_helper_dismiss(struct cleanup_helper *cleanup_helper)
{
    file_close(cleanup_helper->socket);
    cleanup_helper->socket = -1;
}
