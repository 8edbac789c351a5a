#include "fleet/sentinel_session.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "detect/dispatch.h"
#include "examine/sources/source_files.h"
#include "output/export/pprof.h"
#include "output/line_lookup.h"
#include "output/text/text_finding.h"
#include "recording/recorder.h"
#include "trace/sentinel.h"

#define RING_SIZE (8 << 20)
#define STACK_DEPTH 128
/* The samples of page faults may use this part of --budget, of the host's CPU time. */
#define BUDGET_SHARE_FOR_FAULTS 0.4

static void log_blind_spot_once(const struct sentinel_session *session, const struct event *event)
{
    const char *text = catalog_text(session->catalog, event->note.text);
    if (metrics_add_blind_spot(session->publisher->metrics, text))
        log_note("blind spot: %s", text);
}

static void take_event(void *context, const struct event *event)
{
    struct sentinel_session *session = context;
    if (event->type == EVENT_BLIND_SPOT)
        log_blind_spot_once(session, event);
    vec_push(&session->events, *event);
    source_files_take(session->catalog->sources, event);
    look_up_lines_for(session->analysis, event);
    analysis_take(session->analysis, event);
}

static void on_found(void *context, struct finding *finding)
{
    struct sentinel_session *session = context;
    finding->is_suppressed = suppressions_match(&session->suppressions, session->catalog, finding);
}

/* A fault that is neither at a null pointer nor on a stack. Such a pointer has often come from a
 * freed block. */
static bool is_fault_at_wild_pointer(const struct event *crash)
{
    bool is_segmentation_fault = (crash->flags & CRASH_FAULT) && crash->crash.signal == SIGSEGV;
    bool is_wild = crash->crash.region == REGION_MAPPED || crash->crash.region == REGION_UNMAPPED;
    return is_segmentation_fault && is_wild;
}

/* Whether the allocations and frees before it could explain the crash. */
static bool needs_history(const struct finding *finding, const struct event *event)
{
    if (event->type != EVENT_CRASH)
        return false;
    return finding->kind == FINDING_ALLOCATOR_ABORT || is_fault_at_wild_pointer(event);
}

static void on_occurred(void *context, const struct finding *finding, const struct event *event)
{
    struct sentinel_session *session = context;
    bool is_death = event->type == EVENT_CRASH || event->type == EVENT_OUT_OF_MEMORY;
    /* The publisher will hold the finding until the workers have answered. */
    if (is_death)
        escalations_request_reports(session->escalations);
    bool is_escalated = needs_history(finding, event) &&
                        escalations_note_crash(session->escalations, &session->crashed_program);
    /* The hint of the first occurrence announces it. The finding belongs to this session's own analysis. */
    if (is_escalated && finding->count == 1)
        ((struct finding *)finding)->instances_to_trace = session->publisher->settings->escalation.instances;

    json_object *record = json_occurrence(session->catalog, finding);
    json_add_flag(record, "escalated", is_escalated);
    vec_push(&session->occurrences,
             (struct occurrence){.record = record, .finding = finding, .is_death = is_death});
}

/* It is called just before the events of a crash. */
static void on_dying(void *context, const struct dying_program *program)
{
    struct sentinel_session *session = context;
    program_free(&session->crashed_program);
    session->crashed_program = program_of_crash(program);
}

static bool is_unwatched(void *context, uint32_t pid)
{
    const struct sentinel_session *session = context;
    return !watch_list_has(session->watch_list, &session->publisher->settings->filter, pid);
}

/* While two sentinels overlap, both hear of a start, and it must count once. */
static void on_program_started(void *context, uint32_t pid, uint64_t identity)
{
    struct sentinel_session *session = context;
    if (session->escalations->sentinel == session->tracer)
        escalations_note_start(session->escalations, pid, identity);
}

static struct tracer *open_tracer(struct sentinel_session *session)
{
    const struct agent_settings *settings = session->publisher->settings;
    struct tracer_options options = {.plan = PLAN_SENTINEL,
                                     .cgroup = settings->cgroup,
                                     .ring_size = RING_SIZE,
                                     .depth = STACK_DEPTH,
                                     .fault_share = BUDGET_SHARE_FOR_FAULTS * settings->budget * get_nprocs(),
                                     .hang_timeout = settings->hang_timeout,
                                     .sentinel = {is_unwatched, on_dying, on_program_started, session}};
    return tracer_open(&options, session->analysis->model, (struct event_sink){take_event, session});
}

