#include "fleet/worker.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "fleet/worker_memory.h"

/* Of those that wait to be published. Further ones are dropped. */
#define MAX_FINDINGS 100

/* Where a worker has its descriptors. Its fixed arguments name the same numbers. */
enum {
    JSON_FD = 3,
    RECORDING_FD = 4,
    FIRST_UNUSED_FD
};

enum {
    READ_END,
    WRITE_END
};

/* A child's descriptor, and the number that it must have after the exec. */
struct passed_fd {
    int fd, number;
};

static _Noreturn void exec_worker(struct passed_fd *passed, size_t count, char **arguments,
                                  uint64_t data_limit)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    /* One may have the number that another needs, so first all move out of the way. */
    for (size_t i = 0; i < count; i++)
        passed[i].fd = fcntl(passed[i].fd, F_DUPFD_CLOEXEC, FIRST_UNUSED_FD);
    for (size_t i = 0; i < count; i++)
        dup2(passed[i].fd, passed[i].number);
    if (data_limit != WORKER_MEMORY_UNLIMITED)
        worker_memory_set_limit(getpid(), data_limit);
    /* Only the agent prints findings, so that a bug that every window meets is shown once. */
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere >= 0 && dup2(nowhere, STDOUT_FILENO) >= 0)
        execv("/proc/self/exe", arguments);
    _exit(1);
}

/* The whole command line, ending in NULL. Takes the arguments. */
static string_vec build_command_line(string_vec arguments, const char *suppressions)
{
    /* Finding hangs is the sentinel's job. */
    static const char *const fixed[] = {
        "heapwarden",         "attach",      "--as-worker",       "--json=/dev/fd/3",
        "--record=/dev/fd/4", "--buffer=4M", "--hang-timeout=30d"};
    string_vec words = {0};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        vec_push(&words, must_copy(fixed[i]));
    vec_append(&words, &arguments);
    vec_free(&arguments);
    if (suppressions)
        vec_push(&words, must_format("--suppressions=%s", suppressions));
    vec_push(&words, NULL);
    return words;
}

static bool fork_worker(struct worker *worker, char **command_line, uint64_t data_limit)
{
    int commands[2] = {-1, -1}, output[2] = {-1, -1};
    int recording = memfd_create("recording", MFD_CLOEXEC);
    bool has_descriptors =
        recording >= 0 && pipe2(commands, O_CLOEXEC | O_NONBLOCK) == 0 && pipe2(output, O_CLOEXEC) == 0;
    uint64_t started_at = clock_now();
    int pid = has_descriptors ? fork() : -1;
    if (pid == 0) {
        struct passed_fd passed[] = {
            {commands[READ_END], STDIN_FILENO}, {output[WRITE_END], JSON_FD}, {recording, RECORDING_FD}};
        exec_worker(passed, COUNT_OF(passed), command_line, data_limit);
    }
    if (pid < 0)
        log_error("cannot start a worker: %s; raise the limits on processes and open files", strerror(errno));
    file_close(commands[READ_END]);
    file_close(output[WRITE_END]);
    *worker = (struct worker){.pid = pid,
                              .command_pipe = commands[WRITE_END],
                              .output_pipe = output[READ_END],
                              .recording = recording,
                              .started_at = started_at};
    if (pid < 0) {
        worker_free(worker);
        return false;
    }
    /* Only our end: the worker must wait for room, or it would lose findings. */
    fcntl(worker->output_pipe, F_SETFL, O_NONBLOCK);
    return true;
}

bool worker_start(struct worker *worker, string_vec arguments, const char *suppressions)
{
    assert(!worker->pid);
    string_vec command_line = build_command_line(arguments, suppressions);
    uint64_t data_limit = worker_memory_first_limit();
    bool is_started = data_limit > 0 && fork_worker(worker, command_line.items, data_limit);
    string_vec_free(&command_line);
    return is_started;
}

bool worker_send_command(struct worker *worker, const char *format, ...)
{
    if (!worker->pid)
        return false;
    va_list arguments;
    va_start(arguments, format);
    char *command = must_vformat(format, arguments);
    va_end(arguments);
    /* A pipe takes a write of up to PIPE_BUF bytes whole or not at all. */
    size_t size = strlen(command) + 1;
    bool is_sent = size <= PIPE_BUF && write(worker->command_pipe, command, size) > 0;
    if (is_sent)
        vec_push(&worker->unanswered, clock_now());
    free(command);
    return is_sent;
}

static void take_status(struct worker *worker, json_object *status)
{
    uint64_t answered = json_number(status, "commands");
    while (worker->answered < answered && worker->unanswered.count) {
        vec_remove_at(&worker->unanswered, 0);
        worker->answered++;
    }
    worker->events = json_number(status, "events");
    worker->missed = json_number(status, "missed");
    worker->is_tracing = json_number(status, "tracing") != 0;
    worker->recorded_findings = worker->findings.count;
}

static void take_line(struct worker *worker, const char *line)
{
    json_object *record = json_tokener_parse(line);
    const char *type = json_field(record, "type");
    if (!strcmp(type, "summary") && !worker->summary)
        worker->summary = json_object_get(record);
    else if (!strcmp(type, "finding") && worker->findings.count < MAX_FINDINGS)
        vec_push(&worker->findings, json_object_get(record));
    else if (!strcmp(type, "status"))
        take_status(worker, record);
    json_object_put(record);
}

static void take_bytes(struct worker *worker, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (bytes[i] != '\n') {
            vec_push(&worker->partial_line, bytes[i]);
            continue;
        }
        vec_push(&worker->partial_line, '\0');
        take_line(worker, (const char *)worker->partial_line.items);
        worker->partial_line.count = 0;
    }
}

static uint64_t nanoseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_usec * MICROSECOND;
}

bool worker_read_output(struct worker *worker)
{
    assert(worker->pid > 0);
    uint8_t bytes[16384];
    ssize_t got;
    while ((got = read(worker->output_pipe, bytes, sizeof(bytes))) > 0)
        take_bytes(worker, bytes, (size_t)got);

    bool is_pipe_closed = got == 0;
    struct rusage usage = {0};
    if (!is_pipe_closed || wait4(worker->pid, NULL, WNOHANG, &usage) == 0)
        return false;
    worker->cpu_time = nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime);
    worker->recorded_findings = worker->findings.count;
    return true;
}

json_object *worker_take_finding(struct worker *worker)
{
    assert(worker->recorded_findings <= worker->findings.count);
    if (!worker->recorded_findings)
        return NULL;
    json_object *finding = worker->findings.items[0];
    vec_remove_at(&worker->findings, 0);
    worker->recorded_findings--;
    return finding;
}

bool worker_is_busy(const struct worker *worker)
{
    return worker->is_tracing || worker->unanswered.count > 0;
}

uint64_t worker_unanswered_since(const struct worker *worker)
{
    return worker->unanswered.count ? worker->unanswered.items[0] : UINT64_MAX;
}

void worker_ask_to_stop(const struct worker *worker)
{
    if (worker->pid > 0)
        kill(worker->pid, SIGTERM);
}

void worker_free(struct worker *worker)
{
    if (!worker->pid)
        return;
    file_close(worker->command_pipe);
    file_close(worker->output_pipe);
    file_close(worker->recording);
    vec_each(finding, &worker->findings)
        json_object_put(*finding);
    json_object_put(worker->summary);
    vec_free(&worker->findings);
    vec_free(&worker->partial_line);
    vec_free(&worker->unanswered);
    *worker = (struct worker){0};
}
