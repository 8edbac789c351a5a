#include "trace/heap/watchpoints.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <unistd.h>

#include "arch/platform.h"
#include "probe/perf_event.h"

static void close_links(struct watchpoint *watchpoint)
{
    vec_each(link, &watchpoint->links)
        close(*link);
    vec_free(&watchpoint->links);
}

/* Returns the BPF link, which keeps the perf event alive, or -1 with errno. */
static int set_in_thread(const struct watchpoint *watchpoint, const struct kernel *kernel, uint32_t tid)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
                                   .bp_type = watchpoint->ignores_reads ? HW_BREAKPOINT_W : HW_BREAKPOINT_RW,
                                   .bp_addr = watchpoint->address,
                                   .bp_len = watchpoint->length,
                                   .sample_period = 1,
                                   .exclude_kernel = true,
                                   .inherit = true,
                                   .inherit_thread = true,
                                   .remove_on_exec = true};
    int event = perf_event_open(attr, tid);
    if (event < 0)
        return -1;
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = watchpoint->address);
    int link = bpf_link_create(kernel->write_program, event, BPF_PERF_EVENT, &options);
    file_close(event);
    return link;
}

int watchpoint_set(struct watchpoint *watchpoint, const struct kernel *kernel, const hw_thread_vec *threads)
{
    assert(watchpoint->address % watchpoint->length == 0);
    vec_each(thread, threads) {
        int link = set_in_thread(watchpoint, kernel, thread->tid);
        int error = errno;
        if (link >= 0) {
            vec_push(&watchpoint->links, link);
        } else if (error != ESRCH) { /* a thread may have ended since the listing */
            close_links(watchpoint);
            return error;
        }
    }
    return 0;
}

/* Of equal ones the older is worse, as a block is most often misused soon after it is made or freed. */
static bool is_worse(const struct watchpoint *one, const struct watchpoint *other)
{
    if (one->rank != other->rank)
        return one->rank > other->rank;
    return one->serial < other->serial;
}

struct watchpoint *watchpoints_find_worst(watchpoint_vec *watchpoints)
{
    assert(watchpoints->count <= ARCH_DEBUG_REGISTERS);
    if (watchpoints->count < ARCH_DEBUG_REGISTERS)
        return NULL;
    struct watchpoint *worst = &watchpoints->items[0];
    vec_each(watchpoint, watchpoints)
        if (is_worse(watchpoint, worst))
            worst = watchpoint;
    return worst;
}

void watchpoints_remove(watchpoint_vec *watchpoints, struct watchpoint *watchpoint)
{
    close_links(watchpoint);
    vec_remove(watchpoints, watchpoint);
}

void watchpoints_remove_of_block(watchpoint_vec *watchpoints, uint64_t block)
{
    for (size_t i = watchpoints->count; i--;)
        if (watchpoints->items[i].block == block)
            watchpoints_remove(watchpoints, &watchpoints->items[i]);
}

void watchpoints_remove_reused(watchpoint_vec *watchpoints, uint64_t start, uint64_t size)
{
    for (size_t i = watchpoints->count; i--;) {
        struct watchpoint *watchpoint = &watchpoints->items[i];
        bool is_within = watchpoint->address >= start && watchpoint->address - start < size;
        if (watchpoint->block == start || (watchpoint->is_in_freed_block && is_within))
            watchpoints_remove(watchpoints, watchpoint);
    }
}

void watchpoints_remove_all(watchpoint_vec *watchpoints)
{
    vec_each(watchpoint, watchpoints)
        close_links(watchpoint);
    vec_free(watchpoints);
}
