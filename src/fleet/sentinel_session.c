/* The sentinel's findings. */
#include <sys/mman.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "detect/dispatch.h"
#include "fleet/agent.h"
#include "recording/recorder.h"
#include "trace/sentinel.h"

static void take_event(void *context, const struct event *event)
{
    struct agent *agent = context;
    struct sentinel_session *sentinel_session = &agent->sentinel_session;
    const char *text =
        event->type == EVENT_BLIND_SPOT ? catalog_text(sentinel_session->catalog, event->note.text) : NULL;
    if (text && metrics_add_blind_spot(&agent->metrics, text))
        log_note("blind spot: %s", text);
    vec_push(&sentinel_session->recent, *event);
    analysis_take(sentinel_session->analysis, event);
}

static void on_found(void *context, struct finding *finding)
{
    struct agent *agent = context;
    finding->is_suppressed =
        suppressions_match(&agent->suppressions, agent->sentinel_session.catalog, finding);
}

static void on_occurred(void *context, const struct finding *finding, const struct event *event)
{
    struct agent *agent = context;
    struct sentinel_session *sentinel_session = &agent->sentinel_session;
    bool is_escalated =
        event->type == EVENT_CRASH && finding->kind == FINDING_ALLOCATOR_ABORT &&
        full_tracing_escalate(agent, sentinel_session->dying_inode, sentinel_session->dying_path);
    vec_push(&sentinel_session->occurrences,
             (struct occurrence){(struct finding *)finding, is_escalated, finding->count > 1});
}

static void on_dying(void *context, uint64_t inode, const char *path)
{
    struct sentinel_session *sentinel_session = &((struct agent *)context)->sentinel_session;
    sentinel_session->dying_inode = inode;
    sentinel_session->dying_path = path;
}

/* A process that is traced in full is its worker's to report. A dead one can no longer be asked whether
 * the filters accept it, so with filters it must have been sighted. */
static bool is_left_alone(void *context, uint32_t pid)
{
    const struct agent *agent = context;
    return full_tracing_covers(agent, pid) ||
           (!map_get(&agent->budget.accounts, pid) && !filter_accepts(&agent->settings.filter, pid));
}

bool sentinel_session_open(struct agent *agent)
{
    struct sentinel_session *sentinel_session = &agent->sentinel_session;
    struct tracer_options options = {
        .is_sentinel = true,
        .cgroup = agent->settings.cgroup,
        .ring_size = 8 << 20,
        .hang_timeout = agent->settings.hang_timeout,
        .sentinel = {is_left_alone, on_dying, full_tracing_program_started, agent}};
    *sentinel_session = (struct sentinel_session){.catalog = catalog_new(), .opened_at = clock_now()};
    sentinel_session->analysis =
        analysis_new(sentinel_session->catalog, (struct analysis_listener){on_found, on_occurred, agent});
    sentinel_session->tracer =
        tracer_open(&options, sentinel_session->analysis->model, (struct event_sink){take_event, agent});
    if (sentinel_session->tracer)
        tracer_begin(sentinel_session->tracer, 0);
    agent->next_scan = 0;
    return sentinel_session->tracer;
}

void sentinel_session_close(struct sentinel_session *sentinel_session)
{
    tracer_close(sentinel_session->tracer);
    analysis_free(sentinel_session->analysis);
    catalog_free(sentinel_session->catalog);
    vec_free(&sentinel_session->recent);
    vec_free(&sentinel_session->occurrences);
    *sentinel_session = (struct sentinel_session){0};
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
static int record_recent(const struct sentinel_session *sentinel_session, uint32_t pid)
{
    int file = memfd_create("recording", MFD_CLOEXEC);
    char *path = must_format("/proc/self/fd/%d", file);
    struct excerpt excerpt = {
        file < 0 ? NULL
                 : recorder_open(&(struct recorder_options){.path = path}, sentinel_session->analysis->model),
        pid};
    if (excerpt.recorder) {
        model_restate(sentinel_session->analysis->model, (struct event_sink){record_if_related, &excerpt});
        vec_each(event, &sentinel_session->recent)
            record_if_related(&excerpt, event);
        recorder_close(excerpt.recorder);
    }
    free(path);
    return file;
}

void sentinel_session_publish(struct agent *agent)
{
    struct sentinel_session *sentinel_session = &agent->sentinel_session;
    vec_each(occurrence, &sentinel_session->occurrences) {
        struct finding *finding = occurrence->finding;
        bool is_first = !occurrence->is_repeat;
        if (is_first && occurrence->is_escalated)
            text_append(&finding->hint,
                        " The next %u instances of this program will be traced in full, so that another "
                        "crash comes with its history.",
                        agent->settings.escalation_instances);
        json_object *record = json_finding(sentinel_session->catalog, finding);
        if (occurrence->is_escalated)
            json_object_object_add(record, "escalated", json_object_new_boolean(true));
        int recording =
            is_first && agent->settings.spool ? record_recent(sentinel_session, finding->pid) : -1;
        if (agent_publish(agent, record, recording))
            text_put_finding(&agent->settings.text, sentinel_session->catalog, finding);
        file_close(recording);
        json_object_put(record);
    }
    sentinel_session->occurrences.count = sentinel_session->recent.count = 0;
    agent->metrics.lost += sentinel_session->analysis->model->lost - sentinel_session->lost_counted;
    sentinel_session->lost_counted = sentinel_session->analysis->model->lost;
}
