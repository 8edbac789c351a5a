#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "capture/debugger.h"
#include "capture/features.h"
#include "capture/guard.h"
#include "capture/interpreter.h"
#include "capture/sentinel.h"
#include "capture/watcher.h"

/* Long enough to take records in batches, short enough that the busiest target cannot fill the ring. */
#define BUSY_WAIT (10 * MILLISECOND)
#define IDLE_WAIT (50 * MILLISECOND)
#define CHORES_INTERVAL (50 * MILLISECOND)
/* By now a program that we can see has tripped a probe. */
#define SYNC_PATIENCE (100 * MILLISECOND)
#define HIGHEST_PRIORITY (-20)
#define LEAST_DESCRIPTORS 64
/* As many hang timeouts as the most patient detector waits, and one more. */
#define TIMEOUTS_AS_SUSPECT 4

void capture_emit_in_place(struct capture *capture, struct event *event)
{
    event->time = capture->time;
    capture->sink.take(capture->sink.context, event);
}

void capture_emit(struct capture *capture, struct event event)
{
    capture_emit_in_place(capture, &event);
}

void capture_advance(struct capture *capture, uint64_t clock)
{
    if (clock >= capture->origin + capture->time + TICK)
        capture->time = (clock - capture->origin) / TICK * TICK;
}

void capture_blind_spot(struct capture *capture, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *message = must_vformat(format, arguments);
    va_end(arguments);
    uint32_t text = catalog_add_text(capture->catalog, message);
    free(message);
    if (!map_put(&capture->blind_spots, text)->value++)
        capture_emit(capture, (struct event){.type = EVENT_BLIND_SPOT, .text = text});
}

void capture_distrust(struct capture *capture, const struct tracee *tracee)
{
    capture_emit(capture, (struct event){.type = EVENT_LOSS, .pid = tracee->pid, .tid = tracee->pid});
}

void capture_answer(struct capture *capture, const struct hw_record *record, uint32_t layout)
{
    struct tracee *tracee = record->ticket ? tracee_find(capture, record->pid) : NULL;
    if (tracee && !capture->options.no_python &&
        (tracee->python_for_bpf == HW_PYTHON_PENDING || record->type == HW_LOADER || record->type == HW_SYNC))
        tracee->python_for_bpf = interpreter_setting(capture, tracee);
    kernel_answer(capture->kernel, record, layout, tracee ? tracee->python_for_bpf : 0);
}

void capture_check_rewrites(struct capture *capture)
{
    if (!probes_drop_rewritten(capture->probes, capture->kernel, &capture->modules))
        return;
    map_each(entry, &capture->tracees)
        kernel_renew_layout(capture->kernel, (uint32_t)entry->key);
    capture_blind_spot(
        capture, "a probed file was rewritten in place, and tracing paused while its probes were removed");
}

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

static struct probe_policy choose_policy(const struct capture_options *options)
{
    bool avoid_return_probes = !features_have(FEATURE_RETURN_PROBES);
    /* A guard is decided on between a call's entry and its result. */
    return (struct probe_policy){avoid_return_probes,
                                 options->guard || avoid_return_probes || !features_have(FEATURE_CHEAP_TRAPS),
                                 options->guard};
}

struct capture *capture_open(const struct capture_options *options, const struct model *model,
                             struct event_sink sink)
{
    if (!features_require_basics() || !raise_limits())
        return NULL;
    struct capture *capture = must_alloc(sizeof(*capture));
    *capture = (struct capture){
        .options = *options, .model = model, .catalog = model->catalog, .sink = sink, .origin = clock_now()};
    modules_init(&capture->modules, capture->catalog);
    struct kernel_options kernel = {options->only_looks, options->is_sentinel, options->cgroup,
                                    options->guard,      options->depth,       options->ring_size};
    bool has_probes = !options->only_looks && !options->is_sentinel;
    if (has_probes)
        capture->modules.policy = choose_policy(options);
    if ((has_probes && !(capture->probes = probes_open())) ||
        !(capture->kernel = kernel_open(
              &kernel, options->is_sentinel ? sentinel_handle_record : capture_handle_record, capture))) {
        capture_close(capture);
        return NULL;
    }
    /* Threads wait for us, so we must not wait for them. */
    if (has_probes)
        setpriority(PRIO_PROCESS, 0, HIGHEST_PRIORITY);
    return capture;
}

void capture_begin(struct capture *capture, uint16_t session_flags)
{
    char host[256] = "";
    gethostname(host, sizeof(host) - 1);
    capture_emit(capture,
                 (struct event){.type = EVENT_SESSION,
                                .flags = session_flags | (capture->probes ? 0 : SESSION_WITHOUT_PROBES),
                                .text = catalog_add_text(capture->catalog, host),
                                .address = clock_read(CLOCK_REALTIME) - (clock_now() - capture->origin),
                                .size = capture->options.hang_timeout});
}