struct sentinel_session *sentinel_session_open(struct publisher *publisher, struct escalations *escalations,
                                               const struct watch_list *watch_list)
{
    struct sentinel_session *session = must_alloc(sizeof(*session));
    *session = (struct sentinel_session){.publisher = publisher,
                                         .escalations = escalations,
                                         .watch_list = watch_list,
                                         .catalog = catalog_new()};
    source_files_of_processes(session->catalog);
    session->analysis =
        analysis_new(session->catalog, (struct analysis_listener){on_found, on_occurred, session});
    const char *suppressions = publisher->settings->suppressions;
    if (!suppressions || suppressions_read(suppressions, &session->suppressions))
        session->tracer = open_tracer(session);
    if (!session->tracer) {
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
    source_files_close(session->catalog->sources);
    catalog_free(session->catalog);
    suppressions_free(&session->suppressions);
    program_free(&session->crashed_program);
    vec_free(&session->events);
    vec_free(&session->occurrences);
    free(session);
}

/* A recording of one process, out of the events of the whole host. */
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

/* Records what the model knows of the process, and its events of this poll. Returns a file in memory,
 * or -1. */
static int record_process(const struct sentinel_session *session, uint32_t pid)
{
    int file = memfd_create("recording", MFD_CLOEXEC);
    if (file < 0)
        return -1;
    char *path = must_format("/proc/self/fd/%d", file);
    struct recorder_options options = {.path = path};
    struct excerpt excerpt = {.recorder = recorder_open(&options, session->analysis->model), .pid = pid};
    if (excerpt.recorder) {
        model_restate(session->analysis->model, (struct event_sink){record_if_related, &excerpt});
        vec_each(event, &session->events)
            record_if_related(&excerpt, event);
        recorder_close(excerpt.recorder);
    }
    free(path);
    return file;
}

/* The finding as the log shows it. From malloc. */
static char *finding_as_text(const struct sentinel_session *session, const struct finding *finding)
{
    char *text = NULL;
    size_t size;
    struct text_report report = session->publisher->settings->text;
    report.out = open_memstream(&text, &size);
    if (!report.out)
        return NULL;
    text_put_finding(&report, session->catalog, finding);
    fclose(report.out);
    return text;
}

/* The publisher may hold it for longer than this session lives, so its text and recording are made now. A
 * repeat will only be counted, and needs neither. */
static void publish_occurrence(const struct sentinel_session *session, const struct occurrence *occurrence)
{
    struct publisher *publisher = session->publisher;
    struct sentinel_finding finding = {
        .record = occurrence->record, .recording = -1, .is_death = occurrence->is_death};
    if (!metrics_has_finding(publisher->metrics, occurrence->record)) {
        finding.text = finding_as_text(session, occurrence->finding);
        if (publisher->settings->spool)
            finding.recording = record_process(session, (uint32_t)json_number(occurrence->record, "pid"));
    }
    publisher_take_from_sentinel(publisher, finding);
}

bool sentinel_session_poll(struct sentinel_session *session, int other_fd, uint64_t timeout)
{
    bool is_readable = tracer_poll(session->tracer, other_fd, timeout);
    vec_each(occurrence, &session->occurrences)
        publish_occurrence(session, occurrence);
    session->occurrences.count = 0;
    session->events.count = 0;

    uint64_t lost = session->analysis->model->lost;
    session->publisher->metrics->lost += lost - session->lost_counted;
    session->lost_counted = lost;
    return is_readable;
}

/* `unsampled_stack` stands in for the stack of growth that no sample covers. */
static void add_growth_samples(struct pprof_writer *writer, const struct process_growth *process,
                               uint32_t unsampled_stack)
{
    string_vec labels = {0};
    vec_push(&labels, must_format("process=%s", process->name));
    vec_push(&labels, must_format("pid=%u", process->pid));
    vec_each(label, process->labels)
        vec_push(&labels, must_copy(*label));
    vec_each(growth, &process->stacks)
        pprof_add_sample(writer, growth->stack ? growth->stack : unsampled_stack, &growth->bytes, &labels);
    string_vec_free(&labels);
}

void sentinel_session_put_growth(struct sentinel_session *session, FILE *out)
{
    process_growth_vec processes = tracer_read_growth(session->tracer);
    /* A Python frame is the kind that has a name without an address. */
    uint32_t unsampled_frame = catalog_add_python_frame(session->catalog, "(not sampled)", "", 0);
    uint32_t unsampled_stack = catalog_add_call(session->catalog, 0, unsampled_frame);
    struct pprof_writer *writer = pprof_begin(out, session->catalog);
    pprof_add_type(writer, "growth", "bytes");
    vec_each(process, &processes) {
        add_growth_samples(writer, process, unsampled_stack);
        vec_free(&process->stacks);
    }
    pprof_end(writer, "growth", clock_read(CLOCK_REALTIME), 0);
    vec_free(&processes);
}
