#include "trace/tracing.h"
#include "target/processes.h"

#include <inttypes.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/log.h"
#include "base/mounts.h"
#include "examine/introductions.h"
#include "examine/source_files.h"
#include "probe/features.h"
#include "probe/program_files.h"
#include "trace/hangs/family_watch.h"
#include "trace/hangs/hang_monitor.h"
#include "trace/heap/guard.h"
#include "trace/heap/leak_search.h"
#include "trace/heap/pools.h"
#include "trace/memory/growth.h"
#include "trace/memory/resident.h"
#include "trace/probing/debugger.h"
#include "trace/probing/late_breakpoints.h"
#include "trace/probing/unpaused.h"
#include "trace/processes/announce.h"
#include "trace/processes/file_release.h"
#include "trace/processes/image_update.h"
#include "trace/processes/process_tree.h"
#include "trace/sentinel.h"
#include "trace/sentinel/growth.h"
#include "trace/stacks/resumed_walk.h"

/* Long enough to take records in batches, short enough that the busiest target cannot fill the ring. */
#define BUSY_WAIT (10 * MILLISECOND)
/* While new code runs. Until we have read its first stack, BPF lacks a rule and sends a copy of each. */
#define LEARNING_WAIT (300 * MICROSECOND)
#define IDLE_WAIT (50 * MILLISECOND)
#define CHORES_INTERVAL (50 * MILLISECOND)
/* By now a program that we can see has tripped a probe. */
#define SYNC_TIMEOUT (100 * MILLISECOND)
#define HIGHEST_PRIORITY (-20)
#define LEAST_DESCRIPTORS 64
/* The benchmark turns them off, to show what they cost. */
#define FREED_BLOCK_CHECKS "freed-checks"
/* As many hang timeouts as the most patient detector waits, and one more. */
#define TIMEOUTS_AS_SUSPECT 4

static bool raise_limits(void)
{
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    if (descriptor_limit() < LEAST_DESCRIPTORS)
        log_error("cannot trace with a limit of %" PRIu64 " open files; raise `ulimit -n` to 1024 or more",
                  descriptor_limit());
    return descriptor_limit() >= LEAST_DESCRIPTORS;
}

static struct probe_policy choose_policy(const struct tracer_options *options)
{
    bool avoid_return_probes =
        !features_have(FEATURE_RETURN_PROBES) || !features_have(FEATURE_SHADOW_STACK_PROBES);
    /* A guard is decided on between a call's entry and its result. */
    return (struct probe_policy){avoid_return_probes,
                                 options->guard || avoid_return_probes || !features_have(FEATURE_CHEAP_TRAPS),
                                 options->guard, options->follows_memory};
}

static hw_thread_vec list_threads(const void *kernel, uint32_t pid)
{
    return kernel_list_threads(kernel, pid);
}

/* The host's libc and loader are most likely the target's too. One batch fewer makes for a quicker start,
 * and a static program may exec a dynamic one without passing any probe. */
static void expect_host_libc(struct modules *modules)
{
    static const char *const paths[] = {ARCH_LIBC_PATHS};
    for (size_t i = 0; i < COUNT_OF(paths) && !program_files_add(modules, (uint32_t)getpid(), paths[i]); i++)
        continue;
    vec_each(file, &modules->unprobed)
        (*file)->is_expected = true;
}

/* The host's first perf event waits for a grace period, and later ones do not. */
static void *prepare_for_probes(void *modules)
{
    features_have(FEATURE_PERF_EVENTS);
    expect_host_libc(modules);
    return NULL;
}

/* Verifying the programs takes longest, so the rest is done beside it. */
static bool open_kernel(struct tracer *tracer, const struct kernel_options *options)
{
    pthread_t preparer;
    bool is_preparing =
        tracer->probes && !pthread_create(&preparer, NULL, prepare_for_probes, &tracer->modules);
    tracer->kernel = kernel_open(
        options, options->mode == KERNEL_SENTINEL ? sentinel_handle_record : tracer_handle_record, tracer);
    if (is_preparing)
        pthread_join(preparer, NULL);
    else if (tracer->probes)
        expect_host_libc(&tracer->modules);
    return tracer->kernel && (!tracer->probes || probes_try_events(tracer->probes));
}

