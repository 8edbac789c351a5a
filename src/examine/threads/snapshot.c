#include "examine/threads/snapshot.h"

#include "examine/python/python_holdings.h"
#include "examine/python/python_waits.h"
#include "examine/threads/waits.h"
#include "target/thread_layout.h"

#define NEAR_ON_STACK 1024

static struct seen_thread see_thread(struct snapshot *snapshot, const struct hw_thread *raw)
{
    struct seen_thread thread = {.raw = raw, .view.tid = raw->tid};
    bool is_timed;
    thread.control_block = thread_control_block(&snapshot->memory, raw->thread_pointer);
    thread.frames = unwind_thread(snapshot->process, &snapshot->memory, raw->registers, raw->slots);
    struct examined_process *process = snapshot->process;
    thread.python_state = python_thread_state(process, &snapshot->memory, raw->thread_pointer);
    python_calls calls =
        python_read_calls(process->examiner->catalog, &snapshot->memory, python_version(&process->python),
                          thread.python_state, &snapshot->python_frames);
    thread.view.stack = frames_to_stack(process->examiner, &thread.frames, calls);
    vec_free(&calls);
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
        map_put(&snapshot.by_control_block, thread->control_block / HW_PAGE + 1)->pointer = thread;
    }
    vec_each(thread, &snapshot.threads)
        if (thread->view.wait == WAIT_FUTEX)
            snapshot_explain_futex(&snapshot, thread);
    snapshot_explain_python_waits(&snapshot);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    struct map *maps[] = {&snapshot->by_tid,       &snapshot->by_inner_tid,    &snapshot->by_control_block,
                          &snapshot->explained,    &snapshot->python_frames,   &snapshot->type_names,
                          &snapshot->lock_objects, &snapshot->threads_by_lock, &snapshot->holders};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        map_free(maps[i]);
    area_list_free(&snapshot->areas);
    vec_each(thread, &snapshot->threads) {
        vec_free(&thread->frames);
        vec_free(&thread->links);
    }
    vec_free(&snapshot->threads);
    target_close(&snapshot->memory);
}

void snapshot_emit(struct snapshot *snapshot, struct event closing)
{
    vec_each(thread, &snapshot->threads) {
        struct event event = thread_view_to_event(&thread->view);
        event.pid = closing.pid;
        emit(snapshot->process->examiner->emitter, event);
        vec_each(link, &thread->links) {
            link->pid = closing.pid;
            emit(snapshot->process->examiner->emitter, *link);
        }
    }
    closing.type = EVENT_SNAPSHOT;
    emit(snapshot->process->examiner->emitter, closing);
}

absent_vec snapshot_remember(struct snapshot *snapshot, uint32_t forker)
{
    absent_vec threads = {0};
    snapshot_find_holdings(snapshot);
    vec_each(thread, &snapshot->threads) {
        /* A timed wait may have moved on before the fork, and the child reuses the thread's stack. */
        bool is_idle = wait_traits_of(thread->view.wait)->is_idle && !(thread->view.flags & WAIT_TIMED) &&
                       thread->view.address - thread->raw->registers[processor->sp] > NEAR_ON_STACK;
        vec_push(&threads,
                 (struct absent_thread){
                     .tid = thread->raw->tid,
                     .inner_tid = thread->raw->inner_tid,
                     .futex = is_idle && forker ? syscall_argument(thread->raw->registers, FUTEX_WORD) : 0,
                     .futex_value = (uint32_t)syscall_argument(thread->raw->registers, FUTEX_VALUE),
                     .may_be_forker = !forker || thread->raw->tid == forker,
                     .runs_python = thread->python_state,
                     .control_block = thread->control_block,
                     .held = thread->raw->tid == forker ? (struct held_locks){.count = 0} : thread->held,
                 });
    }
    return threads;
}
