#include "fleet/sentinel_session.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "detect/dispatch.h"
#include "output/line_lookup.h"
#include "output/pprof.h"
#include "output/text_finding.h"
#include "recording/recorder.h"
#include "trace/standing_growth.h"

#define RING_SIZE (8 << 20)
#define STACK_DEPTH 128
#define BUDGET_SHARE_FOR_FAULTS 0.4

static void take_event(void *context, const struct event *event)
{
    struct sentinel_session *session = context;
    const char *text =
        event->type == EVENT_BLIND_SPOT ? catalog_text(session->catalog, event->note.text) : NULL;
    if (text && metrics_add_blind_spot(session->publisher->metrics, text))
        log_note("blind spot: %s", text);
    vec_push(&session->recent, *event);
    look_up_lines_for(session->analysis, event);
    analysis_take(session->analysis, event);
}

static void on_found(void *context, struct finding *finding)
{
    struct sentinel_session *session = context;
    finding->is_suppressed = suppressions_match(&session->suppressions, session->catalog, finding);
}

/* A wild pointer has often come from a freed block. */
static bool needs_history(const struct finding *finding, const struct event *event)
{
    bool is_wild = event->flags & CRASH_FAULT && event->crash.signal == SIGSEGV &&
                   (event->crash.region == REGION_MAPPED || event->crash.region == REGION_UNMAPPED);
    return event->type == EVENT_CRASH && (finding->kind == FINDING_ALLOCATOR_ABORT || is_wild);
}

static void on_occurred(void *context, const struct finding *finding, const struct event *event)
{
    struct sentinel_session *session = context;
    struct occurrence occurrence = {.finding = (struct finding *)finding,
                                    .is_death =
                                        event->type == EVENT_CRASH || event->type == EVENT_OUT_OF_MEMORY};
    if (occurrence.is_death)
        escalations_request_reports(session->escalations);
    bool is_escalated =
        needs_history(finding, event) && escalations_note_crash(session->escalations, &session->dying);
    if (is_escalated && finding->count == 1)
        occurrence.finding->instances_to_trace = session->publisher->settings->escalation.instances;
    occurrence.record = json_occurrence(session->catalog, finding);
    json_add_flag(occurrence.record, "escalated", is_escalated);
    vec_push(&session->occurrences, occurrence);
}

static void on_dying(void *context, const struct dying_program *program)
{
    struct sentinel_session *session = context;
    program_free(&session->dying);
    session->dying = program_of_crash(program);
}

static bool is_left_alone(void *context, uint32_t pid)
{
    const struct sentinel_session *session = context;
    return !census_watches(session->census, &session->publisher->settings->filter, pid);
}

static void on_program_started(void *context, uint32_t pid, uint64_t identity)
{
    struct sentinel_session *session = context;
    if (session->escalations->sentinel == session->tracer)
        escalations_note_start(session->escalations, pid, identity);
}

struct sentinel_session *sentinel_session_open(struct publisher *publisher, struct escalations *escalations,
                                               const struct census *census)
{
    const struct agent_settings *settings = publisher->settings;
    struct sentinel_session *session = must_alloc(sizeof(*session));
    struct tracer_options options = {.mode = KERNEL_SENTINEL,
                                     .cgroup = settings->cgroup,
                                     .ring_size = RING_SIZE,
                                     .depth = STACK_DEPTH,
                                     .fault_share = BUDGET_SHARE_FOR_FAULTS * settings->budget * get_nprocs(),
                                     .hang_timeout = settings->hang_timeout,
                                     .sentinel = {is_left_alone, on_dying, on_program_started, session}};
    *session = (struct sentinel_session){publisher, escalations, census, .catalog = catalog_new(),
                                         .opened_at = clock_now()};
    session->analysis =
        analysis_new(session->catalog, (struct analysis_listener){on_found, on_occurred, session});
    if ((settings->suppressions && !suppressions_read(settings->suppressions, &session->suppressions)) ||
        !(session->tracer =
              tracer_open(&options, session->analysis->model, (struct event_sink){take_event, session}))) {
        sentinel_session_close(session);
        return NULL;
    }
    tracer_begin(session->tracer, 0);
    return session;
}

