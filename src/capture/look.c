#include "capture/look.h"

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
            (int64_t)thread->registers[HW_RAX] != -ENOSYS);
}

enum wait_kind thread_wait_kind(const struct hw_thread *thread, bool *is_timed)
{
    *is_timed = false;
    if (!thread_is_asleep(thread))
        return WAIT_NOTHING;
    switch (thread->registers[HW_SYSCALL]) {
    case SYS_futex:
        *is_timed = thread->registers[HW_R10];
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

static struct seen_thread see_thread(struct look *look, const struct hw_thread *raw)
{
    struct seen_thread thread = {.raw = raw, .view.tid = raw->tid};
    bool is_timed;
    thread.frames = unwind_thread(look->capture, look->tracee, &look->memory, raw->registers, raw->slots);
    thread.view.stack = frames_to_stack(
        look->capture, &thread.frames,
        interpreter_read_calls(look->capture, look->tracee, &look->memory, raw->thread_pointer));
    thread.view.wait = thread_wait_kind(raw, &is_timed);
    thread.view.flags = is_timed ? WAIT_TIMED : 0;
    vec_each(frame, &thread.frames) {
        thread.view.flags |= frame->roles & FRAME_FORK ? WAIT_IN_FORK : 0;
        if (!thread.view.running_once && frame->roles & FRAME_ONCE_CALL)
            thread.view.running_once = frame->once;
    }
    return thread;
}

struct look look_take(struct capture *capture, struct tracee *tracee, const hw_thread_vec *threads)
{
    struct look look = {capture, tracee, .memory.tid = threads->count ? threads->items[0].tid : 0};
    /* Nothing tells us when a process without probes loads a library. */
    if (threads->count && (!tracee->is_traced || !tracee->is_synced))
        tracee_sync(capture, tracee, look.memory.tid, 0);
    interpreter_setting(capture, tracee);
    vec_each(raw, threads)
        vec_push(&look.threads, see_thread(&look, raw));
    vec_each(thread, &look.threads) {
        map_put(&look.by_tid, thread->raw->tid + 1ULL)->pointer = thread;
        map_put(&look.by_inner_tid, thread->raw->inner_tid + 1ULL)->pointer = thread;
        map_put(&look.by_thread_pointer, thread->raw->thread_pointer / HW_PAGE + 1)->pointer = thread;
    }
    vec_each(thread, &look.threads)
        if (thread->view.wait == WAIT_FUTEX)
            look_explain_futex(&look, thread);
    return look;
}

const struct seen_thread *look_find_thread(const struct look *look, uint32_t tid)
{
    return map_get_pointer(&look->by_tid, tid + 1ULL);
}

void look_free(struct look *look)
{
    map_free(&look->by_tid);
    map_free(&look->by_inner_tid);
    map_free(&look->by_thread_pointer);
    map_free(&look->explained);
    vec_each(thread, &look->threads)
        vec_free(&thread->frames);
    vec_free(&look->threads);
    target_memory_free(&look->memory);
}

void look_emit(struct look *look, struct event closing)
{
    vec_each(thread, &look->threads) {
        struct event event = thread_view_to_event(&thread->view);
        event.pid = closing.pid;
        capture_emit(look->capture, event);
    }
    closing.type = EVENT_LOOK;
    capture_emit(look->capture, closing);
}

absent_vec look_remember(struct look *look, uint32_t forker)
{
    absent_vec threads = {0};
    vec_each(thread, &look->threads) {
        bool is_idle = thread->view.wait >= WAIT_FUTEX && thread->view.wait <= WAIT_SEMAPHORE;
        vec_push(&threads, (struct absent_thread){
                               .tid = thread->raw->tid,
                               .inner_tid = thread->raw->inner_tid,
                               .futex = is_idle && forker ? thread->view.address : 0,
                               .futex_value = (uint32_t)thread->raw->registers[HW_RDX],
                               .may_be_forker = !forker || thread->raw->tid == forker,
                           });
    }
    return threads;
}
