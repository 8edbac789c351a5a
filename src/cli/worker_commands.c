#include "cli/worker_commands.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "fleet/worker.h"
#include "output/json/json_report.h"

/* A worker with nothing to trace sleeps longer than the tracer would by itself. */
#define IDLE_WAIT_MS 250
/* While it traces, the agent needs the count of events this often, to know the cost. */
#define STATUS_INTERVAL SECOND

struct worker_state {
    struct session *session;
    byte_vec partial_command;
    uint64_t commands_done;
    uint64_t missed;     /* processes that it was told to trace, and could not */
    struct map reported; /* the pairs of a finding and a process that the agent has been sent */

    bool owes_status;
    bool is_flush_started; /* the recording has been flushed since the last command or finding */
    bool was_tracing;      /* at the last status */
    uint64_t next_status_at;
};

static bool is_tracing(const struct worker_state *worker)
{
    return tracer_traced_count(worker->session->tracer) > 0;
}

static void request_status(struct worker_state *worker)
{
    worker->owes_status = true;
    worker->is_flush_started = false;
}

/* The reporter writes only a finding's first occurrence, but the agent counts one for each process. */
static void on_occurred(void *context, const struct finding *finding, const struct event *event)
{
    (void)event;
    struct worker_state *worker = context;
    const struct reporter *reporter = &worker->session->reporter;
    struct map_entry *pair =
        map_put(&worker->reported, hash_combine(finding->fingerprint, finding->latest_pid) | 1);
    if (pair->value)
        return;
    pair->value = true;
    if (finding->count > 1)
        json_put_line(reporter->json, json_occurrence(reporter->catalog, finding));
    request_status(worker);
}

static void trace_process(struct worker_state *worker, uint32_t pid)
{
    struct tracer *tracer = worker->session->tracer;
    tracer_attach(tracer, &(u32_vec){.items = &pid, .count = 1, .capacity = 1}, /*must_succeed=*/false);
    if (tracer_traces(tracer, pid))
        log_note("process %u is traced in full", pid);
    else
        worker->missed++;
}

/* WORKER_REPORT needs nothing but the status that follows every command. */
static void execute_command(struct worker_state *worker, const char *command)
{
    if (text_starts_with(command, WORKER_TRACE)) {
        trace_process(worker, (uint32_t)strtoul(command + strlen(WORKER_TRACE), NULL, 10));
    } else if (text_starts_with(command, WORKER_EXPECT)) {
        int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        tracer_expect_file(worker->session->tracer, root, command + strlen(WORKER_EXPECT));
    }
    worker->commands_done++;
    request_status(worker);
}

/* Never waits, since the agent has made the pipe nonblocking. */
static void read_commands(struct worker_state *worker)
{
    uint8_t bytes[4096];
    ssize_t got;
    while ((got = read(STDIN_FILENO, bytes, sizeof(bytes))) > 0) {
        for (ssize_t i = 0; i < got; i++) {
            vec_push(&worker->partial_command, bytes[i]);
            if (bytes[i] != '\0')
                continue;
            execute_command(worker, (const char *)worker->partial_command.items);
            worker->partial_command.count = 0;
        }
    }
}

/* Starts the flush if need be, and returns whether the recorder's thread is done with it. */
static bool flush_recording(struct worker_state *worker)
{
    struct recorder *recorder = worker->session->recorder;
    if (!recorder)
        return true;
    if (!worker->is_flush_started)
        recorder_flush(recorder);
    worker->is_flush_started = true;
    return recorder_is_idle(recorder);
}

static void send_status(struct worker_state *worker)
{
    const struct reporter *reporter = &worker->session->reporter;
    json_object *status = json_record("status");
    json_add_number(status, "commands", worker->commands_done);
    json_add_number(status, "missed", worker->missed);
    json_add_number(status, "events", reporter->analysis->model->events);
    json_add_number(status, "tracing", is_tracing(worker));
    json_put_line(reporter->json, status);
    fflush(reporter->json);
    worker->owes_status = false;
    worker->was_tracing = is_tracing(worker);
    worker->next_status_at = clock_now() + STATUS_INTERVAL;
}

static void send_status_if_due(struct worker_state *worker)
{
    bool is_interval_over = clock_now() >= worker->next_status_at;
    if (is_tracing(worker) != worker->was_tracing || (is_tracing(worker) && is_interval_over))
        worker->owes_status = true;
    if (!worker->owes_status)
        return;
    /* The crash that the agent asks about may still be in the ring, behind a flood of events. So the status
     * waits for those, but not for long, since the agent needs their count. */
    if (tracer_is_behind(worker->session->tracer) && !is_interval_over)
        return;
    if (flush_recording(worker))
        send_status(worker);
}

/* A descriptor that is readable when a command or a signal has come. */
static int watch_commands_and_signals(const struct session *session)
{
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &(struct epoll_event){.events = EPOLLIN});
    epoll_ctl(epoll, EPOLL_CTL_ADD, session->signal_fd, &(struct epoll_event){.events = EPOLLIN});
    return epoll;
}

int worker_commands_serve(struct session *session)
{
    struct worker_state worker = {.session = session};
    int input = watch_commands_and_signals(session);
    session->wake_fd = input;
    session->reporter.occurred = on_occurred;
    session->reporter.context = &worker;
    session_start_clock(session);

    bool goes_on = session->reporter.json != NULL;
    while (goes_on) {
        bool is_idle = !worker.owes_status && !is_tracing(&worker);
        if (is_idle)
            poll(&(struct pollfd){.fd = input, .events = POLLIN}, 1, IDLE_WAIT_MS);
        session->skips_wait = is_idle;
        read_commands(&worker);
        goes_on = session_continue(session);
        send_status_if_due(&worker);
    }

    bool is_written = session_finish(session);
    file_close(input);
    vec_free(&worker.partial_command);
    map_free(&worker.reported);
    return is_written ? EXIT_CLEAN : EXIT_TOOL_FAILED;
}
