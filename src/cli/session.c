#include "cli/session.h"

#include <assert.h>
#include <string.h>

#include "base/files.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "cli/end_signals.h"

#define FLUSH_INTERVAL SECOND
/* A process that allocates fast reaches --max-events in a few milliseconds. */
#define EVENT_LIMIT_CHECK_INTERVAL MILLISECOND
/* No word of a command line is added beyond this, and none is longer. */
#define COMMAND_LIMIT 1000
/* For the samples of page faults. Their ring is large, because a fault cannot wait for room in it and a
 * sample with a new stack carries a copy of that stack. */
#define GROWTH_STACK_DEPTH 128
#define GROWTH_RING_SIZE (64 << 20)

static void take_event(void *context, const struct event *event)
{
    struct session *session = context;
    reporter_take(&session->reporter, event);
    if (session->recorder)
        recorder_take(session->recorder, event);
}

/* Gives the recorder the file in which a module's symbols are. */
static struct parsed_file find_module_file(void *context, uint32_t module)
{
    const struct session *session = context;
    const struct module_file *file = tracer_module_file(session->tracer, module);
    return file ? module_file_source(file) : (struct parsed_file){0};
}

/* All of the tracer's options but the guard and the pools. */
static struct tracer_options choose_tracer_options(const struct options *options)
{
    struct tracer_options tracer = {.scans_for_leaks = options->leaks != LEAKS_NONE,
                                    .no_python = options->no_python,
                                    .is_for_agent = options->is_worker,
                                    .depth = (uint32_t)options->depth,
                                    .ring_size = options->buffer,
                                    .hang_timeout = options->hang_timeout};
    if (options->command == COMMAND_INSPECT) {
        tracer.plan = PLAN_INSPECT;
        tracer.shows_locals = options->locals;
    } else if (options->command == COMMAND_MEMORY) {
        tracer.plan = PLAN_MEMORY;
        tracer.follows_devices = options->follows_devices;
        tracer.seeks_holders = !options->quick;
        tracer.depth = GROWTH_STACK_DEPTH;
        tracer.ring_size = GROWTH_RING_SIZE;
    } else {
        tracer.plan = PLAN_TRACE;
        tracer.heap_start =
            options->light ? (struct heap_start){.kind = HEAP_START_NEVER} : options->start_after;
        /* Only a profile shows resident sizes and mappings. */
        tracer.follows_memory = options->record || options->top;
    }
    return tracer;
}

/* Logs what is wrong. */
static bool choose_guard(struct tracer_options *tracer, const struct options *options)
{
    tracer->guard = options->guard;
    if (!options->guard_block)
        return true;
    if (!block_choice_parse(options->guard_block, &tracer->guard_block)) {
        log_error("--guard-block does not take `%s`; copy its value from a finding's hint",
                  options->guard_block);
        return false;
    }
    /* Without --guard, the block may come from any stack. */
    if (!tracer->guard)
        tracer->guard = "*";
    return true;
}

static bool read_pools(struct session *session, const struct options *options)
{
    vec_each(path, &options->pool_files)
        if (!pool_declarations_read(*path, &session->pools))
            return false;
    return true;
}

static bool open_recorder(struct session *session, const struct options *options)
{
    struct recorder_options recorder = {.path = options->record,
                                        .limit = options->record_limit,
                                        .find_source = find_module_file,
                                        .context = session};
    session->recorder = recorder_open(&recorder, session->reporter.analysis->model);
    return session->recorder != NULL;
}

/* They go into the first event, so that a replay reports what the live run did. */
static uint16_t session_flags_of(const struct options *options)
{
    uint16_t flags = 0;
    if (options->leaks != LEAKS_NONE)
        flags |= SESSION_WITH_LEAKS;
    if (options->leaks == LEAKS_UNREACHABLE)
        flags |= SESSION_ONLY_LOST_LEAKS;
    if (options->command == COMMAND_MEMORY)
        flags |= SESSION_OF_MEMORY;
    if (options->light || options->start_after.kind != HEAP_START_AT_ONCE)
        flags |= SESSION_LIGHT;
    return flags;
}

bool session_open(struct session *session, const struct options *options)
{
    int signal_fd = end_signals_open();
    *session = (struct session){.signal_fd = signal_fd, .wake_fd = signal_fd, .deadline = UINT64_MAX};
    struct tracer_options tracer = choose_tracer_options(options);
    tracer.pools = &session->pools;
    if (!choose_guard(&tracer, options) || !read_pools(session, options))
        return false;
    if (!reporter_open(&session->reporter, options))
        return false;
    session->tracer =
        tracer_open(&tracer, session->reporter.analysis->model, (struct event_sink){take_event, session});
    if (!session->tracer)
        return false;
    if (options->record && !open_recorder(session, options))
        return false;
    tracer_begin(session->tracer, session_flags_of(options));
    return true;
}