struct tracer *tracer_open(const struct tracer_options *options, const struct model *model,
                           struct event_sink sink)
{
    if ((options->mode != KERNEL_SNAPSHOTS && !features_require_basics()) || !raise_limits())
        return NULL;
    struct tracer *tracer = must_alloc(sizeof(*tracer));
    *tracer = (struct tracer){.options = *options,
                              .model = model,
                              .catalog = model->catalog,
                              .emitter = {.catalog = model->catalog, .sink = sink},
                              .guard.has_watchpoints = options->guard && features_have(FEATURE_WATCHPOINTS),
                              .resumed_walk = resumed_walk_new(),
                              .release.mount_watch = mounts_watch(),
                              .origin = clock_now()};
    struct kernel_options kernel = {.mode = options->mode,
                                    .cgroup = options->cgroup,
                                    .has_guards = options->guard,
                                    .checks_freed_blocks = !feature_is_disabled(FREED_BLOCK_CHECKS),
                                    .depth = options->depth,
                                    .ring_size = options->ring_size};
    bool has_probes = options->mode == KERNEL_PROBES;
    modules_init(
        &tracer->modules, tracer->catalog,
        parser_open(PARSE_IN_HELPER, has_probes ? choose_policy(options) : (struct probe_policy){0}));
    source_files_use_modules(tracer->catalog, &tracer->modules);
    parser_declare_pools(tracer->modules.parser, options->pools);
    tracer->examiner = (struct examiner){
        .catalog = tracer->catalog, .modules = &tracer->modules, .emitter = &tracer->emitter};
    bool is_ready = !has_probes || (tracer->probes = probes_open());
    /* Threads wait for us and for the parser, so we must not wait for them. */
    if (has_probes)
        setpriority(PRIO_PROCESS, 0, HIGHEST_PRIORITY);
    parser_start(tracer->modules.parser);
    if (!is_ready || !open_kernel(tracer, &kernel)) {
        tracer_close(tracer);
        return NULL;
    }
    tracer->lister = (struct thread_lister){list_threads, tracer->kernel};
    return tracer;
}

void tracer_begin(struct tracer *tracer, uint16_t session_flags)
{
    emit_session_here(&tracer->emitter,
                      (struct event){.type = EVENT_SESSION,
                                     .flags = session_flags | (tracer->probes ? 0 : SESSION_WITHOUT_PROBES),
                                     .session.hang_timeout = tracer->options.hang_timeout},
                      clock_read(CLOCK_REALTIME) - (clock_now() - tracer->origin));
    if (tracer->options.mode == KERNEL_SENTINEL)
        standing_growth_begin(tracer);
    if (tracer_lacks_pauses(tracer))
        unpaused_begin(tracer);
    if (tracer->kernel->support == SUPPORT_NONE)
        emit_blind_spot(&tracer->emitter,
                        "without BPF a running thread has no stack, and a wait on a socket is never taken "
                        "for a hang; `heapwarden doctor` says what is missing");
    if (tracer->probes && feature_is_disabled(FREED_BLOCK_CHECKS))
        emit_blind_spot(&tracer->emitter, "HEAPWARDEN_WITHOUT has turned off the checks on freed blocks");
}

static void report_counters(struct tracer *tracer)
{
    const struct hw_control *control = tracer->kernel->control;
    uint64_t lost = control->lost;
    if (lost > tracer->lost_reported) {
        emit(&tracer->emitter,
             (struct event){.type = EVENT_LOSS, .loss.count = lost - tracer->lost_reported});
        emit_blind_spot(&tracer->emitter,
                        "events were lost, so some history is missing; a larger --buffer may help");
    }
    tracer->lost_reported = lost;
    vec_each(problem, &tracer->modules.problems)
        emit_blind_spot(&tracer->emitter, "%s", *problem);
    string_vec_free(&tracer->modules.problems);
    if (control->pauses_missed)
        emit_blind_spot(&tracer->emitter,
                        "the tracer did not answer in time, so new code may have run before it was probed");
    if (control->pauses_refused)
        emit_blind_spot(&tracer->emitter,
                        "more than %u threads needed the tracer at once, so some processes were not "
                        "examined at their exit or fork, or ran new code before it was probed",
                        programs_max_paused_threads());
    if (control->short_copies)
        emit_blind_spot(&tracer->emitter,
                        "some stacks may be cut short, as the program outran the tracer and "
                        "this kernel cannot slow it; a larger --buffer may help");
    if (descriptor_shortages())
        emit_blind_spot(&tracer->emitter,
                        "the tracer ran out of file descriptors, so it has missed some code, threads or "
                        "names; raise `ulimit -n` from %" PRIu64,
                        descriptor_limit());
    if (control->failures + tracer->kernel->failures)
        emit_blind_spot(&tracer->emitter,
                        "the kernel has refused some reads or updates, so a crash or a guarded "
                        "block may have been missed");
    if (control->untracked)
        emit_blind_spot(&tracer->emitter, "some children are not traced: the limit is %d processes at a time",
                        HW_MAX_PROCESSES);
}

