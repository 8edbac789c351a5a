#include "probe/cleanup_service.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "probe/cleanup_protocol.h"
#include "probe/probe_lock.h"
#include "probe/removal.h"
#include "target/processes.h"

#define DEBUGGER_POLL_INTERVAL (250 * MILLISECOND)

/* The two descriptors that the helper starts with replace its standard input and output. */
enum {
    SOCKET_FD,
    TRACEFS_FD,
    FIRST_FREE_FD
};

/* A group in tracefs, and the descriptors that we have for it. */
struct group {
    char name[TRACEFS_GROUP_SIZE];
    fd_vec links, coverage;
};

typedef VEC(struct group) group_vec;

struct service {
    group_vec groups;
    fd_vec process_maps;
    struct remover remover;
    VEC(pthread_t) removal_threads; /* those that have not been joined */
};

/* Groups that are being removed. It shares nothing with the service, so another thread can do that. */
struct removal {
    struct remover remover;
    group_vec groups;
};

/* Waits for a request, and replaces the contents of `fds`. Returns false once the tracer has gone. */
static bool receive_request(struct cleanup_request *request, fd_vec *fds)
{
    union descriptor_space space;
    struct iovec data = {request, sizeof(*request)};
    struct msghdr header = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof(space)};
    if (TEMP_FAILURE_RETRY(recvmsg(SOCKET_FD, &header, 0)) <= 0)
        return false;
    size_t size = CMSG_FIRSTHDR(&header) ? space.header.cmsg_len - CMSG_LEN(0) : 0;
    vec_reserve(fds, MAX_FDS_IN_REQUEST);
    memcpy(fds->items, CMSG_DATA(&space.header), size);
    fds->count = size / sizeof(int);
    return true;
}

/* It takes over `groups`. */
static struct removal *removal_new(const struct service *service, group_vec groups)
{
    struct removal *removal = must_alloc(sizeof(*removal));
    *removal = (struct removal){.remover = service->remover, .groups = groups};
    return removal;
}

/* Carries out a struct removal, and frees it. It has the type of a thread's start routine. */
static void *run_removal(void *context)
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

static void join_finished_removals(struct service *service)
{
    for (size_t i = service->removal_threads.count; i > 0; i--) {
        pthread_t *thread = &service->removal_threads.items[i - 1];
        if (pthread_tryjoin_np(*thread, NULL) == 0)
            vec_remove(&service->removal_threads, thread);
    }
}

/* A removal waits for its turn at the probe lock, and the tracer may need an answer meanwhile. */
static void remove_in_background(struct service *service, struct group *group)
{
    group_vec only_group = {0};
    vec_push(&only_group, *group);
    vec_remove(&service->groups, group);
    struct removal *removal = removal_new(service, only_group);

    join_finished_removals(service);
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_removal, removal) == 0)
        vec_push(&service->removal_threads, thread);
    else
        run_removal(removal);
}

static struct group *find_group(struct service *service, const char *name)
{
    vec_each(group, &service->groups)
        if (strcmp(group->name, name) == 0)
            return group;
    return NULL;
}

static void add_group(struct service *service, const char name[TRACEFS_GROUP_SIZE])
{
    struct group group = {0};
    memcpy(group.name, name, sizeof(group.name));
    vec_push(&service->groups, group);
    tracefs_claim(service->remover.claims, name);
}

/* `group` is NULL for the kinds that belong to none. */
static void keep_descriptors(struct service *service, struct group *group, enum kept_descriptor kind,
                             const fd_vec *fds)
{
    if (kind == DESCRIPTOR_COUNT_PROGRAM)
        service->remover.count_program = fds->count ? fds->items[0] : -1;
    else if (!group)
        vec_append(&service->process_maps, fds);
    else if (kind == DESCRIPTOR_LINK)
        vec_append(&group->links, fds);
    else
        vec_append(&group->coverage, fds);
}

static void handle_request(struct service *service, const struct cleanup_request *request, const fd_vec *fds)
{
    struct group *group = find_group(service, request->group);
    switch (request->operation) {
    case CLEANUP_ADD_GROUP:
        add_group(service, request->group);
        break;
    case CLEANUP_KEEP:
        keep_descriptors(service, group, request->kind, fds);
        break;
    case CLEANUP_CLOSE_COVERAGE:
        if (group)
            fds_close_first(&group->coverage, request->count);
        send(SOCKET_FD, &request->number, sizeof(request->number), MSG_NOSIGNAL);
        break;
    case CLEANUP_REMOVE_GROUP:
        if (group)
            remove_in_background(service, group);
        break;
    }
}

static bool is_any_debugged(int process_map)
{
    uint32_t pid;
    const uint32_t *previous = NULL;
    while (bpf_map_get_next_key(process_map, previous, &pid) == 0) {
        if (process_debugger(pid))
            return true;
        previous = &pid;
    }
    return false;
}

static bool has_any_coverage(const struct service *service)
{
    vec_each(group, &service->groups)
        if (group->coverage.count)
            return true;
    return false;
}

/* Takes the last breakpoints out, once no debugger could write one back. That may take any time. */
static void close_coverage_after_debuggers(struct service *service)
{
    if (has_any_coverage(service))
        vec_each(map, &service->process_maps)
            while (is_any_debugged(*map))
                clock_sleep(DEBUGGER_POLL_INTERVAL);
    vec_each(group, &service->groups)
        fds_close_first(&group->coverage, group->coverage.count);
    fds_close_first(&service->process_maps, service->process_maps.count);
}

/* Puts the process out of reach of the terminal's signals. It also lets go of the tracer's pipes and
 * directory, which somebody may be waiting for. */
static bool become_daemon(int socket, int tracefs)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "heapwarden-tidy");
    /* It may have the number that the socket is about to get. */
    tracefs = fcntl(tracefs, F_DUPFD, FIRST_FREE_FD);
    if (dup2(socket, SOCKET_FD) < 0 || dup2(tracefs, TRACEFS_FD) < 0)
        return false;
    return close_range(FIRST_FREE_FD, ~0U, 0) == 0 && chdir("/") == 0;
}

_Noreturn void cleanup_serve(int socket, int tracefs)
{
    if (!become_daemon(socket, tracefs))
        _exit(1);
    struct service service = {.remover = {.tracefs = TRACEFS_FD,
                                          .claims = tracefs_open_definitions(TRACEFS_FD),
                                          .count_program = -1}};
    struct cleanup_request request;
    fd_vec fds = {0};
    while (receive_request(&request, &fds))
        handle_request(&service, &request, &fds);

    close_coverage_after_debuggers(&service);
    run_removal(removal_new(&service, service.groups));
    vec_each(thread, &service.removal_threads)
        pthread_join(*thread, NULL);
    if (service.remover.count_program >= 0)
        remove_abandoned_groups(service.remover);
    _exit(0);
}
