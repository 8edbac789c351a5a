#include "examine/threads/seen_threads.h"

#include <errno.h>
#include <fcntl.h>

#define TASK_ASLEEP 0x3
#define TASK_STOPPED_OR_FROZEN 0x800c
#define PF_POSTCOREDUMP_OR_DUMPING 0x208

bool thread_is_asleep(const struct hw_thread *thread)
{
    return thread->state & TASK_ASLEEP;
}

bool thread_is_stopped(const struct hw_thread *thread)
{
    /* A frozen cgroup's tasks sleep on their way out of the kernel, their system call set to restart. */
    return thread->state & TASK_STOPPED_OR_FROZEN || thread->task_flags & PF_POSTCOREDUMP_OR_DUMPING ||
           (thread_is_asleep(thread) && syscall_of(thread->registers) != CALL_NONE &&
            syscall_has_returned(thread->registers));
}

static enum wait_kind poll_kind(const struct hw_thread *thread, bool *is_timed)
{
    const __u64 *registers = thread->registers;
    switch (syscall_of(registers)) {
    case CALL_POLL:
        *is_timed = (int32_t)syscall_argument(registers, 2) >= 0;
        return syscall_argument(registers, 1) ? WAIT_POLL : WAIT_SLEEP;
    case CALL_PPOLL:
        *is_timed = syscall_argument(registers, 2);
        return syscall_argument(registers, 1) ? WAIT_POLL : WAIT_SLEEP;
    case CALL_SELECT:
    case CALL_PSELECT:
        *is_timed = syscall_argument(registers, 4);
        return (int32_t)syscall_argument(registers, 0) ? WAIT_POLL : WAIT_SLEEP;
    case CALL_EPOLL_WAIT:
    case CALL_EPOLL_PWAIT:
        *is_timed = (int32_t)syscall_argument(registers, 3) >= 0;
        return WAIT_POLL;
    case CALL_EPOLL_PWAIT2:
        *is_timed = syscall_argument(registers, 3);
        return WAIT_POLL;
    default:
        *is_timed = thread->has_socket_timeout;
        return syscall_of(registers) == CALL_NONE ? WAIT_NOTHING : WAIT_IO;
    }
}

enum wait_kind thread_wait_kind(const struct hw_thread *thread, bool *is_timed)
{
    uint32_t command = (uint32_t)syscall_argument(thread->registers, 1);
    *is_timed = false;
    if (!thread_is_asleep(thread))
        return WAIT_NOTHING;
    switch (syscall_of(thread->registers)) {
    case CALL_FUTEX:
        *is_timed = syscall_argument(thread->registers, FUTEX_TIMEOUT);
        return WAIT_FUTEX;
    case CALL_NANOSLEEP:
    case CALL_CLOCK_NANOSLEEP:
    case CALL_RESTART:
        return WAIT_SLEEP;
    case CALL_WAIT4:
    case CALL_WAITID:
        return WAIT_CHILD;
    case CALL_PAUSE:
    case CALL_SIGSUSPEND:
    case CALL_SIGTIMEDWAIT:
        return WAIT_SIGNAL;
    case CALL_FLOCK:
        return WAIT_FILE_LOCK;
    case CALL_FCNTL:
        return command == F_SETLKW || command == F_OFD_SETLKW ? WAIT_FILE_LOCK : WAIT_IO;
    default:
        return poll_kind(thread, is_timed);
    }
}

void seen_thread_link(struct seen_thread *thread, struct thread_id to, uint32_t name, uint16_t flags)
{
    vec_push(
        &thread->links,
        (struct event){.type = EVENT_WAIT_LINK, .flags = flags, .tid = thread->view.tid, .link = {to, name}});
}

const struct seen_thread *snapshot_find_thread(const struct snapshot *snapshot, uint32_t tid)
{
    return map_get_pointer(&snapshot->by_tid, tid + 1ULL);
}