/* For what no pause announced: a program that came by an exec that we do not probe, or a lost record. */
static void catch_up(struct tracer *tracer, struct tracee *tracee)
{
    if (tracee->is_traced && tracee->breakpoints.retry_at &&
        tracer->emitter.time >= tracee->breakpoints.retry_at)
        tracee_retry_breakpoints(tracer, tracee);
    if (tracer_lacks_pauses(tracer))
        unpaused_do_chores(tracer, tracee);
    bool is_overdue =
        !tracee->examined.image.is_listed && tracer->emitter.time - tracee->started > SYNC_TIMEOUT;
    if (!tracee->is_traced || tracee->is_launcher || !(is_overdue || tracee->is_stale))
        return;
    /* One that is merely slow to start has cached nothing yet. */
    bool may_have_old_rules = tracee->is_stale;
    tracee->is_stale = false;
    struct code_change sync = tracee_sync(tracer, tracee, tracee->pid, 0);
    if ((sync.has_added || sync.has_removed) && (may_have_old_rules || sync.has_new_probes))
        kernel_renew_epoch(tracer->kernel, tracee->pid);
    if (sync.has_new_probes)
        emit_blind_spot(&tracer->emitter, "%s ran for a moment without probes", tracee->name);
    tracee_verify_probes(tracer, tracee, tracee->pid);
}

static void do_chores(struct tracer *tracer)
{
    report_counters(tracer);
    tracer_release_files(tracer);
    if (tracer->options.follows_memory)
        resident_sample_all(tracer);
    if (tracer->options.mode == KERNEL_GROWTH)
        growth_do_chores(tracer);
    if (!tracer->probes)
        return;
    probes_give_way(tracer->probes);
    tracer_check_rewrites(tracer);
    map_each(entry, &tracer->tracees)
        catch_up(tracer, entry->pointer);
}

bool tracer_poll(struct tracer *tracer, int other_fd, uint64_t timeout)
{
    bool is_readable = kernel_wait(tracer->kernel, other_fd, MIN(timeout, tracer->idle_wait));
    size_t handled = kernel_drain(tracer->kernel);
    bool is_behind = !tracer->kernel->records_left && handled;
    bool is_learning = tracer->probes && tracer->emitter.time < tracer->rule_learnt_at + BUSY_WAIT;
    tracer->idle_wait = is_behind     ? 0
                        : is_learning ? LEARNING_WAIT
                        : handled     ? BUSY_WAIT
                                      : MIN(IDLE_WAIT, hang_monitor_interval(tracer));
    /* What we see now must not get ahead of what is still in the ring. */
    if (!is_behind)
        tracer_advance(tracer, clock_now());
    if (tracer->emitter.time >= tracer->next_chores) {
        do_chores(tracer);
        tracer->next_chores = tracer->emitter.time + CHORES_INTERVAL;
    }
    if (tracer->emitter.time >= tracer->next_watch && !is_behind && tracer->options.mode != KERNEL_GROWTH) {
        hang_monitor_check_all(tracer);
        family_watch_check(tracer);
        tracer->next_watch = tracer->emitter.time + hang_monitor_interval(tracer);
    }
    return is_readable;
}

bool tracer_is_behind(const struct tracer *tracer)
{
    return !tracer->idle_wait;
}

void tracer_note_survivors(struct tracer *tracer)
{
    kernel_drain(tracer->kernel);
    map_each(entry, &tracer->tracees)
        if (kernel_has_process(tracer->kernel, (uint32_t)entry->key))
            emit_blind_spot(&tracer->emitter,
                            "%s outlived the command, and tracing ended there; `attach` can follow it",
                            ((struct tracee *)entry->pointer)->name);
}

