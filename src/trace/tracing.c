#include "trace/tracing.h"

#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "probe/features.h"
#include "trace/code_sync.h"
#include "trace/debugger.h"
#include "trace/dispatch.h"
#include "trace/file_release.h"
#include "trace/guards.h"
#include "trace/hang_monitor.h"
#include "trace/sentinel.h"

/* Long enough to take records in batches, short enough that the busiest target cannot fill the ring. */
#define BUSY_WAIT (10 * MILLISECOND)
#define IDLE_WAIT (50 * MILLISECOND)
#define CHORES_INTERVAL (50 * MILLISECOND)
/* By now a program that we can see has tripped a probe. */
#define SYNC_TIMEOUT (100 * MILLISECOND)
#define HIGHEST_PRIORITY (-20)
#define LEAST_DESCRIPTORS 64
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
    bool avoid_return_probes = !features_have(FEATURE_RETURN_PROBES);
    /* A guard is decided on between a call's entry and its result. */
    return (struct probe_policy){avoid_return_probes,
                                 options->guard || avoid_return_probes || !features_have(FEATURE_CHEAP_TRAPS),
                                 options->guard};
}

static hw_thread_vec list_threads(const void *kernel, uint32_t pid)
{
    return kernel_list_threads(kernel, pid);
}

struct tracer *tracer_open(const struct tracer_options *options, const struct model *model,
                           struct event_sink sink)
{
    if (!features_require_basics() || !raise_limits())
        return NULL;
    struct tracer *tracer = must_alloc(sizeof(*tracer));
    *tracer = (struct tracer){.options = *options,
                              .model = model,
                              .catalog = model->catalog,
                              .emitter = {.catalog = model->catalog, .sink = sink},
                              .origin = clock_now()};
    struct kernel_options kernel = {options->only_snapshots, options->is_sentinel, options->cgroup,
                                    options->guard,          options->depth,       options->ring_size};
    bool has_probes = !options->only_snapshots && !options->is_sentinel;
    modules_init(
        &tracer->modules, tracer->catalog,
        parser_open(PARSE_IN_HELPER, has_probes ? choose_policy(options) : (struct probe_policy){0}));
    tracer->examiner = (struct examiner){
        .catalog = tracer->catalog, .modules = &tracer->modules, .emitter = &tracer->emitter};
    if (has_probes)
        memory_keeper_start(&tracer->keeper);
    bool is_ready = !has_probes || (tracer->probes = probes_open());
    /* Threads wait for us and for the parser, so we must not wait for them. */
    if (has_probes)
        setpriority(PRIO_PROCESS, 0, HIGHEST_PRIORITY);
    parser_start(tracer->modules.parser);
    if (!is_ready ||
        !(tracer->kernel = kernel_open(
              &kernel, options->is_sentinel ? sentinel_handle_record : tracer_handle_record, tracer))) {
        tracer_close(tracer);
        return NULL;
    }
    tracer->lister = (struct thread_lister){list_threads, tracer->kernel};
    return tracer;
}

void tracer_begin(struct tracer *tracer, uint16_t session_flags)
{
    char host[256] = "";
    gethostname(host, sizeof(host) - 1);
    emit(&tracer->emitter,
         (struct event){.type = EVENT_SESSION,
                        .flags = session_flags | (tracer->probes ? 0 : SESSION_WITHOUT_PROBES),
                        .session.host = catalog_add_text(tracer->catalog, host),
                        .session.started_at = clock_read(CLOCK_REALTIME) - (clock_now() - tracer->origin),
                        .session.hang_timeout = tracer->options.hang_timeout});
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
    if (tracee->keep_memory_at && tracer->emitter.time > tracee->keep_memory_at) {
        tracee->keep_memory_at = 0;
        tracee_keep_memory(tracer, tracee, tracee->pid);
    }
    bool is_overdue =
        !tracee->examined.image.is_listed && tracer->emitter.time - tracee->started > SYNC_TIMEOUT;
    if (!tracee->is_traced || tracee->is_launcher || !(is_overdue || tracee->is_stale))
        return;
    tracee->is_stale = false;
    struct code_change sync = tracee_sync(tracer, tracee, tracee->pid, 0);
    if (sync.has_added || sync.has_removed)
        kernel_renew_epoch(tracer->kernel, tracee->pid);
    if (sync.has_new_probes)
        emit_blind_spot(&tracer->emitter, "%s ran for a moment without probes", tracee->name);
    tracee_verify_probes(tracer, tracee, tracee->pid);
}

static void do_chores(struct tracer *tracer)
{
    report_counters(tracer);
    tracer_release_files(tracer);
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
    tracer->idle_wait = is_behind ? 0 : handled ? BUSY_WAIT : MIN(IDLE_WAIT, hang_monitor_interval(tracer));
    /* What we see now must not get ahead of what is still in the ring. */
    if (!is_behind)
        tracer_advance(tracer, clock_now());
    if (tracer->emitter.time >= tracer->next_chores) {
        do_chores(tracer);
        tracer->next_chores = tracer->emitter.time + CHORES_INTERVAL;
    }
    if (tracer->emitter.time >= tracer->next_watch && !is_behind) {
        hang_monitor_check_all(tracer);
        tracer->next_watch = tracer->emitter.time + hang_monitor_interval(tracer);
    }
    return is_readable;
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
    if (!tracer->probes)
        report_counters(tracer);
    if (!tracer->probes || !tracer->kernel->control->enabled)
        return;
    tracer->kernel->control->enabled = false;
    while (kernel_drain(tracer->kernel))
        continue;
    memory_keeper_stop(&tracer->keeper);
    guard_note_outcome(tracer);
    debugger_leave_probes(tracer);
    probes_finish(tracer->probes);
    tracer_advance(tracer, clock_now());
    report_counters(tracer);
    map_each(entry, &tracer->tracees) {
        watchpoints_remove_all(&((struct tracee *)entry->pointer)->watchpoints);
        tracee_check_coverage(tracer, entry->pointer);
        emit(&tracer->emitter,
             (struct event){.type = EVENT_DETACH, .pid = (uint32_t)entry->key, .tid = (uint32_t)entry->key});
    }
}

void tracer_close(struct tracer *tracer)
{
    if (!tracer)
        return;
    memory_keeper_stop(&tracer->keeper);
    map_each(entry, &tracer->tracees) {
        memory_release(&tracer->keeper, &((struct tracee *)entry->pointer)->kept, false);
        tracee_free(entry->pointer);
    }
    map_free(&tracer->guard.stacks);
    map_free(&tracer->tracees);
    emitter_free(&tracer->emitter);
    vec_free(&tracer->examiner.last_path);
    if (tracer->probes && tracer->kernel && tracer->kernel->control->enabled) {
        tracer->kernel->control->enabled = false;
        debugger_leave_probes(tracer);
    }
    kernel_close(tracer->kernel);
    probes_close(tracer->probes);
    modules_free(&tracer->modules);
    free(tracer);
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
