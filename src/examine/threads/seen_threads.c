#include "examine/threads/seen_threads.h"

#include <fcntl.h>

/* A task's states and flags, as the kernel's linux/sched.h has them. */
#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_STOPPED 0x4
#define TASK_TRACED 0x8
#define TASK_FROZEN 0x8000
#define PF_POSTCOREDUMP 0x8
#define PF_DUMPCORE 0x200

bool thread_is_asleep(const struct hw_thread *thread)
{
    return thread->state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE);
}

bool thread_is_uninterruptible(const struct hw_thread *thread)
{
    return thread->state & TASK_UNINTERRUPTIBLE;
}

/* The tasks of a frozen cgroup have no state of their own. They sleep on their way out of the kernel, when
 * their system call has its result already. */
static bool is_in_frozen_cgroup(const struct hw_thread *thread)
{
    return thread_is_asleep(thread) && syscall_of(thread->registers) != CALL_NONE &&
           syscall_has_returned(thread->registers);
}

bool thread_is_stopped(const struct hw_thread *thread)
{
    bool has_stopped_state = thread->state & (TASK_STOPPED | TASK_TRACED | TASK_FROZEN);
    bool is_dumping_core = thread->task_flags & (PF_POSTCOREDUMP | PF_DUMPCORE);
    return has_stopped_state || is_dumping_core || is_in_frozen_cgroup(thread);
}

/* For a timeout that is an int of milliseconds, where a negative one means for ever. */
static bool has_timeout_in_milliseconds(const struct hw_thread *thread, unsigned argument)
{
    return (int32_t)syscall_argument(thread->registers, argument) >= 0;
}

/* For a timeout that is passed by a pointer, where NULL means for ever. */
static bool has_timeout_pointer(const struct hw_thread *thread, unsigned argument)
{
    return syscall_argument(thread->registers, argument) != 0;
}

/* Polling no descriptors is a common way to sleep. */
static enum wait_kind poll_or_sleep(uint64_t descriptor_count)
{
    return descriptor_count ? WAIT_POLL : WAIT_SLEEP;
}

static bool is_waiting_lock_command(uint32_t fcntl_command)
{
    return fcntl_command == F_SETLKW || fcntl_command == F_OFD_SETLKW;
}

enum wait_kind thread_wait_kind(const struct hw_thread *thread, bool *is_timed)
{
    const __u64 *registers = thread->registers;
    *is_timed = false;
    if (!thread_is_asleep(thread))
        return WAIT_NOTHING;
    switch (syscall_of(registers)) {
    case CALL_FUTEX:
        *is_timed = has_timeout_pointer(thread, FUTEX_TIMEOUT);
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
    case CALL_FCNTL: /* (descriptor, command, ...) */
        return is_waiting_lock_command((uint32_t)syscall_argument(registers, 1)) ? WAIT_FILE_LOCK : WAIT_IO;
    case CALL_POLL: /* (entries, count, timeout) */
        *is_timed = has_timeout_in_milliseconds(thread, 2);
        return poll_or_sleep(syscall_argument(registers, 1));
    case CALL_PPOLL:
        *is_timed = has_timeout_pointer(thread, 2);
        return poll_or_sleep(syscall_argument(registers, 1));
    case CALL_SELECT: /* (count, read set, write set, exception set, timeout) */
    case CALL_PSELECT:
        *is_timed = has_timeout_pointer(thread, 4);
        return poll_or_sleep((uint32_t)syscall_argument(registers, 0));
    case CALL_EPOLL_WAIT: /* (epoll, events, count, timeout) */
    case CALL_EPOLL_PWAIT:
        *is_timed = has_timeout_in_milliseconds(thread, 3);
        return WAIT_POLL;
    case CALL_EPOLL_PWAIT2:
        *is_timed = has_timeout_pointer(thread, 3);
        return WAIT_POLL;
    default:
        *is_timed = thread->has_socket_timeout;
        return syscall_of(registers) == CALL_NONE ? WAIT_NOTHING : WAIT_IO;
    }
}

void seen_thread_link(struct seen_thread *thread, struct thread_id to, uint32_t name, uint16_t flags)
{
    struct event link = {
        .type = EVENT_WAIT_LINK, .flags = flags, .tid = thread->view.tid, .link = {to, name}};
    vec_push(&thread->links, link);
}

void seen_thread_add_detail(struct seen_thread *thread, struct event detail)
{
    detail.type = EVENT_THREAD_DETAIL;
    detail.tid = thread->view.tid;
    vec_push(&thread->details, detail);
}

const struct seen_thread *snapshot_find_thread(const struct snapshot *snapshot, uint32_t tid)
{
    return map_get_pointer(&snapshot->by_tid, thread_id_key(tid));
}

const struct seen_thread *snapshot_find_control_block(const struct snapshot *snapshot, uint64_t control_block)
{
    const struct seen_thread *thread =
        map_get_pointer(&snapshot->by_control_block, control_block_key(control_block));
    return thread && thread->control_block == control_block ? thread : NULL;
}
