#include "trace/hangs/family_watch.h"

#include "base/allowance.h"
#include "examine/threads/process_waits.h"
#include "examine/threads/shared_locks.h"
#include "examine/threads/stuck_io.h"
#include "probe/open_files.h"
#include "trace/hangs/busy_threads.h"
#include "trace/hangs/hang_monitor.h"
#include "trace/processes/announce.h"

/* With `is_host_wide`. The first two are as in struct allowance. */
#define HOST_WIDE_SHARE 0.002
#define HOST_WIDE_MOST_SAVED (3 * SECOND)
#define HOST_WIDE_LONGEST_FAMILY (500 * MILLISECOND)

#define INIT_PID 1

struct family_watch {
    struct family_parameters parameters;
    uint64_t rounds_seen;       /* of the hang monitor */
    uint64_t signature;         /* the sum of all processes', at the last family */
    uint64_t next_family;       /* by the clock */
    struct allowance allowance; /* in place of those two, with `is_host_wide` */
};

struct family_member {
    uint64_t signature_at_snapshot;
};

/* A family whose snapshots are being taken. */
struct family {
    struct tracer *tracer;
    struct holders holders;
    struct holder_proofs proofs;
    u64_vec queue;     /* the pids whose snapshots are still to be taken */
    struct map queued; /* those, and the ones that are done */
    bool is_to_show;
    struct busy_threads busy; /* only if it is */
    /* These are sent together, since a lock that one process waits for is known only to the one that has it.
     */
    VEC(struct snapshot) snapshots;
    VEC(hw_thread_vec) listings; /* which those borrow from */
};

static struct family_watch *state_of(const struct tracer *tracer)
{
    assert(tracer->states[ACTIVITY_FAMILY_WATCH]);
    return tracer->states[ACTIVITY_FAMILY_WATCH];
}

static struct family_member *member_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_FAMILY_WATCH];
}

static bool is_blocked(const struct tracee *tracee)
{
    return hang_monitor_family_signature(tracee) != 0;
}

static bool count_open_file(const void *kernel, uint32_t pid, uint32_t tid, uint64_t descriptor,
                            struct hw_open_file *file)
{
    return kernel_count_open_file(kernel, pid, tid, descriptor, file);
}

static struct family begin_family(struct tracer *tracer)
{
    return (struct family){
        .tracer = tracer,
        .proofs = {.lister = &tracer->lister, .count_open_file = count_open_file, .context = tracer->kernel}};
}

static void queue_if_blocked(struct family *family, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(family->tracer, pid);
    if (!tracee || !is_blocked(tracee) || map_get(&family->queued, pid))
        return;
    map_put(&family->queued, pid)->value = true;
    vec_push(&family->queue, pid);
}

static void queue_related(struct family *family, const struct tracee *tracee, const struct snapshot *snapshot)
{
    /* The host's first process is everybody's parent, and waits for none of them. */
    if (tracee->parent != INIT_PID)
        queue_if_blocked(family, tracee->parent);
    vec_each(thread, &snapshot->threads)
        vec_each(link, &thread->links)
            queue_if_blocked(family, link->link.to.pid);
    /* The parent of a pool may wait for its workers through nothing that a link would show. */
    const struct process *process = model_find_process(family->tracer->model, tracee->pid);
    bool has_lost_child = process && process->lost_child.pid;
    if (tracee->examined.python.setting || has_lost_child)
        vec_each(child, holders_children(&family->holders, tracee->pid))
            queue_if_blocked(family, child->pid);
}

static void take_snapshot(struct family *family, struct tracee *tracee)
{
    struct tracer *tracer = family->tracer;
    bool is_host_wide = state_of(tracer)->parameters.is_host_wide;
    if (is_host_wide)
        tracee_announce_if_new(tracer, tracee);
    member_of(tracee)->signature_at_snapshot = hang_monitor_family_signature(tracee);
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    vec_push(&family->listings, threads);
    if (!threads.count)
        return;
    struct snapshot snapshot = hang_monitor_snapshot(tracer, tracee, &threads);
    snapshot_explain_process_waits(&snapshot, &family->holders, &family->proofs);
    snapshot_describe_io(&snapshot, /*tries_mounts=*/family->is_to_show);
    busy_threads_describe(&family->busy, &snapshot);
    if (is_host_wide)
        queue_related(family, tracee, &snapshot);
    /* This frees only the cache, which would be large for a whole family. */
    target_close(&snapshot.memory);
    vec_push(&family->snapshots, snapshot);
}

static void send_snapshots(struct family *family)
{
    snapshots_explain_shared_locks(family->snapshots.items, family->snapshots.count);
    vec_each(snapshot, &family->snapshots) {
        hang_monitor_emit(family->tracer, snapshot, SNAPSHOT_OF_FAMILY);
        snapshot_free(snapshot);
    }
    vec_each(listing, &family->listings)
        vec_free(listing);
    vec_free(&family->snapshots);
    vec_free(&family->listings);
}