void sentinel_session_close(struct sentinel_session *session)
{
    if (!session)
        return;
    tracer_close(session->tracer);
    analysis_free(session->analysis);
    catalog_free(session->catalog);
    suppressions_free(&session->suppressions);
    program_free(&session->dying);
    vec_free(&session->recent);
    vec_free(&session->occurrences);
    free(session);
}

struct excerpt {
    struct recorder *recorder;
    uint32_t pid;
};

static void record_if_related(void *context, const struct event *event)
{
    const struct excerpt *excerpt = context;
    if (event->pid == excerpt->pid || event->type == EVENT_SESSION)
        recorder_take(excerpt->recorder, event);
}

/* A file in memory, or -1. */
static int record_recent(const struct sentinel_session *session, uint32_t pid)
{
    int file = memfd_create("recording", MFD_CLOEXEC);
    char *path = must_format("/proc/self/fd/%d", file);
    struct excerpt excerpt = {
        file < 0 ? NULL : recorder_open(&(struct recorder_options){.path = path}, session->analysis->model),
        pid};
    if (excerpt.recorder) {
        model_restate(session->analysis->model, (struct event_sink){record_if_related, &excerpt});
        vec_each(event, &session->recent)
            record_if_related(&excerpt, event);
        recorder_close(excerpt.recorder);
    }
    free(path);
    return file;
}

static char *describe(const struct sentinel_session *session, const struct finding *finding)
{
    char *text = NULL;
    size_t size;
    struct text_report report = session->publisher->settings->text;
    if ((report.out = open_memstream(&text, &size))) {
        text_put_finding(&report, session->catalog, finding);
        fclose(report.out);
    }
    return text;
}

bool sentinel_session_poll(struct sentinel_session *session, int other_fd, uint64_t timeout)
{
    struct publisher *publisher = session->publisher;
    bool is_readable = tracer_poll(session->tracer, other_fd, timeout);
    vec_each(occurrence, &session->occurrences) {
        bool is_new = !metrics_knows(publisher->metrics, occurrence->record);
        uint32_t pid = (uint32_t)json_number(occurrence->record, "pid");
        publisher_take_from_sentinel(
            publisher, (struct sentinel_finding){
                           occurrence->record, is_new ? describe(session, occurrence->finding) : NULL,
                           is_new && publisher->settings->spool ? record_recent(session, pid) : -1,
                           .is_death = occurrence->is_death});
    }
    session->occurrences.count = session->recent.count = 0;
    publisher->metrics->lost += session->analysis->model->lost - session->lost_counted;
    session->lost_counted = session->analysis->model->lost;
    return is_readable;
}

void sentinel_session_put_growth(struct sentinel_session *session, FILE *out)
{
    process_growth_vec processes = tracer_read_growth(session->tracer);
    uint32_t unsampled = catalog_add_call(session->catalog, 0,
                                          catalog_add_python_frame(session->catalog, "(not sampled)", "", 0));
    struct pprof_writer *writer = pprof_begin(out, session->catalog);
    pprof_add_type(writer, "growth", "bytes");
    vec_each(process, &processes) {
        string_vec labels = {0};
        vec_push(&labels, must_format("process=%s", process->name));
        vec_push(&labels, must_format("pid=%u", process->pid));
        vec_each(label, process->labels)
            vec_push(&labels, must_copy(*label));
        vec_each(growth, &process->stacks)
            pprof_add_sample(writer, growth->stack ? growth->stack : unsampled, &growth->bytes, &labels);
        string_vec_free(&labels);
        vec_free(&process->stacks);
    }
    pprof_end(writer, "growth", clock_read(CLOCK_REALTIME), 0);
    vec_free(&processes);
}