void session_close(struct session *session)
{
    recorder_abandon(session->recorder);
    tracer_close(session->tracer);
    reporter_close(&session->reporter);
    live_display_free(&session->display);
    pool_declarations_free(&session->pools);
    file_close(session->signal_fd);
}

void session_start_clock(struct session *session)
{
    uint64_t now = clock_now();
    if (session->reporter.options->duration)
        session->deadline = now + session->reporter.options->duration;
    session->next_flush = now + FLUSH_INTERVAL;
    reporter_begin_outputs(&session->reporter);
    if (session->recorder)
        recorder_begin(session->recorder);
    live_display_start(&session->display, &session->reporter, now);
}

/* `*line` is from malloc, or NULL before the first word. Hints offer the line for a shell. */
static void append_word(char **line, const char *word)
{
    if (*line && strlen(*line) >= COMMAND_LIMIT)
        return;
    char *quoted = text_for_shell(word);
    text_append(line, "%s%.*s", *line ? " " : "", COMMAND_LIMIT, quoted);
    free(quoted);
    /* Nobody must take a line that was cut short for a command that can be run. */
    if (strlen(*line) >= COMMAND_LIMIT)
        text_append(line, " (and more)");
}

/* From malloc, or NULL if it cannot be read. */
static char *command_line_of(const struct options *options, uint32_t pid)
{
    char *line = NULL;
    /* The child of `run` may not have executed its command yet. */
    if (options->command == COMMAND_RUN) {
        vec_each(word, &options->operands)
            append_word(&line, *word);
        return line;
    }
    size_t size = 0;
    char *words = proc_read(pid, "cmdline", &size);
    for (size_t at = 0; words && at < MIN(size, COMMAND_LIMIT); at += strlen(words + at) + 1)
        append_word(&line, words + at);
    free(words);
    return line;
}

void session_note_command(struct session *session, uint32_t pid)
{
    char *line = command_line_of(session->reporter.options, pid);
    if (!line)
        return;
    struct event event = {.type = EVENT_COMMAND,
                          .time = session->reporter.analysis->model->time,
                          .command = {catalog_add_text(session->reporter.catalog, line), pid}};
    take_event(session, &event);
    free(line);
}

bool session_has_reached_limit(const struct session *session)
{
    uint64_t max_events = (uint64_t)session->reporter.options->max_events;
    bool has_enough_events = max_events && session->reporter.analysis->model->events >= max_events;
    return has_enough_events || clock_now() >= session->deadline;
}

/* Closes the recording, if there is one. If it could not all be written, the report gets a blind spot. */
static void end_recording(struct session *session)
{
    int error = recorder_close(session->recorder);
    session->recorder = NULL;
    if (!error)
        return;
    struct reporter *reporter = &session->reporter;
    char *text =
        must_format("the recording %s is incomplete: %s", reporter->options->record, strerror(error));
    struct event event = {.type = EVENT_BLIND_SPOT,
                          .time = reporter->analysis->model->time,
                          .note.text = catalog_add_text(reporter->catalog, text)};
    reporter_take(reporter, &event);
    free(text);
}

/* A hung target is often killed together with its tracer, so a new finding is flushed at once. */
static void flush_recording_if_due(struct session *session, uint64_t now)
{
    if (!session->recorder)
        return;
    size_t findings = session->reporter.analysis->findings.in_order.count;
    bool has_new_finding = findings != session->findings_flushed;
    if (!has_new_finding && now < session->next_flush)
        return;
    recorder_flush(session->recorder);
    session->next_flush = now + FLUSH_INTERVAL;
    session->findings_flushed = findings;
    if (recorder_error(session->recorder))
        end_recording(session);
}

/* How long a step may wait before the session has something to do. The tracer waits less, as it sees fit. */
static uint64_t longest_wait(const struct session *session)
{
    uint64_t now = clock_now();
    uint64_t next = MIN(session->deadline, live_display_next_update(&session->display));
    if (session->reporter.options->max_events)
        next = MIN(next, now + EVENT_LIMIT_CHECK_INTERVAL);
    if (session->skips_wait || next <= now)
        return 0;
    return next - now;
}

bool session_step(struct session *session)
{
    assert(session->tracer);
    bool is_woken = tracer_poll(session->tracer, session->wake_fd, longest_wait(session));
    uint64_t now = clock_now();
    flush_recording_if_due(session, now);
    live_display_update(&session->display, &session->reporter, session->tracer, now);
    return is_woken;
}

bool session_continue(struct session *session)
{
    bool has_signal = session_step(session) && end_signals_take(session->signal_fd);
    return !has_signal && !session_has_reached_limit(session);
}

bool session_finish(struct session *session)
{
    progress_clear();
    tracer_stop(session->tracer);
    end_recording(session);
    live_display_clear(&session->display, &session->reporter);
    return reporter_finish(&session->reporter);
}

int session_finish_with_status(struct session *session)
{
    return session_finish(session) ? reporter_exit_status(&session->reporter) : EXIT_TOOL_FAILED;
}
