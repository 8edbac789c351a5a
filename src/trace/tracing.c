/* The life of a session: opening, polling and stopping. Taking on processes is in processes/attach.c. */
#include "trace/tracing.h"

#include <inttypes.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/log.h"
#include "examine/introductions.h"
#include "examine/sources/source_files.h"
#include "probe/features.h"
#include "probe/program_files.h"
#include "target/processes.h"
#include "trace/hangs/family_watch.h"
#include "trace/hangs/hang_monitor.h"
#include "trace/hangs/job_watch.h"
#include "trace/hangs/task_watch.h"
#include "trace/heap/leak_search.h"
#include "trace/plans.h"

/* Long enough to take records in batches, short enough that the busiest target cannot fill the ring. */
#define BUSY_WAIT (10 * MILLISECOND)
/* While new code runs. Until we have read its first stack, BPF lacks a rule and sends a copy of each. */
#define LEARNING_WAIT (300 * MICROSECOND)
#define IDLE_WAIT (50 * MILLISECOND)
#define TICK_INTERVAL (50 * MILLISECOND)
#define HIGHEST_PRIORITY (-20)
#define LEAST_DESCRIPTORS 64

static bool raise_descriptor_limit(void)
{
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    if (descriptor_limit() >= LEAST_DESCRIPTORS)
        return true;
    log_error("cannot trace with a limit of %" PRIu64 " open files; raise `ulimit -n` to 1024 or more",
              descriptor_limit());
    return false;
}

/* Adds what the kernel rules out to what the activities have asked for. */
static void fit_policy_to_kernel(struct probe_policy *policy)
{
    if (!features_have(FEATURE_RETURN_PROBES) || !features_have(FEATURE_SHADOW_STACK_PROBES))
        policy->avoid_return_probes = true;
    if (policy->avoid_return_probes || !features_have(FEATURE_CHEAP_TRAPS))
        policy->avoid_fast_paths = true;
}

static hw_thread_vec list_threads(const void *kernel, uint32_t pid)
{
    return kernel_list_threads(kernel, pid);
}

/* The host's libc and loader are most likely the target's too. One batch fewer makes for a quicker start, and
 * a static program may exec a dynamic one without passing any probe. */
static void expect_host_libc(struct modules *modules)
{
    static const char *const paths[] = {ARCH_LIBC_PATHS};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (program_files_add(modules, (uint32_t)getpid(), paths[i]))
            break;
    vec_each(file, &modules->unprobed)
        (*file)->is_expected = true;
}

static void *prepare_for_probes(void *modules)
{
    /* The host's first perf event waits for a grace period, and later ones do not. */
    features_have(FEATURE_PERF_EVENTS);
    expect_host_libc(modules);
    return NULL;
}

/* Returns NULL for a session without a ring. */
static record_handler *find_receiver(const struct tracer *tracer)
{
    record_handler *receiver = NULL;
    vec_each(activity, &tracer->activities) {
        if (!(*activity)->receive)
            continue;
        assert(!receiver);
        receiver = (*activity)->receive;
    }
    return receiver;
}

static bool load_bpf(struct tracer *tracer)
{
    tracer->kernel = kernel_open(&tracer->setup.kernel, find_receiver(tracer), tracer);
    return tracer->kernel != NULL;
}

static bool start_with_probes(struct tracer *tracer)
{
    tracer->probes = probes_open(tracer->setup.heap_sites);
    /* Paused threads wait for us and for the parser, so we must not wait for a processor that they use. */
    setpriority(PRIO_PROCESS, 0, HIGHEST_PRIORITY);
    parser_start(tracer->modules.parser);
    if (!tracer->probes)
        return false;

    /* Verifying the programs takes longest, so the rest is done beside it. */
    pthread_t preparer;
    bool has_preparer = !pthread_create(&preparer, NULL, prepare_for_probes, &tracer->modules);
    bool is_loaded = load_bpf(tracer);
    if (has_preparer)
        pthread_join(preparer, NULL);
    else
        expect_host_libc(&tracer->modules);
    return is_loaded && probes_try_events(tracer->probes);
}

static bool start_without_probes(struct tracer *tracer)
{
    parser_start(tracer->modules.parser);
    return load_bpf(tracer);
}

/* Acquires what the activities have asked for in `setup`. */
static bool start(struct tracer *tracer)
{
    struct tracer_setup *setup = &tracer->setup;
    bool only_lists_threads = setup->kernel.mode == KERNEL_SNAPSHOTS;
    bool needs_probes = setup->kernel.mode == KERNEL_PROBES;
    if (!only_lists_threads && !features_require_basics())
        return false;
    if (needs_probes)
        fit_policy_to_kernel(&setup->probes);
    modules_init(&tracer->modules, tracer->catalog, parser_open(PARSE_IN_HELPER, setup->probes));
    source_files_use_modules(tracer->catalog, &tracer->modules);
    parser_declare_pools(tracer->modules.parser, setup->pools);
    return needs_probes ? start_with_probes(tracer) : start_without_probes(tracer);
}

