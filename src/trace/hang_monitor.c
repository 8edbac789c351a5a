#include "trace/hang_monitor.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include "arch/code.h"
#include "target/processes.h"
#include "trace/code_sync.h"
#include "trace/debugger.h"
#include "trace/introduction.h"

#define SPIN_HINT_REACH 48
/* A wait loop also calls out, so not every sample lands by its pause instruction. */
#define SPIN_MISSES_ALLOWED 3
/* As many times the timeout as a detector may want to wait. */
#define FORK_STAGES 3

struct watched_thread {
    uint64_t switches, children_mark;
    uint64_t still_since, spinning_since, in_fork_since;
    uint8_t spin_misses;
    bool is_spinning, is_in_fork;
    bool is_fork_probed; /* so we will hear when it ends */
    bool is_present;
};

uint64_t hang_monitor_interval(const struct tracer *tracer)
{
    uint64_t longest = tracer->options.only_snapshots ? 100 * MILLISECOND
                       : tracer->options.is_sentinel  ? 2 * SECOND
                                                      : 500 * MILLISECOND;
    return MAX(MIN(tracer->options.hang_timeout / 4, longest), 10 * MILLISECOND);
}

static struct watched_thread *watched(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    struct map_entry *entry = map_put(&tracee->hang.watched, tid);
    if (!entry->pointer) {
        entry->pointer = must_alloc(sizeof(struct watched_thread));
        ((struct watched_thread *)entry->pointer)->still_since = tracer->emitter.time;
    }
    return entry->pointer;
}

void hang_monitor_enter_fork(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    struct watched_thread *thread = watched(tracer, tracee, tid);
    thread->is_in_fork = thread->is_fork_probed = true;
    thread->in_fork_since = tracer->emitter.time;
}

void hang_monitor_leave_fork(struct tracee *tracee, uint32_t tid)
{
    struct watched_thread *thread = map_get_pointer(&tracee->hang.watched, tid);
    if (thread)
        thread->is_in_fork = thread->is_fork_probed = false;
}

/* An exception or a cancellation ends an initializer unseen, but resets its word. */
static void end_stale_initializers(struct tracer *tracer, struct snapshot *snapshot)
{
    enum {
        ONCE_RUNNING = 0x1,
        GUARD_DONE = 0xff
    };
    const struct process *process = model_find_process(tracer->model, snapshot->memory.pid);
    for (size_t i = process ? process->initializers.count : 0; i--;) {
        const struct initializer *initializer = &process->initializers.items[i];
        uint32_t word = target_u32(&snapshot->memory, initializer->word);
        if (initializer->kind == INIT_ONCE ? !(word & ONCE_RUNNING)
                                           : initializer->kind == INIT_GUARD && (!word || word & GUARD_DONE))
            emit(&tracer->emitter, (struct event){.type = EVENT_INIT_END,
                                                  .pid = process->pid,
                                                  .tid = initializer->tid,
                                                  .init.word = initializer->word});
    }
}

void hang_monitor_snapshot_at_fork(struct tracer *tracer, struct tracee *tracee,
                                   const struct hw_record *record)
{
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    struct snapshot snapshot = tracee_snapshot(tracer, tracee, &threads);
    end_stale_initializers(tracer, &snapshot);
    tracee->hang.at_own_fork = snapshot_remember(&snapshot, record->tid);
    bool is_in_time = kernel_is_paused(tracer->kernel, record);
    tracer_resume(tracer, record, 0);
    if (is_in_time)
        snapshot_emit(
            &snapshot,
            (struct event){.snapshot.kind = SNAPSHOT_AT_FORK, .pid = tracee->pid, .tid = record->tid});
    snapshot_free(&snapshot);
    vec_free(&threads);
}

static bool seems_to_spin(const struct hw_thread *raw)
{
    uint8_t code[2 * SPIN_HINT_REACH];
    struct target memory = live_target(raw->tid, raw->tid, NULL);
    bool spins = raw->registers[HW_SYSCALL] == SYS_sched_yield ||
                 (target_read(&memory, raw->registers[HW_IP] - SPIN_HINT_REACH, code, sizeof(code)) &&
                  code_has_spin_hint(code, sizeof(code)));
    target_close(&memory);
    return spins;
}

