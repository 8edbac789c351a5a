/* Hooks run in the order in which their activities are added, so the comments say where that matters. */
#include "trace/plans.h"

#include "trace/counters.h"
#include "trace/devices/devices.h"
#include "trace/hangs/earlier_forks.h"
#include "trace/hangs/family_watch.h"
#include "trace/hangs/forks.h"
#include "trace/hangs/hang_monitor.h"
#include "trace/hangs/job_watch.h"
#include "trace/hangs/runtime_calls.h"
#include "trace/hangs/task_watch.h"
#include "trace/heap/allocator_state.h"
#include "trace/heap/guard.h"
#include "trace/heap/heap_calls.h"
#include "trace/heap/heap_checks.h"
#include "trace/heap/leak_search.h"
#include "trace/heap/overflow_checks.h"
#include "trace/heap/pools.h"
#include "trace/memory/growing_holders.h"
#include "trace/memory/growth.h"
#include "trace/memory/oom_kills.h"
#include "trace/memory/resident.h"
#include "trace/memory/resources.h"
#include "trace/probing/coverage.h"
#include "trace/probing/delayed_start.h"
#include "trace/probing/heap_probes.h"
#include "trace/probing/probing.h"
#include "trace/probing/unpaused.h"
#include "trace/probing/withdrawal.h"
#include "trace/processes/crashes.h"
#include "trace/processes/file_release.h"
#include "trace/processes/process_tree.h"
#include "trace/sentinel/deaths.h"
#include "trace/sentinel/forks.h"
#include "trace/sentinel/growth.h"
#include "trace/sentinel/processes.h"
#include "trace/stacks/record_stack.h"
#include "trace/stacks/sent_stacks.h"
#include "trace/stacks/waiting_calls.h"

static void add_trace(struct tracer *tracer, const struct tracer_options *options)
{
    record_stacks_add(tracer);
    sent_stacks_add(tracer);

    /* After an exec, `probing` acts on what `withdrawal` has decided. */
    withdrawal_add(tracer);
    probing_add(tracer);
    unpaused_add(tracer);

    /* At an exit, these examine the paused process one after the other. The most urgent comes first. */
    crashes_add(tracer);
    allocator_state_add(tracer);
    heap_calls_add(tracer);
    if (!options->only_counts_blocks) {
        heap_checks_add(tracer);
        overflow_checks_add(tracer);
        devices_add(tracer);
    }
    pools_add(tracer, (struct pools_parameters){options->pools, .follows_mappings = options->follows_memory});
    if (options->guard)
        guard_add(tracer, options->guard, options->guard_block);
    if (options->heap_start.kind != HEAP_START_AT_ONCE) {
        delayed_start_add(tracer, options->heap_start);
        resident_add(tracer, (struct resident_parameters){0});
        growth_add(tracer);
    } else if (options->follows_memory) {
        resident_add(tracer, (struct resident_parameters){.has_ledger = true, .samples_at_stop = true});
    }
    /* Only a profile needs this, and it costs each allocation a little. */
    if (options->follows_memory || options->only_counts_blocks ||
        options->heap_start.kind == HEAP_START_NEVER)
        waiting_calls_add(tracer, (struct waiting_call_parameters){.looks_at_threads = true});
    if (options->scans_for_leaks)
        leak_search_add(tracer);
    oom_kills_add(tracer);

    runtime_calls_add(tracer);
    forks_add(tracer);
    earlier_forks_add(tracer);
    hang_monitor_add(tracer, (struct hang_parameters){.longest_interval = 500 * MILLISECOND});
    /* Paused threads wait while the tracer takes snapshots, so those get a twentieth of the time. */
    family_watch_add(tracer, (struct family_parameters){.delay_factor = 20});
    task_watch_add(tracer, (struct task_parameters){.share = 0.02});

    /* These come after `probing`, which probes a new file and resumes the thread that has loaded it. */
    coverage_add(tracer);
    file_release_add(tracer);
    counters_add(tracer);
    process_tree_add(tracer, (struct process_tree_parameters){.detaches_at_stop = true});
}

static void add_inspect(struct tracer *tracer, const struct tracer_options *options)
{
    earlier_forks_add(tracer);
    hang_monitor_add(
        tracer, (struct hang_parameters){.longest_interval = 100 * MILLISECOND, .follows_suspects = true});
    family_watch_add(tracer, (struct family_parameters){0});
    job_watch_add(tracer);
    task_watch_add(tracer, (struct task_parameters){.share = 1, .shows_locals = options->shows_locals});
    file_release_add(tracer);
    counters_add(tracer);
}

static void add_memory(struct tracer *tracer, const struct tracer_options *options)
{
    record_stacks_add(tracer);
    sent_stacks_add(tracer);
    waiting_calls_add(tracer, (struct waiting_call_parameters){.looks_at_threads = true});
    /* At the stop this comes first, before the process has made more that BPF has not seen. */
    resources_add(tracer);
    if (options->seeks_holders)
        growing_holders_add(tracer);
    if (options->follows_devices) {
        withdrawal_add(tracer);
        probing_add(tracer);
        unpaused_add(tracer);
        heap_probes_leave_out(tracer);
        devices_add(tracer);
    }
    /* `growth` makes a full survey at the stop, and reports its last pages before a kill is reported. */
    resident_add(tracer, (struct resident_parameters){0});
    growth_add(tracer);
    oom_kills_add(tracer);
    file_release_add(tracer);
    counters_add(tracer);
    process_tree_add(tracer, (struct process_tree_parameters){0});
}

static void add_sentinel(struct tracer *tracer, const struct tracer_options *options)
{
    record_stacks_add(tracer);
    sentinel_processes_add(tracer, options->cgroup, options->sentinel);
    crashes_add_on_request(tracer);
    sentinel_deaths_add(tracer, options->sentinel);
    sentinel_forks_add(tracer);
    waiting_calls_add(tracer, (struct waiting_call_parameters){0});
    sentinel_growth_add(tracer, options->cgroup, options->fault_share);
    earlier_forks_add(tracer);
    hang_monitor_add(tracer, (struct hang_parameters){.longest_interval = 2 * SECOND,
                                                      .notices_polling = true,
                                                      .is_host_wide = true});
    family_watch_add(tracer, (struct family_parameters){.is_host_wide = true});
    file_release_add(tracer);
    counters_add(tracer);
}

void plan_add_activities(struct tracer *tracer, const struct tracer_options *options)
{
    switch (options->plan) {
    case PLAN_TRACE:
        add_trace(tracer, options);
        break;
    case PLAN_INSPECT:
        add_inspect(tracer, options);
        break;
    case PLAN_MEMORY:
        add_memory(tracer, options);
        break;
    case PLAN_SENTINEL:
        add_sentinel(tracer, options);
        break;
    }
}
