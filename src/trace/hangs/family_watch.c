#include "trace/hangs/family_watch.h"

#include "examine/threads/process_waits.h"
#include "trace/hangs/hang_monitor.h"
#include "trace/processes/announce.h"

/* It goes through the descriptors of the whole host, so it gets a small share of the time. */
#define REST_AFTER_SNAPSHOT 20
#define SENTINELS_SHARE 0.002
#define SENTINELS_MOST_SAVED (3 * SECOND)
#define SENTINELS_LONGEST_ROUND (500 * MILLISECOND)

struct round {
    struct tracer *tracer;
    struct holders holders;
    u64_vec pids; /* in their turn */
    struct map chosen;
};

static void choose_if_still(struct round *round, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(round->tracer, pid);
    if (tracee && tracee->hang.family_signature && !map_put(&round->chosen, pid)->value++)
        vec_push(&round->pids, pid);
}

static void choose_related(struct round *round, const struct tracee *tracee, const struct snapshot *snapshot)
{
    /* The host's first process is everybody's parent, and waits for none of them. */
    if (tracee->sighted.parent != 1)
        choose_if_still(round, tracee->sighted.parent);
    vec_each(thread, &snapshot->threads)
        vec_each(link, &thread->links)
            choose_if_still(round, link->link.to.pid);
    const struct process *process = model_find_process(round->tracer->model, tracee->pid);
    if (tracee->examined.python.setting || (process && process->lost_child.pid))
        vec_each(child, holders_children(&round->holders, tracee->pid))
            choose_if_still(round, child->pid);
}

static void take_snapshot(struct round *round, struct tracee *tracee)
{
    struct tracer *tracer = round->tracer;
    bool is_sentinel = tracer->options.mode == KERNEL_SENTINEL;
    if (is_sentinel)
        tracee_meet_if_stranger(tracer, tracee);
    tracee->hang.examined_family_signature = tracee->hang.family_signature;
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    if (threads.count) {
        struct snapshot snapshot = hang_monitor_snapshot(tracer, tracee, &threads);
        snapshot_explain_process_waits(&snapshot, &round->holders);
        if (is_sentinel)
            choose_related(round, tracee, &snapshot);
        snapshot_emit(&snapshot, hang_monitor_closing_event(tracer, &snapshot, SNAPSHOT_OF_FAMILY));
        snapshot_free(&snapshot);
    }
    vec_free(&threads);
}

static void take_chosen(struct round *round)
{
    for (size_t i = 0; i < round->pids.count; i++)
        take_snapshot(round, tracee_find(round->tracer, (uint32_t)round->pids.items[i]));
    round->pids.count = 0;
}

static void finish(struct round *round, uint16_t flags)
{
    struct tracer *tracer = round->tracer;
    emit(&tracer->emitter, (struct event){.type = EVENT_FAMILY,
                                          .flags = flags,
                                          .snapshot.hang_timeout = tracer->options.hang_timeout});
    if (round->holders.is_incomplete)
        emit_blind_spot(&tracer->emitter,
                        "not every process's descriptors could be read (that takes root, and time), so a "
                        "deadlock over pipes, sockets or file locks cannot be proved");
    holders_free(&round->holders);
    vec_free(&round->pids);
    map_free(&round->chosen);
}

static void take_all(struct tracer *tracer, uint16_t flags)
{
    struct round round = {.tracer = tracer};
    map_each(entry, &tracer->tracees)
        if (flags & FAMILY_TO_SHOW || ((struct tracee *)entry->pointer)->hang.family_signature)
            vec_push(&round.pids, entry->key);
    vec_sort(&round.pids, compare_u64);
    take_chosen(&round);
    finish(&round, flags);
}

/* A cycle closes when its last member comes to a stand, so a look at those who have just done so, and at whom
 * they wait for, finds it. */
static void take_newly_still(struct tracer *tracer)
{
    struct allowance *allowance = &tracer->family_allowance;
    *allowance = (struct allowance){SENTINELS_SHARE, SENTINELS_MOST_SAVED, allowance->paid_until};
    struct round round = {.tracer = tracer};
    u64_vec pids = {0};
    uint64_t start = clock_now();
    map_each(entry, &tracer->tracees) {
        const struct hang_state *hang = &((struct tracee *)entry->pointer)->hang;
        if (hang->family_signature && hang->family_signature != hang->examined_family_signature)
            vec_push(&pids, entry->key);
    }
    if (pids.count && allowance_has_room(allowance)) {
        uint64_t cpu_before = tracer_cpu_time(tracer);
        vec_sort(&pids, compare_u64);
        for (size_t i = pids.count;
             i-- && (i + 1 == pids.count || clock_now() - start < SENTINELS_LONGEST_ROUND);) {
            choose_if_still(&round, (uint32_t)pids.items[i]);
            take_chosen(&round);
        }
        finish(&round, 0);
        allowance_spend(allowance, tracer_cpu_time(tracer) - cpu_before);
    }
    vec_free(&pids);
}

void family_watch_check(struct tracer *tracer)
{
    if (tracer->options.mode == KERNEL_SENTINEL) {
        take_newly_still(tracer);
        return;
    }
    uint64_t signature = 0, start = clock_now();
    map_each(entry, &tracer->tracees)
        signature += ((struct tracee *)entry->pointer)->hang.family_signature;
    if (signature == tracer->family_signature || start < tracer->next_family_snapshot)
        return;
    tracer->family_signature = signature;
    if (signature)
        take_all(tracer, 0);
    if (tracer->probes)
        tracer->next_family_snapshot = clock_now() + REST_AFTER_SNAPSHOT * (clock_now() - start);
}

void family_watch_show(struct tracer *tracer)
{
    take_all(tracer, FAMILY_TO_SHOW);
}
