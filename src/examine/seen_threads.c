#include "examine/seen_threads.h"

#include <errno.h>
#include <sys/syscall.h>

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
           (thread_is_asleep(thread) && (int64_t)thread->registers[HW_SYSCALL] >= 0 &&
            (int64_t)thread->registers[HW_RESULT] != -ENOSYS);
}

enum wait_kind thread_wait_kind(const struct hw_thread *thread, bool *is_timed)
{
    *is_timed = false;
    if (!thread_is_asleep(thread))
        return WAIT_NOTHING;
    switch (thread->registers[HW_SYSCALL]) {
    case SYS_futex:
        *is_timed = syscall_argument(thread->registers, FUTEX_TIMEOUT);
        return WAIT_FUTEX;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
        return WAIT_SLEEP;
    case SYS_wait4:
    case SYS_waitid:
        return WAIT_CHILD;
    default:
        return (int64_t)thread->registers[HW_SYSCALL] < 0 ? WAIT_NOTHING : WAIT_IO;
    }
}

const struct seen_thread *snapshot_find_thread(const struct snapshot *snapshot, uint32_t tid)
{
    return map_get_pointer(&snapshot->by_tid, tid + 1ULL);
}
