#include "cli/session.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"

#define FLUSH_INTERVAL SECOND

static void take_event(void *context, const struct event *event)
{
    struct session *session = context;
    reporter_take(&session->reporter, event);
    if (session->recorder)
        recorder_take(session->recorder, event);
}

static struct parsed_file find_source(void *context, uint32_t module)
{
    const struct module_file *file = tracer_module_file(((struct session *)context)->tracer, module);
    return file ? module_file_source(file) : (struct parsed_file){0};
}

int signals_take_over(enum command_id command)
{
    static const int always[] = {SIGINT, SIGTERM, SIGHUP},
                     for_the_target[] = {SIGCHLD, SIGQUIT, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(always); i++)
        sigaddset(&set, always[i]);
    for (size_t i = 0; command == COMMAND_RUN && i < COUNT_OF(for_the_target); i++)
        sigaddset(&set, for_the_target[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    /* A closed pipe or a full quota is a write error, not the end of detection. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

bool session_open(struct session *session, const struct options *options)
{
    *session = (struct session){
        .signals = signals_take_over(options->command), .deadline = UINT64_MAX, .next_top = UINT64_MAX};
    struct block_choice choice = {0};
    if (options->guard_block && !block_choice_parse(options->guard_block, &choice)) {
        log_error("--guard-block does not take `%s`; copy its value from a finding's hint",
                  options->guard_block);
        return false;
    }
    if (!reporter_open(&session->reporter, options))
        return false;
    const struct model *model = session->reporter.analysis->model;
    struct tracer_options tracer = {.only_snapshots = options->command == COMMAND_INSPECT,
                                    .no_python = options->no_python,
                                    .spares_debugged = options->is_worker,
                                    .guard = options->guard || !options->guard_block ? options->guard : "*",
                                    .guard_block = choice,
                                    .depth = (uint32_t)options->depth,
                                    .ring_size = options->buffer,
                                    .hang_timeout = options->hang_timeout};
    struct recorder_options recorder = {options->record, options->record_limit, find_source, session};
    if (!(session->tracer = tracer_open(&tracer, model, (struct event_sink){take_event, session})) ||
        (options->record && !(session->recorder = recorder_open(&recorder, model))))
        return false;
    tracer_begin(session->tracer, options->leaks ? SESSION_WITH_LEAKS : 0);
    return true;
}

static void stop_recording(struct session *session)
{
    int error = recorder_close(session->recorder);
    session->recorder = NULL;
    if (!error)
        return;
    char *text =
        must_format("the recording %s is incomplete: %s", session->reporter.options->record, strerror(error));
    reporter_take(&session->reporter,
                  &(struct event){.type = EVENT_BLIND_SPOT,
                                  .time = session->reporter.analysis->model->time,
                                  .note.text = catalog_add_text(session->reporter.catalog, text)});
    free(text);
}

void session_close(struct session *session)
{
    recorder_close(session->recorder);
    tracer_close(session->tracer);
    reporter_close(&session->reporter);
    vec_free(&session->live_at_last_top);
    file_close(session->signals);
}

void session_start_clock(struct session *session)
{
    const struct options *options = session->reporter.options;
    uint64_t now = clock_now();
    session->deadline = options->duration ? now + options->duration : UINT64_MAX;
    session->next_top = options->top ? now + options->top : UINT64_MAX;
    session->next_flush = now + FLUSH_INTERVAL;
}

bool session_is_over_time(const struct session *session)
{
    uint64_t max_events = (uint64_t)session->reporter.options->max_events;
    return clock_now() >= session->deadline ||
           (max_events && session->reporter.analysis->model->events >= max_events);
}

/* A hung target is often killed together with its tracer, so a finding does not wait. */
static void keep_recording(struct session *session, uint64_t now)
{
    size_t findings = session->reporter.analysis->findings.in_order.count;
    if (!session->recorder || (now < session->next_flush && findings == session->findings_flushed))
        return;
    recorder_flush(session->recorder);
    session->next_flush = now + FLUSH_INTERVAL;
    session->findings_flushed = findings;
    if (recorder_error(session->recorder))
        stop_recording(session);
}

bool session_step(struct session *session, struct signalfd_siginfo *signal)
{
    uint64_t now = clock_now(), next = MIN(session->deadline, session->next_top);
    /* A hot process runs through its allowance in milliseconds. */
    if (session->reporter.options->max_events)
        next = MIN(next, now + MILLISECOND);
    bool has_signal =
        tracer_poll(session->tracer, session->signals, next > now && !session->is_hurried ? next - now : 0);
    now = clock_now();
    keep_recording(session, now);
    if (now >= session->next_top) {
        text_put_growth(&session->reporter.text, session->reporter.analysis->model,
                        &session->live_at_last_top);
        session->next_top = now + session->reporter.options->top;
    }
    return has_signal && read(session->signals, signal, sizeof(*signal)) == sizeof(*signal);
}

bool session_continue(struct session *session)
{
    struct signalfd_siginfo signal;
    return !session_step(session, &signal) && !session_is_over_time(session);
}

bool session_finish(struct session *session)
{
    tracer_stop(session->tracer);
    stop_recording(session);
    return reporter_finish(&session->reporter);
}
