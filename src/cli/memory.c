#include <errno.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/examination.h"
#include "cli/session.h"
#include "examine/core_exam.h"
#include "examine/introductions.h"
#include "examine/memory/memory_survey.h"
#include "examine/python/python_runtime.h"
#include "target/live.h"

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

static enum survey_outcome survey_process(struct examiner *examiner, uint32_t pid)
{
    struct process_status status;
    if (!process_read_status(pid, &status) || status.is_zombie || status.is_kernel_thread)
        return SURVEY_NO_PROCESS;
    struct examined_process process = {.examiner = examiner};
    struct target memory = live_target(pid, process_any_thread(pid), NULL),
                  parent = live_target(status.parent, status.parent, NULL);
    bool has_parent = live_target_open(&parent) && status.is_forked;
    enum survey_outcome outcome = SURVEY_DONE;
    if (!live_target_open(&memory)) {
        outcome = errno == EACCES || errno == EPERM ? SURVEY_NOT_PERMITTED : SURVEY_PROCESS_ENDED;
    } else {
        emit_process(examiner->emitter, pid, status.name, status.parent);
        struct image_change change =
            image_update(&process.image, examiner->modules, &memory, examiner->emitter, 0);
        if (change.has_unopened_files)
            emit_blind_spot(
                examiner->emitter,
                "some files of %s cannot be opened, so its heap may count as other mappings; run as root",
                status.name);
        python_find(&process, &memory);
        event_vec figures =
            memory_survey(&process, &memory, &(struct survey_options){.parent = has_parent ? &parent : NULL});
        outcome = figures.count ? SURVEY_DONE : SURVEY_PROCESS_ENDED;
        memory_survey_emit(examiner->emitter, pid, &figures, (struct event){.type = EVENT_SURVEY});
        vec_free(&change.unreadable);
    }
    live_target_close(&memory);
    live_target_close(&parent);
    examined_process_clear(&process);
    return outcome;
}

static bool survey_families(struct examiner *examiner, const u32_vec *pids)
{
    struct map seen = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < pids->count; i++) {
        u32_vec family = processes_in_family(pids->items[i]);
        vec_each(member, &family) {
            if (!ok || *member == (uint32_t)getpid() || map_put(&seen, *member)->value++)
                continue;
            enum survey_outcome outcome = survey_process(examiner, *member);
            bool was_named = member == family.items;
            if (outcome != SURVEY_DONE && was_named) {
                log_error("cannot look at %u: %s", *member, survey_problems[outcome]);
                ok = false;
            } else if (outcome == SURVEY_NOT_PERMITTED) {
                emit_blind_spot(examiner->emitter, "process %u is left out: %s", *member,
                                survey_problems[outcome]);
            }
        }
        vec_free(&family);
    }
    map_free(&seen);
    return ok;
}

static int survey_once(const struct options *options, const u32_vec *pids)
{
    struct examination examination;
    bool ok = examination_open(&examination, options, SESSION_OF_MEMORY);
    if (ok && examination.core)
        core_survey_memory(&examination.examiner, examination.core);
    int status = ok && survey_families(&examination.examiner, pids) ? examination_finish(&examination)
                                                                    : EXIT_TOOL_FAILED;
    examination_close(&examination);
    return status;
}

static int follow_growth(const struct options *options, const u32_vec *pids)
{
    struct session session;
    int status = EXIT_TOOL_FAILED;
    if (session_open(&session, options) && tracer_attach(session.tracer, pids, true)) {
        vec_each(pid, pids)
            tracer_attach_descendants(session.tracer, *pid);
        size_t count = tracer_traced_count(session.tracer);
        session_note_command(&session, pids->items[0]);
        log_note("tracing the page faults of %zu process%s; Ctrl+C stops", count, count == 1 ? "" : "es");
        session_start_clock(&session);
        while (session_continue(&session) && tracer_traced_count(session.tracer))
            continue;
        status = session_finish(&session) ? reporter_exit_status(&session.reporter) : EXIT_TOOL_FAILED;
    }
    session_close(&session);
    return status;
}

int command_memory(const struct options *options)
{
    u32_vec pids = {0};
    int status = EXIT_TOOL_FAILED;
    if (!options->core && !options->container && !options->operands.count)
        log_error(
            "memory needs a PID or a core file: heapwarden memory PID..., or heapwarden memory --core FILE");
    else if (options->core ? options->duration != 0 : options->sysroot != NULL)
        log_error("--duration is for a running process, and --sysroot for --core; leave one out");
    else if (options_parse_pids(options, &pids))
        status = options->duration ? follow_growth(options, &pids) : survey_once(options, &pids);
    vec_free(&pids);
    return status;
}