static void report_counters(struct capture *capture)
{
    const struct hw_control *control = capture->kernel->control;
    uint64_t lost = control->lost;
    if (lost > capture->lost_reported) {
        capture_emit(capture, (struct event){.type = EVENT_LOSS, .size = lost - capture->lost_reported});
        capture_blind_spot(capture,
                           "events were lost, so some history is missing; a larger --buffer may help");
    }
    capture->lost_reported = lost;
    if (control->holds_missed)
        capture_blind_spot(
            capture, "the tracer did not answer in time, so new code may have run before it was probed");
    if (descriptor_shortages())
        capture_blind_spot(capture,
                           "the tracer ran out of file descriptors, so it has missed some code, threads or "
                           "names; raise `ulimit -n` from %" PRIu64,
                           descriptor_limit());
    if (control->failures + capture->kernel->failures)
        capture_blind_spot(capture, "the kernel has refused some reads or updates, so a crash or a guarded "
                                    "block may have been missed");
    if (control->untracked)
        capture_blind_spot(capture, "some children are not traced: the limit is %d processes at a time",
                           HW_MAX_PROCESSES);
}

/* For what no hold announced: a program that came by an exec that we do not probe, or a lost record. */
static void catch_up(struct capture *capture, struct tracee *tracee)
{
    bool is_overdue = !tracee->is_synced && capture->time - tracee->started > SYNC_PATIENCE;
    if (!tracee->is_traced || tracee->is_launcher || !(is_overdue || tracee->is_stale))
        return;
    tracee->is_stale = false;
    struct sync_result sync = tracee_sync(capture, tracee, tracee->pid, 0);
    if (sync.has_added || sync.has_removed)
        kernel_renew_layout(capture->kernel, tracee->pid);
    if (sync.has_new_probes)
        capture_blind_spot(capture, "%s ran for a moment without probes", tracee->name);
    tracee_verify_probes(capture, tracee, tracee->pid);
}

static void do_chores(struct capture *capture)
{
    report_counters(capture);
    capture_release_files(capture);
    if (!capture->probes)
        return;
    probes_give_way(capture->probes);
    capture_check_rewrites(capture);
    map_each(entry, &capture->tracees)
        catch_up(capture, entry->pointer);
}

bool capture_poll(struct capture *capture, int other_fd, uint64_t timeout)
{
    bool is_readable = kernel_wait(capture->kernel, other_fd, MIN(timeout, capture->idle_wait));
    size_t handled = kernel_drain(capture->kernel);
    bool is_behind = !capture->kernel->records_left && handled;
    capture->idle_wait = is_behind ? 0 : handled ? BUSY_WAIT : MIN(IDLE_WAIT, watcher_interval(capture));
    /* What we see now must not get ahead of what is still in the ring. */
    if (!is_behind)
        capture_advance(capture, clock_now());
    if (capture->time >= capture->next_chores) {
        do_chores(capture);
        capture->next_chores = capture->time + CHORES_INTERVAL;
    }
    if (capture->time >= capture->next_watch && !is_behind) {
        watcher_check_all(capture);
        capture->next_watch = capture->time + watcher_interval(capture);
    }
    return is_readable;
}

void capture_note_survivors(struct capture *capture)
{
    kernel_drain(capture->kernel);
    map_each(entry, &capture->tracees)
        if (kernel_has_process(capture->kernel, (uint32_t)entry->key))
            capture_blind_spot(capture,
                               "%s outlived the command, and tracing ended there; `attach` can follow it",
                               ((struct tracee *)entry->pointer)->name);
}

void capture_stop(struct capture *capture)
{
    if (!capture->probes)
        report_counters(capture);
    if (!capture->probes || !capture->kernel->control->enabled)
        return;
    capture->kernel->control->enabled = false;
    while (kernel_drain(capture->kernel))
        continue;
    debugger_leave_probes(capture);
    probes_finish(capture->probes);
    capture_advance(capture, clock_now());
    report_counters(capture);
    map_each(entry, &capture->tracees) {
        guard_disarm_all(entry->pointer);
        tracee_check_coverage(capture, entry->pointer);
        capture_emit(
            capture,
            (struct event){.type = EVENT_DETACH, .pid = (uint32_t)entry->key, .tid = (uint32_t)entry->key});
    }
}

void capture_close(struct capture *capture)
{
    if (!capture)
        return;
    map_each(entry, &capture->tracees)
        tracee_free(entry->pointer);
    map_free(&capture->tracees);
    map_free(&capture->blind_spots);
    vec_free(&capture->last_path);
    if (capture->probes && capture->kernel && capture->kernel->control->enabled) {
        capture->kernel->control->enabled = false;
        debugger_leave_probes(capture);
    }
    kernel_close(capture->kernel);
    probes_close(capture->probes);
    modules_free(&capture->modules);
    free(capture);
}

size_t capture_traced_count(const struct capture *capture)
{
    return capture->traced_count;
}

static bool has_reported_hang(const struct capture *capture, uint32_t pid)
{
    const struct process *process = model_find_process(capture->model, pid);
    if (process)
        map_each(entry, &process->threads)
            if (((const struct thread *)entry->pointer)->is_hang_reported)
                return true;
    return false;
}

bool capture_has_suspects(const struct capture *capture)
{
    map_each(entry, &capture->tracees) {
        const struct tracee *tracee = entry->pointer;
        bool is_recent = capture->time - tracee->suspect_since <
                         TIMEOUTS_AS_SUSPECT * capture->options.hang_timeout + SECOND;
        if (tracee->is_suspect && is_recent && !has_reported_hang(capture, tracee->pid))
            return true;
    }
    return false;
}

const struct module_file *capture_module_file(const struct capture *capture, uint32_t module)
{
    return map_get_pointer(&capture->modules.by_id, module);
}
