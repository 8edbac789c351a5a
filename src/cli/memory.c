/* `heapwarden memory`: says where the memory of processes or of a core file is, by a *survey* of their
 * mappings and heaps, and what holds it. With --duration it samples page faults too, to say which lines make
 * it grow, and traces allocations briefly where a heap grows. */
#include <errno.h>
#include <unistd.h>

#include "base/caller.h"
#include "base/log.h"
#include "cli/examination.h"
#include "cli/session.h"
#include "cli/target_options.h"
#include "examine/core_exam.h"
#include "examine/device_use.h"
#include "examine/holders/holder_search.h"
#include "examine/introductions.h"
#include "examine/memory/memory_survey.h"
#include "examine/memory/peak.h"
#include "examine/memory/resource_census.h"
#include "examine/python/python_runtime.h"
#include "fleet/opt_out.h"
#include "target/live.h"
#include "target/proc_threads.h"
#include "trace/memory/allocation_window.h"

/* Workers that share nearly all of their memory would each repeat their parent's holders. So those of a
 * descendant are sought only if it has so many bytes to itself. */
#define LEAST_DESCENDANT (16 << 20)

/* Which processes have their holders sought. */
enum holder_scope {
    HOLDERS_OF_NONE,
    HOLDERS_IF_LARGE,
    HOLDERS_ALWAYS,
};

enum survey_outcome {
    SURVEY_DONE,
    SURVEY_NO_PROCESS,
    SURVEY_NOT_PERMITTED,
    SURVEY_PROCESS_ENDED,
};

static const char *const survey_problems[] = {
    [SURVEY_NO_PROCESS] = "there is no such process; check the PID with ps",
    [SURVEY_NOT_PERMITTED] = "its memory cannot be read; run as root",
    [SURVEY_PROCESS_ENDED] = "it has ended",
};

static hw_thread_vec list_threads(const void *context, uint32_t pid)
{
    (void)context;
    return proc_list_threads(pid);
}

static void find_holders(struct examined_process *process, struct target *memory, const event_vec *figures,
                         enum holder_scope scope)
{
    static const struct thread_lister lister = {.list = list_threads};
    /* A part's `count` is its private bytes. */
    bool is_large = figures_count(figures, FIGURE_PART) >= LEAST_DESCENDANT;
    if (!figures->count || scope == HOLDERS_OF_NONE || (scope == HOLDERS_IF_LARGE && !is_large))
        return;
    struct target with_threads = live_target(memory->pid, memory->tid, &lister);
    if (live_target_open(&with_threads))
        holders_examine(process, &with_threads, figures);
    live_target_close(&with_threads);
}

/* `parent` is NULL unless the process may still share pages with it. Returns false if the process
 * has ended. */
static bool survey_open_process(struct examiner *examiner, uint32_t pid, const struct process_status *status,
                                struct target *memory, struct target *parent, enum holder_scope scope)
{
    struct examined_process process = {.examiner = examiner};
    emit_process(examiner->emitter, pid, status->name, status->parent);
    struct image_change change =
        image_update(&process.image, examiner->modules, memory, examiner->emitter, 0);
    if (change.has_unopened_files)
        emit_blind_spot(
            examiner->emitter,
            "some files of %s cannot be opened, so its heap may count as other mappings; run as root",
            status->name);
    python_find(&process, memory);
    event_vec figures = memory_survey(&process, memory, &(struct survey_options){.parent = parent});
    bool has_figures = figures.count > 0;
    find_holders(&process, memory, &figures, scope);
    peak_add_figure(&figures, pid);
    memory_survey_emit(examiner->emitter, pid, &figures, (struct event){.type = EVENT_SURVEY});
    vec_free(&change.unreadable);
    examined_process_clear(&process);
    return has_figures;
}

static enum survey_outcome survey_process(struct examiner *examiner, uint32_t pid, enum holder_scope scope)
{
    struct process_status status;
    if (!process_read_status(pid, &status) || status.is_zombie || status.is_kernel_thread)
        return SURVEY_NO_PROCESS;
    struct target memory = live_target(pid, process_any_thread(pid), NULL);
    struct target parent = live_target(status.parent, status.parent, NULL);
    bool shares_with_parent = status.is_forked && live_target_open(&parent);

    enum survey_outcome outcome = SURVEY_DONE;
    if (!live_target_open(&memory)) {
        bool is_refused = errno == EACCES || errno == EPERM;
        outcome = is_refused ? SURVEY_NOT_PERMITTED : SURVEY_PROCESS_ENDED;
    } else if (!survey_open_process(examiner, pid, &status, &memory, shares_with_parent ? &parent : NULL,
                                    scope)) {
        outcome = SURVEY_PROCESS_ENDED;
    }
    live_target_close(&memory);
    live_target_close(&parent);
    return outcome;
}

/* Surveys a process and its descendants, except those in `surveyed`, to which it adds them. `done` gets those
 * with a result. Only a failure with the named process itself is an error, which is logged. */
