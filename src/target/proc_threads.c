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

#define TASK_UNINTERRUPTIBLE 2
#define TASK_STOPPED 4
#define SYSCALL_WORDS (ARGUMENT_REGISTERS + 2)
/* For all of a process's threads together. */
#define PATIENCE_WITH_RUNNING (20 * MILLISECOND)

bool proc_may_list_threads(uint32_t pid)
{
    char *text = proc_read(process_any_thread(pid), "syscall", NULL);
    free(text);
    return text;
}

/* The last of the numbers on the line of `status` that has this label. */
static uint64_t last_number(const char *status, const char *label)
{
    char *at = strstr(status, label);
    uint64_t number = 0;
    for (at = at ? at + strlen(label) : NULL; at && *at == '\t';)
        number = strtoull(at + 1, &at, 10);
    return number;
}

static bool read_status(struct hw_thread *thread)
{
    char *status = proc_read(thread->tid, "status", NULL);
    const char *label = status ? strstr(status, "\nState:\t") : NULL;
    char state = label ? label[strlen("\nState:\t")] : 'X';
    if (label) {
        thread->state = state == 'S'   ? HW_TASK_INTERRUPTIBLE
                        : state == 'D' ? TASK_UNINTERRUPTIBLE
                        : state == 'R' ? 0
                                       : TASK_STOPPED;
        thread->inner_tid = (uint32_t)last_number(status, "\nNSpid:");
        thread->is_debugged = last_number(status, "\nTracerPid:") != 0;
        thread->switches = last_number(status, "\nvoluntary_ctxt_switches:") +
                           last_number(status, "\nnonvoluntary_ctxt_switches:");
    }
    free(status);
    return state != 'X' && state != 'Z';
}

/* The number and the arguments, or only -1; then the stack pointer and the instruction. Or "running". */
static void read_registers(struct hw_thread *thread)
{
    char *text = proc_read(thread->tid, "syscall", NULL), *at = text;
    int64_t call = text ? strtoll(text, &at, 10) : -1;
    uint64_t words[SYSCALL_WORDS] = {0};
    if (at == text) {
        call = -1;
        thread->state = 0;
    }
    for (size_t i = call < 0 ? ARGUMENT_REGISTERS : 0; at != text && i < SYSCALL_WORDS; i++)
        words[i] = strtoull(at, &at, 16);
    registers_in_syscall(thread->registers, call, words);
    thread->registers[processor->sp] = words[ARGUMENT_REGISTERS];
    thread->registers[processor->ip] = words[ARGUMENT_REGISTERS + 1];
    thread->has_socket_timeout =
        call >= 0 && descriptor_look_up(thread->tid, words[0]).kind == DESCRIPTOR_SOCKET;
    free(text);
}

/* glibc tells the kernel of a list that lies in the thread's control block. */
static uint64_t find_thread_pointer(uint32_t pid, uint32_t tid)
{
    uint64_t list = 0;
    size_t size;
    struct target memory = live_target(pid, tid, NULL);
    uint64_t found = syscall(SYS_get_robust_list, tid, &list, &size) || !list
                         ? 0
                         : thread_pointer_from_robust_list(&memory, list);
    target_close(&memory);
    return found;
}

/* A running thread shows no registers, and one that polls will sleep again in a moment. */
static bool read_thread(struct hw_thread *thread, uint64_t deadline)
{
    while (read_status(thread)) {
        read_registers(thread);
        if (thread->state || clock_now() >= deadline)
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
    uint64_t deadline = clock_now() + PATIENCE_WITH_RUNNING;
    vec_each(tid, &tids) {
        struct hw_thread thread = {
            .pid = pid, .tid = *tid, .task_flags = status.flags, .children_mark = status.faults_of_children};
        if (!read_thread(&thread, deadline))
            continue;
        thread.thread_pointer = find_thread_pointer(pid, *tid);
        vec_push(&threads, thread);
    }
    vec_free(&tids);
    errno = 0;
    return threads;
}