void tracer_stop(struct tracer *tracer)
{
    if (tracer->options.mode == KERNEL_GROWTH)
        growth_finish(tracer);
    if (!tracer->probes)
        report_counters(tracer);
    if (!tracer->probes || !tracer->kernel->control->enabled)
        return;
    if (tracer->options.scans_for_leaks)
        leak_check_all_running(tracer);
    if (tracer->options.follows_memory)
        resident_finish(tracer);
    tracer->kernel->control->enabled = false;
    while (kernel_drain(tracer->kernel))
        continue;
    guard_note_outcome(tracer);
    pools_note_missing(tracer);
    debugger_leave_probes(tracer);
    probes_finish(tracer->probes);
    tracer_advance(tracer, clock_now());
    report_counters(tracer);
    map_each(entry, &tracer->tracees) {
        watchpoints_remove_all(&((struct tracee *)entry->pointer)->watchpoints);
        leak_check_report(tracer, entry->pointer);
        tracee_check_coverage(tracer, entry->pointer);
        tracee_emit_thread_names(tracer, entry->pointer);
        emit(&tracer->emitter,
             (struct event){.type = EVENT_DETACH, .pid = (uint32_t)entry->key, .tid = (uint32_t)entry->key});
    }
}

void tracer_close(struct tracer *tracer)
{
    if (!tracer)
        return;
    map_each(entry, &tracer->tracees)
        tracee_free(entry->pointer);
    map_free(&tracer->guard.stacks);
    map_free(&tracer->found_pool_rows);
    fds_close_first(&tracer->fault_events, tracer->fault_events.count);
    vec_free(&tracer->fault_events);
    map_free(&tracer->tracees);
    emitter_free(&tracer->emitter);
    examiner_free(&tracer->examiner);
    vec_free(&tracer->walked);
    free(tracer->resumed_walk);
    latest_stack_free(&tracer->latest_stack);
    if (tracer->probes && tracer->kernel && tracer->kernel->control->enabled) {
        tracer->kernel->control->enabled = false;
        debugger_leave_probes(tracer);
    }
    kernel_close(tracer->kernel);
    probes_close(tracer->probes);
    modules_free(&tracer->modules);
    file_close(tracer->release.mount_watch);
    free(tracer);
}

void tracer_show_threads(struct tracer *tracer)
{
    family_watch_show(tracer);
}

size_t tracer_traced_count(const struct tracer *tracer)
{
    return tracer->traced_count;
}

static bool has_reported_hang(const struct tracer *tracer, uint32_t pid)
{
    const struct process *process = model_find_process(tracer->model, pid);
    if (process)
        map_each(entry, &process->threads)
            if (((const struct thread *)entry->pointer)->is_hang_reported)
                return true;
    return false;
}

bool tracer_has_suspects(const struct tracer *tracer)
{
    map_each(entry, &tracer->tracees) {
        const struct tracee *tracee = entry->pointer;
        bool is_recent = tracer->emitter.time - tracee->hang.suspect_since <
                         TIMEOUTS_AS_SUSPECT * tracer->options.hang_timeout + SECOND;
        if (tracee->hang.is_suspect && is_recent && !has_reported_hang(tracer, tracee->pid))
            return true;
    }
    return false;
}

bindings_vec tracer_read_bindings(struct tracer *tracer, uint32_t pid)
{
    struct tracee *tracee = tracee_find(tracer, pid);
    if (!tracee)
        return (bindings_vec){0};
    struct target memory = tracee_target(tracer, tracee, pid);
    bindings_vec bindings = bindings_read(&tracee->examined, &memory);
    target_close(&memory);
    return bindings;
}

const struct module_file *tracer_module_file(const struct tracer *tracer, uint32_t module)
{
    return map_get_pointer(&tracer->modules.by_id, module);
}

uint64_t tracer_resident_bytes(const struct tracer *tracer)
{
    uint64_t sum = 0;
    map_each(entry, &tracer->tracees) {
        const struct tracee *tracee = entry->pointer;
        struct resident_size size;
        if (tracee->is_traced && !tracee->shares_memory && process_read_resident(tracee->pid, &size))
            sum += size.all;
    }
    return sum;
}
