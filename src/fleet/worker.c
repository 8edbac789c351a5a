#include "fleet/worker.h"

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

#define MAX_FINDINGS 100

enum {
    JSON_FD = 3,
    RECORDING_FD,
    SPARE_FD
};

static _Noreturn void become_worker(const int fds[3], char **arguments)
{
    static const int places[] = {STDIN_FILENO, JSON_FD, RECORDING_FD};
    int moved[COUNT_OF(places)];
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        moved[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, SPARE_FD);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        dup2(moved[i], places[i]);
    /* The agent reports, so that a bug that every window meets is told once. */
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere >= 0 && dup2(nowhere, STDOUT_FILENO) >= 0)
        execv("/proc/self/exe", arguments);
    _exit(1);
}

bool worker_start(struct worker *worker, string_vec arguments, const char *suppressions)
{
    /* Hangs are the sentinel's. */
    static const char *const fixed[] = {
        "heapwarden",         "attach",      "--as-worker",       "--json=/dev/fd/3",
        "--record=/dev/fd/4", "--buffer=4M", "--hang-timeout=30d"};
    if (suppressions)
        vec_push(&arguments, must_format("--suppressions=%s", suppressions));
    int input[2] = {-1, -1}, output[2] = {-1, -1};
    VEC(char *) all = {0};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        vec_push(&all, (char *)fixed[i]);
    vec_append(&all, &arguments);
    vec_push(&all, NULL);
    *worker = (struct worker){
        .recording = memfd_create("recording", MFD_CLOEXEC), .pid = -1, .started_at = clock_now()};
    if (worker->recording >= 0 && !pipe2(input, O_CLOEXEC | O_NONBLOCK) && !pipe2(output, O_CLOEXEC) &&
        !(worker->pid = fork()))
        become_worker((int[]){input[0], output[1], worker->recording}, all.items);
    if (worker->pid < 0)
        log_error("cannot start a worker: %s; raise the limits on processes and open files", strerror(errno));
    worker->input = input[1];
    worker->output = output[0];
    fcntl(worker->output, F_SETFL, O_NONBLOCK);
    file_close(input[0]);
    file_close(output[1]);
    vec_free(&all);
    string_vec_free(&arguments);
    if (worker->pid < 0)
        worker_free(worker);
    return worker->pid;
}

bool worker_tell(struct worker *worker, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *command = must_vformat(format, arguments);
    va_end(arguments);
    /* A pipe takes so much whole, or not at all. */
    bool ok =
        worker->pid && strlen(command) < PIPE_BUF && write(worker->input, command, strlen(command) + 1) > 0;
    if (ok)
        vec_push(&worker->unanswered, clock_now());
    free(command);
    return ok;
}

static void take_status(struct worker *worker, json_object *status)
{
    for (; worker->unanswered.count && worker->answered < json_number(status, "commands"); worker->answered++)
        vec_remove_at(&worker->unanswered, 0);
    worker->events = json_number(status, "events");
    worker->missed = json_number(status, "missed");
    worker->is_tracing = json_number(status, "tracing");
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

static uint64_t nanoseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_usec * MICROSECOND;
}

bool worker_listen(struct worker *worker)
{
    struct rusage usage = {0};
    char bytes[16384];
    ssize_t got;
    while ((got = read(worker->output, bytes, sizeof(bytes))) > 0) {
        for (ssize_t i = 0; i < got; i++) {
            vec_push(&worker->partial_line, bytes[i] == '\n' ? 0 : (uint8_t)bytes[i]);
            if (bytes[i] == '\n') {
                take_line(worker, (char *)worker->partial_line.items);
                worker->partial_line.count = 0;
            }
        }
    }
    if (got || !wait4(worker->pid, NULL, WNOHANG, &usage))
        return false;
    worker->cpu_time = nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime);
    worker->recorded_findings = worker->findings.count;
    return true;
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
    file_close(worker->input);
    file_close(worker->output);
    file_close(worker->recording);
    vec_each(finding, &worker->findings)
        json_object_put(*finding);
    json_object_put(worker->summary);
    vec_free(&worker->findings);
    vec_free(&worker->partial_line);
    vec_free(&worker->unanswered);
    *worker = (struct worker){0};
}