static bool survey_family(struct examiner *examiner, uint32_t named, struct map *surveyed, u32_vec *done,
                          bool seeks_holders)
{
    u32_vec family = processes_in_family(named);
    bool has_failed = false;
    for (size_t i = 0; !has_failed && i < family.count; i++) {
        uint32_t pid = family.items[i];
        if (pid == (uint32_t)getpid() || map_get(surveyed, pid))
            continue;
        map_put(surveyed, pid)->value = true;
        enum holder_scope scope = pid == named ? HOLDERS_ALWAYS : HOLDERS_IF_LARGE;
        enum survey_outcome outcome = survey_process(examiner, pid, seeks_holders ? scope : HOLDERS_OF_NONE);
        if (outcome == SURVEY_DONE)
            vec_push(done, pid);
        has_failed = outcome != SURVEY_DONE && pid == named;
        if (outcome == SURVEY_NOT_PERMITTED)
            caller_note_refusal();
        if (has_failed)
            log_error("cannot look at %u: %s", pid, survey_problems[outcome]);
        else if (outcome == SURVEY_NOT_PERMITTED)
            emit_blind_spot(examiner->emitter, "process %u is left out: %s", pid, survey_problems[outcome]);
    }
    vec_free(&family);
    return !has_failed;
}

/* The processes were surveyed in this order, so a file that several have counts for the eldest. */
static void take_inventories(struct examiner *examiner, const u32_vec *pids)
{
    struct resource_census census = {.emitter = examiner->emitter};
    vec_each(pid, pids) {
        struct target memory = live_target(*pid, process_any_thread(*pid), NULL);
        if (live_target_open(&memory))
            resource_census_take(&census, &memory, NULL);
        live_target_close(&memory);
    }
    resource_census_free(&census);
}

static bool survey_families(struct examiner *examiner, const u32_vec *pids, bool seeks_holders)
{
    struct map surveyed = {0};
    u32_vec done = {0};
    bool are_done = true;
    for (size_t i = 0; are_done && i < pids->count; i++)
        are_done = survey_family(examiner, pids->items[i], &surveyed, &done, seeks_holders);
    take_inventories(examiner, &done);
    vec_free(&done);
    map_free(&surveyed);
    return are_done;
}

/* With --core there are no PIDs. Returns the exit status. */
static int survey_once(const struct options *options, const u32_vec *pids)
{
    struct examination examination;
    int status = EXIT_TOOL_FAILED;
    if (examination_open(&examination, options, SESSION_OF_MEMORY)) {
        if (examination.core)
            core_survey_memory(&examination.examiner, examination.core, !options->quick);
        if (survey_families(&examination.examiner, pids, !options->quick))
            status = examination_finish(&examination);
    }
    examination_close(&examination);
    return status;
}

static void watch(struct session *session, const struct options *options)
{
    struct allocation_windows *windows = NULL;
    if (!options->no_probes)
        windows = allocation_windows_new(session->tracer, options->duration, process_opts_out);
    while (session_continue(session) && tracer_traced_count(session->tracer) > 0)
        session->skips_wait = windows && allocation_windows_step(windows);
    allocation_windows_free(windows);
}

/* The probes for devices go into all of the processes or into none. */
static bool should_follow_devices(const struct options *options, const u32_vec *pids)
{
    bool has_user = false, is_forbidden = options->no_probes;
    vec_each(named, pids) {
        u32_vec family = processes_in_family(*named);
        vec_each(pid, &family) {
            has_user |= process_may_use_device(*pid);
            is_forbidden |= process_opts_out(*pid);
        }
        vec_free(&family);
    }
    return has_user && !is_forbidden;
}

/* Returns the exit status. */
static int follow_growth(const struct options *given, const u32_vec *pids)
{
    struct options completed = *given;
    const struct options *options = &completed;
    completed.follows_devices = should_follow_devices(given, pids);
    struct session session;
    int status = EXIT_TOOL_FAILED;
    if (session_open(&session, options) && tracer_attach(session.tracer, pids, /*must_succeed=*/true)) {
        vec_each(pid, pids)
            tracer_attach_descendants(session.tracer, *pid);
        size_t count = tracer_traced_count(session.tracer);
        session_note_command(&session, pids->items[0]);
        log_note("tracing the page faults of %zu process%s; Ctrl+C stops", count, count == 1 ? "" : "es");
        session_start_clock(&session);
        watch(&session, options);
        status = session_finish_with_status(&session);
    }
    session_close(&session);
    return status;
}

/* Logs what is wrong. */
static bool check_options(const struct options *options)
{
    if (!options->core && !options->container && !options->operands.count) {
        log_error(
            "memory needs a PID or a core file: heapwarden memory PID..., or heapwarden memory --core FILE");
        return false;
    }
    bool has_duration_for_core = options->core && options->duration;
    bool has_sysroot_without_core = !options->core && options->sysroot;
    if (has_duration_for_core || has_sysroot_without_core) {
        log_error("--duration is for a running process, and --sysroot for --core; leave one out");
        return false;
    }
    return true;
}

int command_memory(const struct options *options)
{
    u32_vec pids = {0};
    int status = EXIT_TOOL_FAILED;
    if (check_options(options) && options_find_pids(options, &pids))
        status = options->duration ? follow_growth(options, &pids) : survey_once(options, &pids);
    vec_free(&pids);
    return status;
}
