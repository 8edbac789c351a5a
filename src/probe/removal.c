#include "probe/removal.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "base/clock.h"
#include "maps.h"
#include "probe/perf_event.h"
#include "probe/probe_lock.h"

#define LONGEST_WAIT (10 * SECOND)
#define POLL_INTERVAL (20 * MILLISECOND)
#define USERS_UNKNOWN (-1)

/* Runs count_event_users. Returns how many perf events are open on the event, or USERS_UNKNOWN. */
static int ask_bpf(struct remover remover, enum hw_event_request request, int event_id, int fd)
{
    uint64_t arguments[] = {request, (uint64_t)event_id, (uint64_t)fd};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));
    if (bpf_prog_test_run_opts(remover.count_program, &run) != 0 || run.retval == 0)
        return USERS_UNKNOWN;
    return (int)run.retval - 1;
}

enum event_state {
    EVENT_IS_ABSENT,
    EVENT_CANNOT_BE_OPENED, /* the kernel refuses its probes, so it has no users */
    EVENT_MAY_HAVE_USERS,
};

/* Shows BPF where the kernel keeps the event, so that it can count the users later. */
static enum event_state begin_watching(struct remover remover, int event_id)
{
    if (event_id < 0)
        return EVENT_IS_ABSENT;
    /* The kernel sets no breakpoint for an event that waits for an exec. */
    struct perf_event_attr attr = {
        .type = PERF_TYPE_TRACEPOINT, .config = (uint64_t)event_id, .disabled = true, .enable_on_exec = true};
    int fd = perf_event_open(attr, 0);
    if (fd < 0)
        return errno == EINVAL || errno == EIO ? EVENT_CANNOT_BE_OPENED : EVENT_MAY_HAVE_USERS;
    ask_bpf(remover, HW_EVENT_WATCH, event_id, fd);
    close(fd);
    return EVENT_MAY_HAVE_USERS;
}

/* Returns whether the event is known to have no users. BPF stops watching it either way. */
static bool wait_until_unused(struct remover remover, int event_id, uint64_t longest_wait)
{
    uint64_t deadline = clock_now() + longest_wait;
    int users = ask_bpf(remover, HW_EVENT_COUNT, event_id, -1);
    while (users > 0 && clock_now() < deadline) {
        clock_sleep(POLL_INTERVAL);
        users = ask_bpf(remover, HW_EVENT_COUNT, event_id, -1);
    }
    ask_bpf(remover, HW_EVENT_FORGET, event_id, -1);
    return users == 0;
}

static void remove_group(struct remover remover, const char *group, fd_vec *links, uint64_t longest_wait)
{
    int ids[PROBE_KINDS];
    enum event_state states[PROBE_KINDS];
    /* This comes first because the last close of an event is slow. While the links are open, ours is not
     * that. */
    for (enum probe_kind kind = 0; kind < PROBE_KINDS; kind++) {
        ids[kind] = tracefs_event_id(remover.tracefs, group, kind);
        states[kind] = begin_watching(remover, ids[kind]);
    }
    fds_close_first(links, links->count);
    for (enum probe_kind kind = 0; kind < PROBE_KINDS; kind++) {
        if (states[kind] == EVENT_IS_ABSENT)
            continue;
        if (states[kind] == EVENT_CANNOT_BE_OPENED || wait_until_unused(remover, ids[kind], longest_wait))
            tracefs_remove_unused(remover.tracefs, group, kind);
    }
}

void remove_own_group(struct remover remover, const char *group, fd_vec *links)
{
    remove_group(remover, group, links, LONGEST_WAIT);
}

void remove_abandoned_groups(struct remover remover)
{
    string_vec groups = tracefs_claim_abandoned(remover.tracefs, remover.claims);
    struct probe_lock probe_lock = probe_lock_open(remover.tracefs);
    if (groups.count)
        probe_lock_begin_removal(&probe_lock);
    fd_vec no_links = {0};
    vec_each(group, &groups)
        remove_group(remover, *group, &no_links, 0);
    probe_lock_close(&probe_lock);
    string_vec_free(&groups);
}