static void update(const struct tracer *tracer, const struct tracee *tracee, struct watched_thread *thread,
                   const struct hw_thread *raw)
{
    bool is_stopped = thread_is_stopped(raw);
    if (!thread_is_asleep(raw) || raw->switches != thread->switches || is_stopped)
        thread->still_since = tracer->emitter.time;
    /* Copying a large process takes time, and a process that forks all day is often found inside a fork. */
    bool is_cloning =
        raw->registers[HW_SYSCALL] == SYS_clone && (int64_t)raw->registers[HW_RESULT] == -ENOSYS;
    if (is_stopped || is_cloning || (!thread->is_fork_probed && raw->children_mark != thread->children_mark))
        thread->in_fork_since = tracer->emitter.time;
    thread->switches = raw->switches;
    thread->children_mark = raw->children_mark;

    bool may_spin = tracee->examined.fork.absent.count && !thread_is_asleep(raw) && !is_stopped;
    if (may_spin && seems_to_spin(raw)) {
        thread->spinning_since = thread->is_spinning ? thread->spinning_since : tracer->emitter.time;
        thread->is_spinning = true;
        thread->spin_misses = 0;
    } else if (!may_spin || ++thread->spin_misses > SPIN_MISSES_ALLOWED) {
        thread->is_spinning = false;
    }
}

static void forget_departed(struct tracee *tracee)
{
    u64_vec departed = {0};
    map_each(entry, &tracee->hang.watched) {
        struct watched_thread *thread = entry->pointer;
        if (!thread->is_present)
            vec_push(&departed, entry->key);
        thread->is_present = false;
    }
    vec_each(tid, &departed) {
        free(map_get_pointer(&tracee->hang.watched, *tid));
        map_remove(&tracee->hang.watched, *tid);
    }
    vec_free(&departed);
}

/* Changes whenever another thread has stood still for too long; 0 if none has. */
static uint64_t update_all(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads,
                           bool *needs_stacks)
{
    uint64_t signature = 0, now = tracer->emitter.time, timeout = MAX(tracer->options.hang_timeout, 1);
    vec_each(raw, threads) {
        struct watched_thread *thread = watched(tracer, tracee, raw->tid);
        bool is_timed;
        update(tracer, tracee, thread, raw);
        thread->is_present = true;
        if (thread_wait_kind(raw, &is_timed) == WAIT_FUTEX && !is_timed &&
            now - thread->still_since >= timeout)
            signature += hash_combine(raw->tid, thread->still_since);
        if (thread->is_spinning && now - thread->spinning_since >= timeout)
            signature += hash_combine(raw->tid, thread->spinning_since);
        if (thread->is_in_fork && now - thread->in_fork_since >= timeout)
            signature += hash_combine(thread->in_fork_since,
                                      MIN((now - thread->in_fork_since) / timeout, FORK_STAGES));
        *needs_stacks |= thread->is_in_fork && !thread->is_fork_probed;
    }
    forget_departed(tracee);
    /* The listing cannot show that a thread has begun to wait for the GIL. */
    if (signature && tracee->hang.is_suspect && tracee->examined.python.setting)
        signature += now / timeout;
    return signature;
}

static void add_history(struct tracer *tracer, struct tracee *tracee, struct thread_view *view)
{
    struct watched_thread *thread = watched(tracer, tracee, view->tid);
    bool is_in_fork = view->flags & WAIT_IN_FORK;
    if (!thread->is_fork_probed && thread->is_in_fork != is_in_fork) {
        thread->is_in_fork = is_in_fork;
        thread->in_fork_since =
            wait_traits_of(view->wait)->needs_waking ? thread->still_since : tracer->emitter.time;
    }
    if (thread->is_spinning)
        view->wait = WAIT_SPIN;
    view->stalled = tracer->emitter.time - (is_in_fork            ? thread->in_fork_since
                                            : thread->is_spinning ? thread->spinning_since
                                                                  : thread->still_since);
}

/* A thread that waits for the GIL wakes all the time, but gets no further than the holder does. */
static void inherit_gil_stalls(struct snapshot *snapshot)
{
    vec_each(waiter, &snapshot->threads) {
        const struct seen_thread *holder = snapshot_find_thread(snapshot, waiter->view.owner.tid);
        if (waiter->view.wait == WAIT_GIL && holder && !(waiter->view.flags & WAIT_IN_FORK))
            waiter->view.stalled = holder->view.stalled;
    }
}

