#include "fleet/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "fleet/metrics.h"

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

bool worker_start(struct worker *worker, string_vec arguments)
{
    static const char *const fixed[] = {"heapwarden", "attach", "--as-worker", "--json=/dev/fd/3",
                                        "--record=/dev/fd/4"};
    int input[2] = {-1, -1}, output[2] = {-1, -1};
    VEC(char *) all = {0};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        vec_push(&all, (char *)fixed[i]);
    vec_append(&all, &arguments);
    vec_push(&all, NULL);
    *worker = (struct worker){.recording = memfd_create("recording", MFD_CLOEXEC), .pid = -1};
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

static void take_line(struct worker *worker, const char *line)
{
    json_object *record = json_tokener_parse(line);
    if (!strcmp(json_field(record, "type"), "summary") && !worker->summary)
        worker->summary = record;
    else if (!strcmp(json_field(record, "type"), "finding") && worker->findings.count < MAX_FINDINGS)
        vec_push(&worker->findings, record);
    else
        json_object_put(record);
}

bool worker_has_ended(struct worker *worker)
{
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
    return !got && waitpid(worker->pid, NULL, WNOHANG) != 0;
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
    *worker = (struct worker){0};
}
