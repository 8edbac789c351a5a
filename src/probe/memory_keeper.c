#include "probe/memory_keeper.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arch/processor.h"
#include "base/channel.h"
#include "base/clock.h"
#include "base/files.h"
#include "maps.h"
#include "probe/feature_overrides.h"

/* A dead process's files and device memory stay for as long as its memory does. */
#define TIME_AFTER_DEATH (2 * SECOND)
#define STEP_LIMIT_MS 100
#define ANSWER_LIMIT SECOND
#define MAX_ANSWERS_DUE 16
#define READER_STACK (64 << 10)

struct request {
    uint64_t address; /* 0 to release */
    uint32_t number;  /* 0 if it only brings the tracer's control map */
    uint32_t pid;
    uint32_t wants_answer;
};

struct reader {
    uint32_t number; /* 0 once it is released */
    bool is_running;
    int file, process, done;
    uint64_t address, deadline;
    char *page;
};

struct keeper_state {
    int faults, done;
    const volatile struct hw_control *control;
    struct reader readers[KEPT_PROCESSES];
    size_t used; /* no later reader has ever been */
};

int userfaultfd_open(void)
{
    int faults =
        feature_is_disabled("userfaultfd") ? -1 : (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
    if (faults >= 0 && !ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}))
        return faults;
    file_close(faults);
    return -1;
}

static bool is_running(const struct reader *reader)
{
    return __atomic_load_n(&reader->is_running, __ATOMIC_ACQUIRE);
}

static void *read_until_released(void *context)
{
    struct reader *reader = context;
    int done = reader->done;
    file_read_at(reader->file, reader->page, 1, reader->address);
    close(reader->file);
    __atomic_store_n(&reader->is_running, false, __ATOMIC_RELEASE);
    eventfd_write(done, 1);
    return NULL;
}

/* Until the reader has ended or, with `is_starting`, stands in its page fault. */
static void await_reader(const struct keeper_state *state, const struct reader *reader, bool is_starting)
{
    struct pollfd fds[] = {{state->done, POLLIN, 0}, {state->faults, POLLIN, 0}};
    while (is_running(reader) && poll(fds, COUNT_OF(fds), STEP_LIMIT_MS) > 0) {
        struct uffd_msg message;
        eventfd_read(state->done, &(eventfd_t){0});
        if (read(state->faults, &message, sizeof(message)) == sizeof(message) && is_starting &&
            message.arg.pagefault.address == (uintptr_t)reader->page)
            return;
    }
}

static void begin_keeping(struct keeper_state *state, const struct request *request, int file)
{
    struct reader *reader = state->readers;
    while (reader < state->readers + KEPT_PROCESSES && (reader->number || is_running(reader)))
        reader++;
    int process =
        reader < state->readers + KEPT_PROCESSES ? (int)syscall(SYS_pidfd_open, request->pid, 0) : -1;
    if (process < 0) {
        file_close(file);
        return;
    }
    *reader = (struct reader){request->number,     true, file, process, state->done, request->address,
                              .page = reader->page};
    state->used = MAX(state->used, (size_t)(reader - state->readers) + 1);
    madvise(reader->page, page_size(), MADV_DONTNEED);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, READER_STACK);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (pthread_create(&thread, &attributes, read_until_released, reader)) {
        reader->is_running = false;
        file_close(file);
    }
    pthread_attr_destroy(&attributes);
    await_reader(state, reader, true);
}

static void release(const struct keeper_state *state, struct reader *reader)
{
    ioctl(state->faults, UFFDIO_ZEROPAGE,
          &(struct uffdio_zeropage){.range = {(uintptr_t)reader->page, page_size()}});
    close(reader->process);
    reader->number = 0;
}

static bool serve_request(struct keeper_state *state)
{
    struct request request;
    int file;
    if (!channel_receive(STDIN_FILENO, &request, sizeof(request), &file, NO_DEADLINE))
        return false;
    if (!request.number) {
        void *control = mmap(NULL, sizeof(struct hw_control), PROT_READ, MAP_SHARED, file, 0);
        state->control = control == MAP_FAILED ? NULL : control;
        file_close(file);
        return true;
    }
    if (request.address)
        begin_keeping(state, &request, file);
    for (struct reader *reader = state->readers; !request.address && reader < state->readers + state->used;
         reader++) {
        if (reader->number != request.number)
            continue;
        release(state, reader);
        if (request.wants_answer)
            await_reader(state, reader, false);
    }
    return !request.wants_answer || channel_send(STDIN_FILENO, "", 1, -1);
}

/* Only a fault leaves something to read. Any other death, such as a kill for lack of memory, must not wait.
 */
