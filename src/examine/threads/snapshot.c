#include "examine/threads/snapshot.h"

#include "examine/python/python_holdings.h"
#include "examine/python/python_pools.h"
#include "examine/python/python_thread_names.h"
#include "examine/python/python_waits.h"
#include "examine/threads/waits.h"
#include "target/thread_layout.h"

/* A futex within so many bytes above the stack pointer is a local variable of the call that waits. */
#define LOCAL_VARIABLE_REACH 1024

/* Returns the catalog's stack for the thread's native and Python frames together. */
static uint32_t merged_stack_of(struct snapshot *snapshot, const struct seen_thread *thread)
{
    struct examined_process *process = snapshot->process;
    python_calls calls =
        python_read_calls(process->examiner->catalog, &snapshot->memory, python_version(&process->python),
                          thread->python_state, &snapshot->python_frames);
    uint32_t stack = frames_to_stack(process->examiner, &thread->frames, calls);
    vec_free(&calls);
    return stack;
}

/* Finds all that can be known of a thread without a look at the others. */
static struct seen_thread read_thread(struct snapshot *snapshot, const struct hw_thread *raw)
{
    struct seen_thread thread = {.raw = raw, .view.tid = raw->tid};
    thread.control_block = thread_control_block(&snapshot->memory, raw->thread_pointer);
    thread.frames = unwind_thread(snapshot->process, &snapshot->memory, raw->registers, raw->slots);
    thread.python_state = python_thread_state(snapshot->process, &snapshot->memory, raw->thread_pointer);
    thread.view.stack = merged_stack_of(snapshot, &thread);

    bool is_timed;
    thread.view.wait = thread_wait_kind(raw, &is_timed);
    if (is_timed)
        thread.view.flags |= WAIT_TIMED;
    vec_each(frame, &thread.frames) {
        if (frame->roles & FRAME_FORK)
            thread.view.flags |= WAIT_IN_FORK;
        if (frame->roles & FRAME_ONCE_CALL && !thread.view.running_once)
            thread.view.running_once = frame->once;
    }
    return thread;
}

struct snapshot snapshot_take(struct examined_process *process, struct target memory,
                              const hw_thread_vec *threads)
{
    struct snapshot snapshot = {.process = process, .memory = memory};
    vec_each(raw, threads)
        vec_push(&snapshot.threads, read_thread(&snapshot, raw));
    /* The vector has stopped growing, so pointers into it now stay good. */
    vec_each(thread, &snapshot.threads) {
        map_put(&snapshot.by_tid, thread_id_key(thread->raw->tid))->pointer = thread;
        map_put(&snapshot.by_inner_tid, thread_id_key(thread->raw->inner_tid))->pointer = thread;
        map_put(&snapshot.by_control_block, control_block_key(thread->control_block))->pointer = thread;
    }
    snapshot_explain_futexes(&snapshot);
    snapshot_explain_python_waits(&snapshot);
    snapshot_explain_pool_waits(&snapshot);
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
        vec_free(&thread->details);
    }
    vec_free(&snapshot->threads);
    target_close(&snapshot->memory);
}

void snapshot_emit(struct snapshot *snapshot, struct event closing)
{
    struct emitter *emitter = snapshot->process->examiner->emitter;
    /* The search for names takes milliseconds, for which a fork would have to wait. */
    if (closing.snapshot.kind != SNAPSHOT_AT_FORK)
        snapshot_name_python_threads(snapshot);
    vec_each(thread, &snapshot->threads) {
        struct event state = thread_view_to_event(&thread->view);
        state.pid = closing.pid;
        emit(emitter, state);
        vec_each(link, &thread->links) {
            link->pid = closing.pid;
            emit(emitter, *link);
        }
        vec_each(detail, &thread->details) {
            detail->pid = closing.pid;
            emit(emitter, *detail);
        }
    }
    closing.type = EVENT_SNAPSHOT;
    emit(emitter, closing);
}

/* Whether the thread waits for work on a futex that will mean the same in a child. */
static bool is_idle_on_lasting_futex(const struct seen_thread *thread)
{
    /* A timed wait may end before the fork happens. */
    if (!wait_traits_of(thread->view.wait)->is_idle || thread->view.flags & WAIT_TIMED)
        return false;
    /* The child gives this thread's stack to a new thread. */
    uint64_t above_sp = thread->view.address - thread->raw->registers[processor->sp];
    return above_sp > LOCAL_VARIABLE_REACH;
}

static struct absent_thread remember_thread(const struct seen_thread *thread, uint32_t forker)
{
    const struct hw_thread *raw = thread->raw;
    struct absent_thread absent = {
        .tid = raw->tid,
        .inner_tid = raw->inner_tid,
        .futex_value = (uint32_t)syscall_argument(raw->registers, FUTEX_VALUE),
        .may_be_forker = !forker || raw->tid == forker,
        .runs_python = thread->python_state != 0,
        .control_block = thread->control_block,
    };
    if (forker && is_idle_on_lasting_futex(thread))
        absent.futex = syscall_argument(raw->registers, FUTEX_WORD);
    /* The thread that forks goes on in the child, and can release its own locks there. */
    if (raw->tid != forker)
        absent.held = thread->held;
    return absent;
}

absent_vec snapshot_remember(struct snapshot *snapshot, uint32_t forker)
{
    absent_vec threads = {0};
    snapshot_find_holdings(snapshot);
    vec_each(thread, &snapshot->threads)
        vec_push(&threads, remember_thread(thread, forker));
    return threads;
}
