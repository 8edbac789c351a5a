#include "examine/snapshot.h"

#include "examine/waits.h"

static struct seen_thread see_thread(struct snapshot *snapshot, const struct hw_thread *raw)
{
    struct seen_thread thread = {.raw = raw, .view.tid = raw->tid};
    bool is_timed;
    thread.frames = unwind_thread(snapshot->process, &snapshot->memory, raw->registers, raw->slots);
    thread.view.stack =
        frames_to_stack(snapshot->process->examiner, &thread.frames,
                        python_read_thread(snapshot->process, &snapshot->memory, raw->thread_pointer));
    thread.view.wait = thread_wait_kind(raw, &is_timed);
    thread.view.flags = is_timed ? WAIT_TIMED : 0;
    vec_each(frame, &thread.frames) {
        thread.view.flags |= frame->roles & FRAME_FORK ? WAIT_IN_FORK : 0;
        if (!thread.view.running_once && frame->roles & FRAME_ONCE_CALL)
            thread.view.running_once = frame->once;
    }
    return thread;
}

struct snapshot snapshot_take(struct examined_process *process, struct target memory,
                              const hw_thread_vec *threads)
{
    struct snapshot snapshot = {.process = process, .memory = memory};
    vec_each(raw, threads)
        vec_push(&snapshot.threads, see_thread(&snapshot, raw));
    vec_each(thread, &snapshot.threads) {
        map_put(&snapshot.by_tid, thread->raw->tid + 1ULL)->pointer = thread;
        map_put(&snapshot.by_inner_tid, thread->raw->inner_tid + 1ULL)->pointer = thread;
        map_put(&snapshot.by_thread_pointer, thread->raw->thread_pointer / HW_PAGE + 1)->pointer = thread;
    }
    vec_each(thread, &snapshot.threads)
        if (thread->view.wait == WAIT_FUTEX)
            snapshot_explain_futex(&snapshot, thread);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    map_free(&snapshot->by_tid);
    map_free(&snapshot->by_inner_tid);
    map_free(&snapshot->by_thread_pointer);
    map_free(&snapshot->explained);
    vec_each(thread, &snapshot->threads)
        vec_free(&thread->frames);
    vec_free(&snapshot->threads);
    target_close(&snapshot->memory);
}

void snapshot_emit(struct snapshot *snapshot, struct event closing)
{
    vec_each(thread, &snapshot->threads) {
        struct event event = thread_view_to_event(&thread->view);
        event.pid = closing.pid;
        emit(snapshot->process->examiner->emitter, event);
    }
    closing.type = EVENT_SNAPSHOT;
    emit(snapshot->process->examiner->emitter, closing);
}

absent_vec snapshot_remember(struct snapshot *snapshot, uint32_t forker)
{
    absent_vec threads = {0};
    vec_each(thread, &snapshot->threads) {
        bool is_idle = wait_traits_of(thread->view.wait)->is_idle;
        vec_push(&threads, (struct absent_thread){
                               .tid = thread->raw->tid,
                               .inner_tid = thread->raw->inner_tid,
                               .futex = is_idle && forker ? thread->view.address : 0,
                               .futex_value = (uint32_t)syscall_argument(thread->raw->registers, FUTEX_VALUE),
                               .may_be_forker = !forker || thread->raw->tid == forker,
                           });
    }
    return threads;
}
