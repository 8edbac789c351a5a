#include "target/proc_threads.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "arch/registers.h"
#include "base/clock.h"
#include "base/files.h"
#include "target/descriptors.h"
#include "target/live.h"
#include "target/processes.h"
#include "target/thread_layout.h"

/* The kernel's states of a task, beside HW_TASK_INTERRUPTIBLE. */
#define TASK_RUNNING 0
#define TASK_UNINTERRUPTIBLE 2
#define TASK_STOPPED 4

#define NO_SYSCALL (-1)
/* How long to wait for running threads to sleep, for all of a process's threads together. */
#define MAX_WAIT_FOR_SLEEP (20 * MILLISECOND)

bool proc_may_list_threads(uint32_t pid)
{
    char *text = proc_read(process_any_thread(pid), "syscall", NULL);
    bool is_readable = text != NULL;
    free(text);
    return is_readable;
}

/* Returns the last of the numbers on the line of `status` that has this label, or 0. */
static uint64_t last_number(const char *status, const char *label)
{
    char *at = strstr(status, label);
    if (!at)
        return 0;
    uint64_t number = 0;
    at += strlen(label);
    while (*at == '\t')
        number = strtoull(at + 1, &at, 10);
    return number;
}

static uint32_t state_of_letter(char letter)
{
    switch (letter) {
    case 'R':
        return TASK_RUNNING;
    case 'S':
        return HW_TASK_INTERRUPTIBLE;
    case 'D':
        return TASK_UNINTERRUPTIBLE;
    default:
        return TASK_STOPPED;
    }
}

/* Takes the text of /proc/TID/status. Returns false if the thread has exited. */
static bool parse_status(const char *status, struct hw_thread *thread)
{
    static const char state_label[] = "\nState:\t";
    const char *state_line = strstr(status, state_label);
    if (!state_line)
        return false;
    char letter = state_line[strlen(state_label)];
    if (letter == 'X' || letter == 'Z')
        return false;
    thread->state = state_of_letter(letter);
    thread->inner_tid = (uint32_t)last_number(status, "\nNSpid:");
    thread->is_debugged = last_number(status, "\nTracerPid:") != 0;
    thread->switches = last_number(status, "\nvoluntary_ctxt_switches:") +
                       last_number(status, "\nnonvoluntary_ctxt_switches:");
    return true;
}

static bool read_status(struct hw_thread *thread)
{
    char *status = proc_read(thread->tid, "status", NULL);
    bool is_alive = status && parse_status(status, thread);
    free(status);
    return is_alive;
}

struct shown_registers {
    int64_t syscall;
    uint64_t arguments[ARGUMENT_REGISTERS];
    uint64_t sp, ip;
};

/* /proc/TID/syscall has one of three forms. For the last, this returns false and leaves `shown` alone.
 *
 *     NUMBER ARGUMENT ARGUMENT ARGUMENT ARGUMENT ARGUMENT ARGUMENT SP IP
 *     -1 SP IP
 *     running
 */
static bool parse_syscall(const char *text, struct shown_registers *shown)
{
    char *at;
    int64_t number = strtoll(text, &at, 10);
    if (at == text)
        return false;
    shown->syscall = number;
    if (number >= 0)
        for (size_t i = 0; i < ARGUMENT_REGISTERS; i++)
            shown->arguments[i] = strtoull(at, &at, 16);
    shown->sp = strtoull(at, &at, 16);
    shown->ip = strtoull(at, &at, 16);
    return true;
}

static void read_registers(struct hw_thread *thread)
{
    struct shown_registers shown = {.syscall = NO_SYSCALL};
    char *text = proc_read(thread->tid, "syscall", NULL);
    if (!text || !parse_syscall(text, &shown))
        thread->state = TASK_RUNNING;
    free(text);
    registers_in_syscall(thread->registers, shown.syscall, shown.arguments);
    thread->registers[processor->sp] = shown.sp;
    thread->registers[processor->ip] = shown.ip;
    /* /proc does not show a socket's timeout, so any socket is taken to have one. */
    thread->has_socket_timeout =
        shown.syscall >= 0 && descriptor_look_up(thread->tid, shown.arguments[0]).kind == DESCRIPTOR_SOCKET;
}

/* /proc does not show the thread pointer. But glibc tells the kernel of a list that lies in the thread's
 * control block, and the kernel tells us. Returns 0 if that fails. */
uint64_t proc_find_thread_pointer(uint32_t pid, uint32_t tid)
{
    uint64_t list = 0;
    size_t size;
    if (syscall(SYS_get_robust_list, tid, &list, &size) != 0 || !list)
        return 0;
    struct target memory = live_target(pid, tid, NULL);
    uint64_t thread_pointer = thread_pointer_from_robust_list(&memory, list);
    target_close(&memory);
    return thread_pointer;
}

/* Returns false if the thread has exited. A running thread shows no registers, but one that polls will sleep
 * again in a moment, so this tries until the deadline. */
static bool read_thread(struct hw_thread *thread, uint64_t deadline)
{
    while (read_status(thread)) {
        read_registers(thread);
        if (thread->state != TASK_RUNNING || clock_now() >= deadline)
            return true;
        clock_sleep(MILLISECOND);
    }
    return false;
}

hw_thread_vec proc_list_threads(uint32_t pid)
{
    hw_thread_vec threads = {0};
    struct process_status status = {0};
    u32_vec tids = process_read_status(pid, &status) ? process_thread_ids(pid) : (u32_vec){0};
    uint64_t deadline = clock_now() + MAX_WAIT_FOR_SLEEP;
    vec_each(tid, &tids) {
        struct hw_thread thread = {
            .pid = pid, .tid = *tid, .task_flags = status.flags, .children_mark = status.faults_of_children};
        if (!read_thread(&thread, deadline))
            continue;
        thread.thread_pointer = proc_find_thread_pointer(pid, *tid);
        vec_push(&threads, thread);
    }
    vec_free(&tids);
    errno = 0;
    return threads;
}