struct tracer *tracer_open(const struct tracer_options *options, const struct model *model,
                           struct event_sink sink)
{
    if (!raise_descriptor_limit())
        return NULL;
    struct tracer *tracer = must_alloc(sizeof(*tracer));
    *tracer = (struct tracer){
        .settings = {.depth = options->depth,
                     .hang_timeout = options->hang_timeout,
                     .no_python = options->no_python,
                     .is_for_agent = options->is_for_agent},
        .setup.kernel = {.mode = KERNEL_SNAPSHOTS, .depth = options->depth, .ring_size = options->ring_size},
        .model = model,
        .catalog = model->catalog,
        .emitter = {.catalog = model->catalog, .sink = sink},
        .examiner = {.catalog = model->catalog, .modules = &tracer->modules, .emitter = &tracer->emitter},
        .poll.idle_wait = IDLE_WAIT,
        .origin = clock_now()};
    plan_add_activities(tracer, options);
    if (!start(tracer)) {
        tracer_close(tracer);
        return NULL;
    }
    tracer->lister = (struct thread_lister){list_threads, tracer->kernel};
    tracer_index_activities(tracer);
    return tracer;
}

void tracer_begin(struct tracer *tracer, uint16_t session_flags)
{
    struct event session = {
        .type = EVENT_SESSION, .flags = session_flags, .session.hang_timeout = tracer->settings.hang_timeout};
    if (!tracer->probes)
        session.flags |= SESSION_WITHOUT_PROBES;
    else if (!probes_have_heap_sites(tracer->probes))
        session.flags |= SESSION_WITHOUT_HEAP;
    uint64_t age = clock_now() - tracer->origin;
    emit_session_here(&tracer->emitter, session, clock_read(CLOCK_REALTIME) - age);
    activities_call(&tracer->activities, begin, tracer);
}

/* How long the next poll may sleep, after one that has emptied the ring. */
static uint64_t choose_wait(const struct tracer *tracer, size_t records_handled)
{
    bool has_just_learnt_rule = tracer_now(tracer) < tracer->poll.rule_learnt_at + BUSY_WAIT;
    if (tracer->probes && has_just_learnt_rule)
        return LEARNING_WAIT;
    return records_handled ? BUSY_WAIT : tracer->poll.idle_wait;
}

bool tracer_poll(struct tracer *tracer, int other_fd, uint64_t timeout)
{
    struct poll_timing *timing = &tracer->poll;
    bool is_readable = kernel_wait(tracer->kernel, other_fd, MIN(timeout, timing->next_wait));
    size_t handled = kernel_drain(tracer->kernel);
    /* A drain stops at a limit of records. If it has reached that, there are most likely more. */
    bool is_behind = handled && !tracer->kernel->drain_budget;
    timing->next_wait = is_behind ? 0 : choose_wait(tracer, handled);

    /* The session's time must not get ahead of what is still in the ring. */
    if (!is_behind)
        tracer_advance(tracer, clock_now());
    if (tracer_now(tracer) >= timing->next_tick) {
        activities_call(&tracer->activities, tick, tracer);
        timing->next_tick = tracer_now(tracer) + TICK_INTERVAL;
    }
    if (!is_behind)
        activities_call(&tracer->activities, caught_up, tracer);
    if (tracer->has_changed_needs)
        tracer_index_activities(tracer);
    return is_readable;
}

bool tracer_is_behind(const struct tracer *tracer)
{
    return tracer->poll.next_wait == 0;
}

void tracer_note_survivors(struct tracer *tracer)
{
    kernel_drain(tracer->kernel);
    map_each(entry, &tracer->tracees) {
        const struct tracee *tracee = entry->pointer;
        if (kernel_has_process(tracer->kernel, tracee->pid))
            emit_blind_spot(&tracer->emitter,
                            "%s outlived the command, and tracing ended there; `attach` can follow it",
                            tracee->name);
    }
}

void tracer_finish_leak_search(struct tracer *tracer)
{
    leak_search_finish(tracer);
}

void tracer_stop(struct tracer *tracer)
{
    bool has_stopped = tracer_has_ring(tracer) && !tracer->kernel->control->enabled;
    if (has_stopped)
        return;
    activities_call(&tracer->activities, before_stop, tracer);
    tracer->kernel->control->enabled = false;
    while (kernel_drain(tracer->kernel))
        continue;
    activities_call(&tracer->activities, stop, tracer);
    map_each(entry, &tracer->tracees)
        activities_call(&tracer->activities, detach, tracer, entry->pointer);
}

void tracer_close(struct tracer *tracer)
{
    if (!tracer)
        return;
    tracer_close_activities(tracer);
    emitter_free(&tracer->emitter);
    examiner_free(&tracer->examiner);
    kernel_close(tracer->kernel);
    probes_close(tracer->probes);
    if (tracer->modules.parser)
        modules_free(&tracer->modules);
    free(tracer);
}

bool tracer_traces(const struct tracer *tracer, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(tracer, pid);
    return tracee && tracee->is_traced;
}

bool tracer_has_probes_in(const struct tracer *tracer, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(tracer, pid);
    return tracee && tracee_has_probes(tracer, tracee);
}

size_t tracer_traced_count(const struct tracer *tracer)
{
    return tracer->traced_count;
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

void tracer_show_threads(struct tracer *tracer)
{
    task_watch_show(tracer);
    family_watch_show(tracer);
    job_watch_begin(tracer);
}

bool tracer_has_unsettled_job(struct tracer *tracer)
{
    return job_watch_needs_time(tracer);
}

bool tracer_has_suspects(const struct tracer *tracer)
{
    return hang_monitor_has_suspects(tracer) || task_watch_has_suspects(tracer);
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
