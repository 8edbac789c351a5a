/* The sentinel's findings. */
#include <sys/mman.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "fleet/agent.h"
#include "recording/recorder.h"

static void take_event(void *context, const struct event *event)
{
    struct agent *agent = context;
    struct lookout *lookout = &agent->lookout;
    const char *text = catalog_text(lookout->catalog, event->text);
    if (event->type == EVENT_BLIND_SPOT && tally_add_blind_spot(&agent->tally, text))
        log_note("blind spot: %s", text);
    vec_push(&lookout->recent, *event);
    analysis_take(lookout->analysis, event);
}

static void on_found(void *context, struct finding *finding)
{
    struct agent *agent = context;
    finding->is_suppressed = suppressions_match(&agent->suppressions, agent->lookout.catalog, finding);
}

static void on_occurred(void *context, const struct finding *finding, const struct event *event)
{
    struct agent *agent = context;
    struct lookout *lookout = &agent->lookout;
    bool is_escalated = event->type == EVENT_DEATH && finding->kind == FINDING_ALLOCATOR_ABORT &&
                        tracing_escalate(agent, lookout->dying_inode, lookout->dying_path);
    vec_push(&lookout->occurrences,
             (struct occurrence){(struct finding *)finding, is_escalated, finding->count > 1});
}

static void on_dying(void *context, uint64_t inode, const char *path)
{
    struct lookout *lookout = &((struct agent *)context)->lookout;
    lookout->dying_inode = inode;
    lookout->dying_path = path;
}

/* A process that is traced in full is its worker's to report. A dead one can no longer be asked whether
 * the filters accept it, so with filters it must have been sighted. */
static bool is_left_alone(void *context, uint32_t pid)
{
    const struct agent *agent = context;
    return tracing_covers(agent, pid) ||
           (!map_get(&agent->budget.accounts, pid) && !filter_accepts(&agent->settings.filter, pid));
}

bool lookout_open(struct agent *agent)
{
    struct lookout *lookout = &agent->lookout;
    struct capture_options options = {.is_sentinel = true,
                                      .cgroup = agent->settings.cgroup,
                                      .ring_size = 8 << 20,
                                      .hang_timeout = agent->settings.hang_timeout,
                                      .sentinel = {is_left_alone, on_dying, tracing_program_started, agent}};
    *lookout = (struct lookout){.catalog = catalog_new(), .opened_at = clock_now()};
    lookout->analysis =
        analysis_new(lookout->catalog, (struct analysis_listener){on_found, on_occurred, agent});
    lookout->capture =
        capture_open(&options, lookout->analysis->model, (struct event_sink){take_event, agent});
    if (lookout->capture)
        capture_begin(lookout->capture, 0);
    agent->next_scan = 0;
    return lookout->capture;
}

void lookout_close(struct lookout *lookout)
{
    capture_close(lookout->capture);
    analysis_free(lookout->analysis);
    catalog_free(lookout->catalog);
    vec_free(&lookout->recent);
    vec_free(&lookout->occurrences);
    *lookout = (struct lookout){0};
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
static int record_recent(const struct lookout *lookout, uint32_t pid)
{
    int file = memfd_create("recording", MFD_CLOEXEC);
    char *path = must_format("/proc/self/fd/%d", file);
    struct excerpt excerpt = {
        file < 0 ? NULL : recorder_open(&(struct recorder_options){.path = path}, lookout->analysis->model),
        pid};
    if (excerpt.recorder) {
        model_restate(lookout->analysis->model, (struct event_sink){record_if_related, &excerpt});
        vec_each(event, &lookout->recent)
            record_if_related(&excerpt, event);
        recorder_close(excerpt.recorder);
    }
    free(path);
    return file;
}

void lookout_publish(struct agent *agent)
{
    struct lookout *lookout = &agent->lookout;
    vec_each(occurrence, &lookout->occurrences) {
        struct finding *finding = occurrence->finding;
        bool is_first = !occurrence->is_repeat;
        if (is_first && occurrence->is_escalated)
            text_append(&finding->hint,
                        " The next %u instances of this program will be traced in full, so that another "
                        "crash comes with its history.",
                        agent->settings.escalation_instances);
        json_object *record = json_finding(lookout->catalog, finding);
        if (occurrence->is_escalated)
            json_object_object_add(record, "escalated", json_object_new_boolean(true));
        int recording = is_first && agent->settings.spool ? record_recent(lookout, finding->pid) : -1;
        if (agent_publish(agent, record, recording))
            text_put_finding(&agent->settings.text, lookout->catalog, finding);
        file_close(recording);
        json_object_put(record);
    }
    lookout->occurrences.count = lookout->recent.count = 0;
    agent->tally.lost += lookout->analysis->model->lost - lookout->lost_counted;
    lookout->lost_counted = lookout->analysis->model->lost;
}