/* Whether these threads would be a hang if they stayed as they are. Idle pools and joins are not. */
static bool may_be_hang(const struct snapshot *snapshot)
{
    bool is_any = false, is_frozen = snapshot->process->fork.absent.count;
    vec_each(thread, &snapshot->threads) {
        const struct thread_view *view = &thread->view;
        bool is_stuck =
            wait_traits_of(view->wait)->needs_waking && !(view->flags & (WAIT_TIMED | WAIT_OTHER_PROCESS));
        const struct seen_thread *owner = snapshot_find_thread(snapshot, view->owner.tid);
        bool joins_a_joiner = view->wait == WAIT_JOIN && owner && owner->view.wait == WAIT_JOIN;
        is_frozen &= is_stuck || view->wait == WAIT_SPIN;
        is_any |= view->flags & WAIT_IN_FORK ||
                  (is_stuck && wait_traits_of(view->wait)->is_for_lock && view->wait != WAIT_GIL) ||
                  joins_a_joiner;
    }
    return is_any || is_frozen;
}

static struct event closing_event(const struct tracer *tracer, struct snapshot *snapshot)
{
    struct event event = {.snapshot.kind = SNAPSHOT_FOR_HANG,
                          .pid = snapshot->memory.pid,
                          .tid = snapshot->memory.pid,
                          .snapshot.hang_timeout = tracer->options.hang_timeout};
    vec_each(absent, &snapshot->process->fork.absent) {
        if (absent->futex && target_u32(&snapshot->memory, absent->futex) != absent->futex_value) {
            event.flags = SNAPSHOT_SIGNALLED_ABSENT_THREAD;
            event.snapshot.signalled_thread = absent->tid;
        }
    }
    struct process_status status;
    if (!process_read_status(event.pid, &status) || status.has_signal_handlers)
        event.flags |= SNAPSHOT_HAS_SIGNAL_HANDLERS;
    return event;
}

static void check(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    bool needs_stacks = !tracee->hang.has_had_snapshot || tracer->options.only_snapshots;
    uint64_t signature = update_all(tracer, tracee, threads, &needs_stacks);
    bool has_news = signature && signature != tracee->hang.last_snapshot_signature;
    tracee->hang.last_snapshot_signature = signature;
    tracee->hang.has_had_snapshot = true;
    if (threads->items[0].is_debugged)
        debugger_note_presence(tracer, tracee);
    tracee->hang.is_suspect &= signature || needs_stacks;
    if (!needs_stacks && !has_news)
        return;

    if (tracer->options.is_sentinel)
        tracee_meet_if_stranger(tracer, tracee);
    struct snapshot snapshot = tracee_snapshot(tracer, tracee, threads);
    vec_each(thread, &snapshot.threads)
        add_history(tracer, tracee, &thread->view);
    inherit_gil_stalls(&snapshot);
    if (!tracee->hang.is_suspect)
        tracee->hang.suspect_since = tracer->emitter.time;
    tracee->hang.is_suspect = may_be_hang(&snapshot);
    if (tracee->hang.is_suspect && has_news) {
        end_stale_initializers(tracer, &snapshot);
        snapshot_emit(&snapshot, closing_event(tracer, &snapshot));
    }
    snapshot_free(&snapshot);
}

void hang_monitor_check_all(struct tracer *tracer)
{
    u64_vec pids = {0};
    map_each(entry, &tracer->tracees)
        vec_push(&pids, entry->key);
    vec_each(pid, &pids) {
        struct tracee *tracee = tracee_find(tracer, (uint32_t)*pid);
        hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
        if (threads.count) {
            tracee->hang.seemed_gone = false;
            check(tracer, tracee, &threads);
        } else if (errno) {
            emit_blind_spot(
                &tracer->emitter,
                "the threads of some processes could not be listed, so a hang may have been missed: %s",
                strerror(errno));
        } else if (!tracer->options.only_snapshots && !tracee->hang.seemed_gone) {
            tracee->hang.seemed_gone = true; /* its last records may still be in the ring */
        } else {
            emit(&tracer->emitter,
                 (struct event){.type = EVENT_EXIT, .pid = tracee->pid, .tid = tracee->pid});
            if (tracee->is_traced)
                kernel_remove_process(tracer->kernel, tracee->pid);
            tracee_remove(tracer, tracee);
        }
        vec_free(&threads);
    }
    vec_free(&pids);
}