/* The queue may grow meanwhile. */
static void take_queued_snapshots(struct family *family)
{
    for (size_t i = 0; i < family->queue.count; i++)
        take_snapshot(family, tracee_find(family->tracer, (uint32_t)family->queue.items[i]));
    family->queue.count = 0;
}

/* Sends its snapshots and the event on which the detectors look at them together, and frees it. */
static void finish_family(struct family *family, uint16_t flags)
{
    struct tracer *tracer = family->tracer;
    send_snapshots(family);
    emit(&tracer->emitter, (struct event){.type = EVENT_FAMILY,
                                          .flags = flags,
                                          .snapshot.hang_timeout = tracer->settings.hang_timeout});
    if (family->holders.is_incomplete)
        emit_blind_spot(&tracer->emitter,
                        "not every process's descriptors could be read (that takes root, and time), so a "
                        "deadlock over pipes, sockets or file locks cannot be proved");
    holders_free(&family->holders);
    holder_proofs_free(&family->proofs);
    busy_threads_free(&family->busy);
    vec_free(&family->queue);
    map_free(&family->queued);
}

/* Takes all blocked tracees, or with FAMILY_TO_SHOW all tracees. */
static void take_whole_family(struct tracer *tracer, uint16_t flags)
{
    struct family family = begin_family(tracer);
    family.is_to_show = flags & FAMILY_TO_SHOW;
    if (family.is_to_show)
        family.busy = busy_threads_sample(tracer);
    map_each(entry, &tracer->tracees)
        if (family.is_to_show || is_blocked(entry->pointer))
            vec_push(&family.queue, entry->key);
    vec_sort(&family.queue, compare_u64);
    take_queued_snapshots(&family);
    finish_family(&family, flags);
}

static void take_whole_family_if_changed(struct tracer *tracer)
{
    struct family_watch *watch = state_of(tracer);
    uint64_t start = clock_now();
    uint64_t signature = 0;
    map_each(entry, &tracer->tracees)
        signature += hang_monitor_family_signature(entry->pointer);
    if (signature == watch->signature || start < watch->next_family)
        return;
    watch->signature = signature;
    if (signature)
        take_whole_family(tracer, 0);
    uint64_t end = clock_now();
    watch->next_family = end + watch->parameters.delay_factor * (end - start);
}

/* Returns their pids in order. */
static u64_vec list_newly_blocked(const struct tracer *tracer)
{
    u64_vec pids = {0};
    map_each(entry, &tracer->tracees) {
        const struct tracee *tracee = entry->pointer;
        if (is_blocked(tracee) &&
            hang_monitor_family_signature(tracee) != member_of(tracee)->signature_at_snapshot)
            vec_push(&pids, tracee->pid);
    }
    vec_sort(&pids, compare_u64);
    return pids;
}

/* A cycle closes when its last member blocks. So it is found by looking at those that have just done so, and
 * at whom they wait for. The youngest come first, and those that time does not allow wait for the
 * next round. */
static void take_newly_blocked(struct tracer *tracer)
{
    struct allowance *allowance = &state_of(tracer)->allowance;
    uint64_t deadline = clock_now() + HOST_WIDE_LONGEST_FAMILY;
    u64_vec pids = list_newly_blocked(tracer);
    if (pids.count && allowance_has_room(allowance)) {
        struct family family = begin_family(tracer);
        uint64_t cpu_before = tracer_cpu_time(tracer);
        for (size_t i = pids.count; i--;) {
            queue_if_blocked(&family, (uint32_t)pids.items[i]);
            take_queued_snapshots(&family);
            if (clock_now() >= deadline)
                break;
        }
        finish_family(&family, 0);
        allowance_spend(allowance, tracer_cpu_time(tracer) - cpu_before);
    }
    vec_free(&pids);
}

static void check_after_each_round(struct tracer *tracer)
{
    struct family_watch *watch = state_of(tracer);
    if (watch->rounds_seen == hang_monitor_rounds(tracer))
        return;
    watch->rounds_seen = hang_monitor_rounds(tracer);
    if (watch->parameters.is_host_wide)
        take_newly_blocked(tracer);
    else
        take_whole_family_if_changed(tracer);
}

void family_watch_show(struct tracer *tracer)
{
    take_whole_family(tracer, FAMILY_TO_SHOW);
}

static const struct activity family_watch_activity = {
    .id = ACTIVITY_FAMILY_WATCH,
    .state_size = sizeof(struct family_watch),
    .process_state_size = sizeof(struct family_member),
    .caught_up = check_after_each_round,
};

void family_watch_add(struct tracer *tracer, struct family_parameters parameters)
{
    struct family_watch *watch = tracer_add_activity(tracer, &family_watch_activity);
    watch->parameters = parameters;
    watch->allowance = (struct allowance){.share = HOST_WIDE_SHARE, .most_saved = HOST_WIDE_MOST_SAVED};
}
