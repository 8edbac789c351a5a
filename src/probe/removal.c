#include "probe/removal.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "base/clock.h"
#include "maps.h"
#include "probe/perf_event.h"
#include "probe/probe_lock.h"

#define LONGEST_WAIT (10 * SECOND)
#define PAUSE (20 * MILLISECOND)

/* Returns the number of perf events that are open on it, or -1. */
static int ask(struct remover remover, enum hw_event_request request, int id, int fd)
{
    uint64_t arguments[] = {request, (uint64_t)id, (uint64_t)fd};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));
    return bpf_prog_test_run_opts(remover.count_program, &run) ? -1 : (int)run.retval - 1;
}

/* Shows BPF where the event is. Returns whether the kernel refuses its probes, so that nobody has it open. */
static bool watch(struct remover remover, int id)
{
    /* The kernel sets no breakpoint for an event that waits for an exec. */
    int fd = perf_event_open(
        (struct perf_event_attr){
            .type = PERF_TYPE_TRACEPOINT, .config = (uint64_t)id, .disabled = true, .enable_on_exec = true},
        0);
    if (fd < 0)
        return errno == EINVAL || errno == EIO;
    ask(remover, HW_EVENT_WATCH, id, fd);
    close(fd);
    return false;
}

static bool await_unused(struct remover remover, int id, uint64_t patience)
{
    uint64_t deadline = clock_now() + patience;
    int users;
    while ((users = ask(remover, HW_EVENT_COUNT, id, -1)) > 0 && clock_now() < deadline)
        clock_sleep(PAUSE);
    ask(remover, HW_EVENT_FORGET, id, -1);
    return !users;
}

static void remove_group(struct remover remover, const char *group, fd_vec *links, uint64_t patience)
{
    int ids[2];
    bool is_refused[2];
    /* While the links are open, one more user costs nothing. */
    for (int on_return = 0; on_return < 2; on_return++) {
        ids[on_return] = tracefs_event_id(remover.tracefs, group, on_return);
        is_refused[on_return] = ids[on_return] >= 0 && watch(remover, ids[on_return]);
    }
    fds_close_first(links, links->count);
    for (int on_return = 0; on_return < 2; on_return++)
        if (is_refused[on_return] || (ids[on_return] >= 0 && await_unused(remover, ids[on_return], patience)))
            tracefs_remove_unused(remover.tracefs, group, on_return);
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
    vec_each(group, &groups)
        remove_group(remover, *group, &(fd_vec){0}, 0);
    probe_lock_close(&probe_lock);
    string_vec_free(&groups);
}
