#include "cli/session.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "output/text_memory.h"

#define FLUSH_INTERVAL SECOND
#define REFRESH_INTERVAL SECOND
#define FIRST_PROGRESS_LINE (3 * SECOND)
#define LONGEST_PROGRESS_PAUSE (60 * SECOND)
#define COMMAND_LIMIT 1000
#define GROWTH_DEPTH 128
/* Nothing waits for room, and a sample of a new stack is large. */
#define GROWTH_RING_SIZE (64 << 20)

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
    *session = (struct session){.signals = signals_take_over(options->command),
                                .deadline = UINT64_MAX,
                                .next_top = UINT64_MAX,
                                .next_progress = UINT64_MAX};
    session->wakes = session->signals;
    struct block_choice choice = {0};
    if (options->guard_block && !block_choice_parse(options->guard_block, &choice)) {
        log_error("--guard-block does not take `%s`; copy its value from a finding's hint",
                  options->guard_block);
        return false;
    }
    vec_each(path, &options->pool_files)
        if (!pool_declarations_read(*path, &session->pools))
            return false;
    if (!reporter_open(&session->reporter, options))
        return false;
    bool is_of_memory = options->command == COMMAND_MEMORY;
    const struct model *model = session->reporter.analysis->model;
    struct tracer_options tracer = {.mode = options->command == COMMAND_INSPECT ? KERNEL_SNAPSHOTS
                                            : is_of_memory                      ? KERNEL_GROWTH
                                                                                : KERNEL_PROBES,
                                    .follows_memory = is_of_memory || (options->command != COMMAND_INSPECT &&
                                                                       (options->record || options->top)),
                                    .scans_for_leaks = options->leaks,
                                    .pools = &session->pools,
                                    .no_python = options->no_python,
                                    .is_for_agent = options->is_worker,
                                    .guard = options->guard || !options->guard_block ? options->guard : "*",
                                    .guard_block = choice,
                                    .depth = is_of_memory ? GROWTH_DEPTH : (uint32_t)options->depth,
                                    .ring_size = is_of_memory ? GROWTH_RING_SIZE : options->buffer,
                                    .hang_timeout = options->hang_timeout};
    struct recorder_options recorder = {options->record, options->record_limit, find_source, session};
    if (!(session->tracer = tracer_open(&tracer, model, (struct event_sink){take_event, session})) ||
        (options->record && !(session->recorder = recorder_open(&recorder, model))))
        return false;
    tracer_begin(session->tracer, (options->leaks ? SESSION_WITH_LEAKS : 0) |
                                      (options->leaks == LEAKS_UNREACHABLE ? SESSION_ONLY_LOST_LEAKS : 0) |
                                      (is_of_memory ? SESSION_OF_MEMORY : 0));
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
    recorder_abandon(session->recorder);
    tracer_close(session->tracer);
    reporter_close(&session->reporter);
    growth_history_free(&session->top_history);
    pool_declarations_free(&session->pools);
    file_close(session->signals);
}

void session_start_clock(struct session *session)
{
    const struct options *options = session->reporter.options;
    uint64_t now = clock_now();
    session->deadline = options->duration ? now + options->duration : UINT64_MAX;
    session->top_interval = options->command == COMMAND_MEMORY && text_can_redraw(&session->reporter.text)
                                ? REFRESH_INTERVAL
                                : options->top;
    session->next_top = session->top_interval ? now + session->top_interval : UINT64_MAX;
    session->next_flush = now + FLUSH_INTERVAL;
    session->started = now;
    reporter_begin_outputs(&session->reporter);
    if (session->recorder)
        recorder_begin(session->recorder);
    if (session->reporter.has_probes && !session->top_interval && !options->is_worker &&
        isatty(STDERR_FILENO))
        session->next_progress =
            now + (options->command == COMMAND_RUN ? FIRST_PROGRESS_LINE : REFRESH_INTERVAL);
}

void session_note_command(struct session *session, uint32_t pid)
{
    const struct options *options = session->reporter.options;
    size_t size = 0;
    char *command = NULL, *words = options->command == COMMAND_RUN ? NULL : proc_read(pid, "cmdline", &size);
    for (size_t at = 0; words && at < MIN(size, COMMAND_LIMIT); at += strlen(words + at) + 1)
        text_append(&command, " %.*s", COMMAND_LIMIT, words + at);
    vec_each(word, &options->operands)
        if (options->command == COMMAND_RUN && (!command || strlen(command) < COMMAND_LIMIT))
            text_append(&command, " %.*s", COMMAND_LIMIT, *word);
    if (command)
        take_event(session, &(struct event){
                                .type = EVENT_COMMAND,
                                .time = session->reporter.analysis->model->time,
                                .command = {catalog_add_text(session->reporter.catalog, command + 1), pid}});
    free(command);
    free(words);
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

static void show_top(struct session *session)
{
    const struct reporter *reporter = &session->reporter;
    if (reporter->options->command != COMMAND_MEMORY) {
        text_put_top(&reporter->text, reporter->analysis->model, &session->top_history);
    } else if (!reporter->analysis->findings.in_order.count) {
        text_clear_screen(&reporter->text);
        text_put_growth_so_far(&reporter->text, reporter->analysis->model);
        session->has_redrawn = true;
    }
}

/* The command of `run` writes to the same terminal, so there it gets whole lines, and ever fewer. */
static void show_progress(struct session *session, uint64_t now)
{
    const struct model *model = session->reporter.analysis->model;
    bool shares_terminal = session->reporter.options->command == COMMAND_RUN;
    uint64_t elapsed = now - session->started;
    session->next_progress =
        now + (shares_terminal ? MIN(elapsed, LONGEST_PROGRESS_PAUSE) : REFRESH_INTERVAL);
    if (!progress_is_visible())
        return;
    (shares_terminal ? log_note : progress_show)("%.0f s, %" PRIu64 " events, %s live, %s resident",
                                                 (double)elapsed / SECOND, model->events,
                                                 text_bytes(model->history.profile.live.bytes).text,
                                                 text_bytes(tracer_resident_bytes(session->tracer)).text);
}

bool session_step(struct session *session, struct signalfd_siginfo *signal)
{
    uint64_t now = clock_now(), next = MIN(session->deadline, session->next_top);
    next = MIN(next, session->next_progress);
    /* A hot process runs through its allowance in milliseconds. */
    if (session->reporter.options->max_events)
        next = MIN(next, now + MILLISECOND);
    bool has_signal =
        tracer_poll(session->tracer, session->wakes, next > now && !session->is_hurried ? next - now : 0);
    now = clock_now();
    keep_recording(session, now);
    if (now >= session->next_top) {
        show_top(session);
        session->next_top = now + session->top_interval;
    }
    if (now >= session->next_progress)
        show_progress(session, now);
    return has_signal && read(session->signals, signal, sizeof(*signal)) == sizeof(*signal);
}

bool session_continue(struct session *session)
{
    struct signalfd_siginfo signal;
    return !session_step(session, &signal) && !session_is_over_time(session);
}

bool session_finish(struct session *session)
{
    progress_clear();
    tracer_stop(session->tracer);
    stop_recording(session);
    if (session->has_redrawn && !session->reporter.analysis->findings.in_order.count)
        text_clear_screen(&session->reporter.text);
    return reporter_finish(&session->reporter);
}
