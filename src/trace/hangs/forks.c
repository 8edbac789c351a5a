#include "trace/hangs/forks.h"

#include "trace/hangs/hang_monitor.h"
#include "trace/hangs/runtime_calls.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"

/* The state for each process: its other threads, at its latest fork. */
static absent_vec *threads_at_fork(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_FORKS];
}

/* The snapshot is *late* on a kernel that cannot pause, where the fork is over by now. */
static void snapshot_other_threads(struct tracer *tracer, struct tracee *tracee,
                                   const struct hw_record *record)
{
    bool is_late = !record->ticket;
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    struct snapshot snapshot = tracee_snapshot(tracer, tracee, &threads);
    if (!is_late)
        runtime_calls_end_abandoned_initializers(tracer, &snapshot.memory);
    *threads_at_fork(tracee) = snapshot_remember(&snapshot, record->tid);
    bool has_pause_held = kernel_is_paused(tracer->kernel, record);
    tracer_resume(tracer, record, 0);

    struct event closing = {.pid = tracee->pid, .tid = record->tid, .snapshot.kind = SNAPSHOT_AT_FORK};
    if (is_late) {
        closing.flags = SNAPSHOT_LATE;
        /* The child's copy of a futex may be older than the value that we have read. */
        vec_each(absent, threads_at_fork(tracee))
            absent->futex = 0;
    }
    if (has_pause_held || is_late)
        snapshot_emit(&snapshot, closing);
    snapshot_free(&snapshot);
    vec_free(&threads);
}

static void handle_fork_begin(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    uint32_t stack = record_stack(tracer, tracee, record, size).stack;
    emit(&tracer->emitter,
         (struct event){.type = EVENT_FORK_BEGIN, .pid = record->pid, .tid = record->tid, .stack = stack});
    hang_monitor_enter_fork(tracer, tracee, record->tid);
    vec_free(threads_at_fork(tracee));
    bool has_missed_pause = !record->ticket && !tracer_lacks_pauses(tracer);
    if (record->flags & HW_THREADED && !has_missed_pause)
        snapshot_other_threads(tracer, tracee, record);
}

static void handle_fork_end(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    (void)size;
    hang_monitor_leave_fork(tracee, record->tid);
    emit(&tracer->emitter, (struct event){.type = EVENT_FORK_END, .pid = record->pid, .tid = record->tid});
}

/* It is not, if it has made the system call itself. */
static bool is_in_fork_function(const struct tracer *tracer, const struct tracee *tracee, uint32_t tid)
{
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    const struct thread *thread = process ? map_get_pointer(&process->threads, tid) : NULL;
    return thread && thread->fork;
}

static void inherit(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                    const struct hw_record *record)
{
    if (child->shares_memory)
        return;
    /* A parent with only one thread may itself lack some from an earlier fork. */
    const absent_vec *absent =
        record->flags & HW_THREADED ? threads_at_fork(parent) : &parent->examined.fork.absent;
    vec_append(&child->examined.fork.absent, absent);
    /* The child starts inside that function, where its own fork handlers may hang. */
    if (is_in_fork_function(tracer, parent, record->tid))
        hang_monitor_enter_fork(tracer, child, child->pid);
}

static void forget_program(struct tracee *tracee)
{
    vec_free(threads_at_fork(tracee));
}

static const struct activity forks_activity = {
    .id = ACTIVITY_FORKS,
    .process_state_size = sizeof(absent_vec),
    .on_record = {[HW_FORK_BEGIN] = handle_fork_begin, [HW_FORK_END] = handle_fork_end},
    .inherit = inherit,
    .forget_program = forget_program,
};

void forks_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &forks_activity);
}