static uint64_t time_to_let_go(const struct keeper_state *state)
{
    return (state->control ? state->control->last_fatal_fault : clock_now()) + TIME_AFTER_DEATH;
}

static void serve(struct keeper_state *state)
{
    static struct pollfd fds[1 + KEPT_PROCESSES] = {{STDIN_FILENO, POLLIN, 0}};
    do {
        size_t count = 1;
        int timeout = -1;
        for (size_t i = 0; i < state->used; i++) {
            struct reader *reader = &state->readers[i];
            if (reader->number && fds[1 + i].revents)
                reader->deadline = time_to_let_go(state);
            if (reader->number && reader->deadline && clock_now() > reader->deadline)
                release(state, reader);
            fds[1 + i] =
                (struct pollfd){reader->number && !reader->deadline ? reader->process : -1, POLLIN, 0};
            count = reader->number ? i + 2 : count;
            timeout = reader->number && reader->deadline ? STEP_LIMIT_MS : timeout;
        }
        poll(fds, count, timeout);
    } while (!fds[0].revents || serve_request(state));
}

_Noreturn static void keeper_main(int socket)
{
    static struct keeper_state state;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, MEMORY_KEEPER_NAME);
    /* Paused threads wait for it. */
    setpriority(PRIO_PROCESS, 0, PRIO_MIN);
    if (dup2(socket, STDIN_FILENO) < 0 || close_range(STDOUT_FILENO, ~0U, 0) || chdir("/"))
        _exit(1);
    char *pages =
        mmap(NULL, KEPT_PROCESSES * page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    state.faults = userfaultfd_open();
    state.done = eventfd(0, EFD_NONBLOCK);
    for (size_t i = 0; i < KEPT_PROCESSES; i++)
        state.readers[i].page = pages + i * page_size();
    if (!ioctl(state.faults, UFFDIO_REGISTER,
               &(struct uffdio_register){{(uintptr_t)pages, KEPT_PROCESSES * page_size()},
                                         .mode = UFFDIO_REGISTER_MODE_MISSING}))
        serve(&state);
    _exit(0);
}

void memory_keeper_start(struct memory_keeper *keeper)
{
    int ends[2];
    *keeper = (struct memory_keeper){.socket = -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return;
    if (!(keeper->pid = fork()))
        keeper_main(ends[1]);
    close(ends[1]);
    keeper->socket = ends[0];
}

void memory_keeper_stop(struct memory_keeper *keeper)
{
    if (keeper->pid <= 0)
        return;
    file_close(keeper->socket);
    kill(keeper->pid, SIGKILL);
    waitpid(keeper->pid, NULL, 0);
    *keeper = (struct memory_keeper){.socket = -1};
}

void memory_keeper_await(struct memory_keeper *keeper)
{
    for (char answer; keeper->answers_due;)
        if (channel_receive(keeper->socket, &answer, 1, NULL, clock_now() + ANSWER_LIMIT))
            keeper->answers_due--;
        else
            memory_keeper_stop(keeper);
}

static bool ask(struct memory_keeper *keeper, struct request request, int file)
{
    if (keeper->answers_due >= MAX_ANSWERS_DUE)
        memory_keeper_await(keeper);
    if (keeper->pid > 0 && channel_send(keeper->socket, &request, sizeof(request), file)) {
        keeper->answers_due += request.wants_answer;
        return true;
    }
    memory_keeper_stop(keeper);
    return false;
}

void memory_keeper_watch_faults(struct memory_keeper *keeper, int control_map)
{
    ask(keeper, (struct request){0}, control_map);
}

struct kept_memory memory_keep(struct memory_keeper *keeper, uint32_t pid, uint32_t tid, uint64_t address)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/mem", tid);
    bool has_room = keeper->pid > 0 && keeper->count < MIN(KEPT_PROCESSES, descriptor_limit() / 16);
    struct kept_memory kept = {++keeper->last_number, has_room ? open(path, O_RDONLY | O_CLOEXEC) : -1,
                               address};
    if (kept.file >= 0 && ask(keeper, (struct request){address, kept.number, pid, true}, kept.file)) {
        keeper->count++;
        return kept;
    }
    file_close(kept.file);
    return (struct kept_memory){0};
}

void memory_release(struct memory_keeper *keeper, struct kept_memory *kept, bool is_awaited)
{
    if (!kept->number)
        return;
    ask(keeper, (struct request){.number = kept->number, .wants_answer = is_awaited}, -1);
    close(kept->file);
    keeper->count -= keeper->count > 0;
    *kept = (struct kept_memory){0};
}

bool memory_is_kept(const struct kept_memory *kept)
{
    return kept->number && file_read_at(kept->file, &(char){0}, 1, kept->probe);
}
