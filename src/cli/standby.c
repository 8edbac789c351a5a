#include "cli/standby.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "output/json_report.h"

#define IDLE_WAIT_MS 250
#define STATUS_INTERVAL SECOND

struct standby {
    struct session *session;
    byte_vec command;
    uint64_t commands, missed;
    struct map told; /* findings, by fingerprint and process */
    bool has_news, is_flushed, was_tracing;
    uint64_t next_status;
};

/* The reporter writes only the first occurrence, and the agent counts one for each process. */
static void on_occurred(void *context, const struct finding *finding, const struct event *event)
{
    struct standby *standby = context;
    const struct reporter *reporter = &standby->session->reporter;
    (void)event;
    if (map_put(&standby->told, hash_combine(finding->fingerprint, finding->latest_pid) | 1)->value++)
        return;
    if (finding->count > 1)
        json_put_line(reporter->json, json_occurrence(reporter->catalog, finding));
    standby->has_news = true;
    standby->is_flushed = false;
}

static void obey(struct standby *standby, const char *command)
{
    struct tracer *tracer = standby->session->tracer;
    char *rest;
    uint32_t number = (uint32_t)strtoul(command + strcspn(command, " "), &rest, 10);
    if (text_starts_with(command, "trace ")) {
        tracer_attach(tracer, &(u32_vec){&number, 1, 1}, false);
        standby->missed += !tracer_traces(tracer, number);
    } else if (text_starts_with(command, "expect ") && *rest) {
        char *root = must_format("/proc/%d/fd/%u", getppid(), number);
        tracer_expect_file(tracer, open(root, O_PATH | O_DIRECTORY | O_CLOEXEC), rest + 1);
        free(root);
    }
    standby->commands++;
    standby->has_news = true;
    standby->is_flushed = false;
}

static void take_commands(struct standby *standby)
{
    uint8_t bytes[4096];
    for (ssize_t got; (got = read(STDIN_FILENO, bytes, sizeof(bytes))) > 0;) {
        for (ssize_t i = 0; i < got; i++) {
            vec_push(&standby->command, bytes[i]);
            if (!bytes[i]) {
                obey(standby, (char *)standby->command.items);
                standby->command.count = 0;
            }
        }
    }
}

static void tell_status(struct standby *standby)
{
    struct session *session = standby->session;
    bool is_tracing = tracer_traced_count(session->tracer);
    standby->has_news |=
        is_tracing != standby->was_tracing || (is_tracing && clock_now() >= standby->next_status);
    /* Behind a flood of events there may be a crash that the agent asks about. Their count cannot wait. */
    if (!standby->has_news || (tracer_is_behind(session->tracer) && clock_now() < standby->next_status))
        return;
    if (session->recorder && !standby->is_flushed)
        recorder_flush(session->recorder);
    standby->is_flushed = true;
    if (session->recorder && !recorder_is_idle(session->recorder))
        return;
    json_object *status = json_record("status");
    json_add_number(status, "commands", standby->commands);
    json_add_number(status, "missed", standby->missed);
    json_add_number(status, "events", session->reporter.analysis->model->events);
    json_add_number(status, "tracing", is_tracing);
    json_put_line(session->reporter.json, status);
    fflush(session->reporter.json);
    standby->has_news = false;
    standby->was_tracing = is_tracing;
    standby->next_status = clock_now() + STATUS_INTERVAL;
}

int standby_serve(struct session *session)
{
    struct standby standby = {.session = session};
    int either = epoll_create1(EPOLL_CLOEXEC);
    epoll_ctl(either, EPOLL_CTL_ADD, STDIN_FILENO, &(struct epoll_event){.events = EPOLLIN});
    epoll_ctl(either, EPOLL_CTL_ADD, session->signals, &(struct epoll_event){.events = EPOLLIN});
    session->wakes = either;
    session->reporter.occurred = on_occurred;
    session->reporter.context = &standby;
    session_start_clock(session);
    for (bool goes_on = session->reporter.json; goes_on;) {
        session->is_hurried = !standby.has_news && !tracer_traced_count(session->tracer);
        if (session->is_hurried)
            poll(&(struct pollfd){either, POLLIN, 0}, 1, IDLE_WAIT_MS);
        take_commands(&standby);
        goes_on = session_continue(session);
        tell_status(&standby);
    }
    bool ok = session_finish(session);
    file_close(either);
    vec_free(&standby.command);
    map_free(&standby.told);
    return ok ? EXIT_CLEAN : EXIT_TOOL_FAILED;
}
