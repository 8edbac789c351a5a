#include "trace/hangs/hang_monitor.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>

#include "arch/code.h"
#include "target/processes.h"
#include "trace/probing/debugger.h"
#include "trace/processes/announce.h"
#include "trace/processes/image_update.h"

#define SPIN_HINT_REACH 48
/* A wait loop also calls out, so not every sample lands by its pause instruction. */
#define SPIN_MISSES_ALLOWED 3
/* As many times the timeout as a detector may want to wait. */
#define FORK_STAGES 3
#define INTERVALS_COUNTED_FOR_A_LOOK 2

struct watched_thread {
    uint64_t switches, children_mark, sp;
    uint64_t polling_since; /* with that stack pointer */
    uint64_t still_since, spinning_since, in_fork_since;
    uint64_t looked_at;
    uint8_t spin_misses;
    bool is_spinning, is_polling, is_in_fork;
    bool is_fork_probed; /* so we will hear when it ends */
    bool is_present;
};

uint64_t hang_monitor_interval(const struct tracer *tracer)
{
    uint64_t longest = tracer->options.mode == KERNEL_SNAPSHOTS  ? 100 * MILLISECOND
                       : tracer->options.mode == KERNEL_SENTINEL ? 2 * SECOND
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
    thread->in_fork_since = thread->looked_at = tracer->emitter.time;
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
    if (record->ticket)
        end_stale_initializers(tracer, &snapshot);
    tracee->hang.at_own_fork = snapshot_remember(&snapshot, record->tid);
    bool is_in_time = kernel_is_paused(tracer->kernel, record), is_late = !record->ticket;
    tracer_resume(tracer, record, 0);
    /* The child's copy of a word may be older than what we have read. */
    vec_each(absent, &tracee->hang.at_own_fork)
        absent->futex = is_late ? 0 : absent->futex;
    if (is_in_time || is_late)
        snapshot_emit(&snapshot, (struct event){.snapshot.kind = SNAPSHOT_AT_FORK,
                                                .flags = is_late ? SNAPSHOT_LATE : 0,
                                                .pid = tracee->pid,
                                                .tid = record->tid});
    snapshot_free(&snapshot);
    vec_free(&threads);
}

static bool seems_to_spin(const struct hw_thread *raw)
{
    uint8_t code[2 * SPIN_HINT_REACH];
    struct target memory = live_target(raw->tid, raw->tid, NULL);
    bool spins = syscall_of(raw->registers) == CALL_YIELD ||
                 (target_read(&memory, raw->registers[processor->ip] - SPIN_HINT_REACH, code, sizeof(code)) &&
                  code_has_spin_hint(code, sizeof(code)));
    target_close(&memory);
    return spins;
}

/* While the tracer was stopped or behind, a thread that has run may have been waiting for it. */
static void discount_our_delay(const struct tracer *tracer, struct watched_thread *thread)
{
    uint64_t unseen = tracer->emitter.time - MAX(thread->looked_at, thread->in_fork_since);
    thread->in_fork_since +=
        unseen - MIN(unseen, INTERVALS_COUNTED_FOR_A_LOOK * hang_monitor_interval(tracer));
}

static void update(const struct tracer *tracer, const struct tracee *tracee, struct watched_thread *thread,
                   const struct hw_thread *raw)
{
    bool is_stopped = thread_is_stopped(raw);
    if (!thread_is_asleep(raw) || raw->switches != thread->switches || is_stopped)
        thread->still_since = tracer->emitter.time;
    if (thread->is_fork_probed && thread->still_since > thread->looked_at)
        discount_our_delay(tracer, thread);
    thread->looked_at = tracer->emitter.time;
    /* Copying a large process takes time, and a process that forks all day is often found inside a fork. */
    bool is_cloning = syscall_of(raw->registers) == CALL_CLONE && !syscall_has_returned(raw->registers);
    if (is_stopped || is_cloning || (!thread->is_fork_probed && raw->children_mark != thread->children_mark))
        thread->in_fork_since = tracer->emitter.time;
    bool is_timed, is_sentinel = tracer->options.mode == KERNEL_SENTINEL;
    enum wait_kind wait = thread_wait_kind(raw, &is_timed);
    bool is_polling = is_sentinel && raw->registers[processor->sp] == thread->sp &&
                      (wait == WAIT_NOTHING || (raw->switches != thread->switches &&
                                                (wait == WAIT_SLEEP || (wait == WAIT_FUTEX && is_timed))));
    /* It is awake, and a little higher up, for a moment in each round. */
    if (!is_polling && (wait != WAIT_NOTHING || !thread->polling_since)) {
        thread->polling_since = tracer->emitter.time;
        thread->sp = raw->registers[processor->sp];
    }
    thread->is_polling = is_polling || (wait == WAIT_NOTHING && thread->is_polling);
    thread->sp = thread->is_polling ? thread->sp : raw->registers[processor->sp];
    thread->switches = raw->switches;
    thread->children_mark = raw->children_mark;

    /* The sentinel learns what a fork has left behind only once it has a reason to look. */
    bool may_miss_threads =
        tracee->examined.fork.absent.count || (is_sentinel && tracee->sighted.is_stranger &&
                                               raw->tid == tracee->pid && raw->task_flags & PF_FORKNOEXEC);
    bool may_spin = may_miss_threads && !thread_is_asleep(raw) && !is_stopped;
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
        /* One look shows whether that is in a fork handler. */
        if (thread->is_polling && now - thread->polling_since >= timeout)
            signature += hash_combine(raw->tid, thread->sp);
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

struct event hang_monitor_closing_event(const struct tracer *tracer, struct snapshot *snapshot,
                                        enum snapshot_kind kind)
{
    struct event event = {.snapshot.kind = kind,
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
    bool has_alarm = snapshot->threads.count && snapshot->threads.items[0].raw->has_alarm;
    event.flags |= snapshot->process->fork.awaits_signals || has_alarm ? SNAPSHOT_AWAITS_SIGNALS : 0;
    return event;
}

struct snapshot hang_monitor_snapshot(struct tracer *tracer, struct tracee *tracee,
                                      const hw_thread_vec *threads)
{
    struct process_status status;
    tracee->examined.fork.awaits_signals =
        !process_read_status(tracee->pid, &status) || status.awaits_signals;
    struct snapshot snapshot = tracee_snapshot(tracer, tracee, threads);
    vec_each(thread, &snapshot.threads) {
        /* It may have moved since the last check. */
        struct watched_thread *history = watched(tracer, tracee, thread->view.tid);
        if (history->switches != thread->raw->switches || !thread_is_asleep(thread->raw))
            history->still_since = tracer->emitter.time;
        add_history(tracer, tracee, &thread->view);
    }
    inherit_gil_stalls(&snapshot);
    return snapshot;
}

/* Whether it has stood still so long that only another process could be its way out. A process whose child
 * was killed may have helper threads that go on. */
static uint64_t family_signature(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    uint64_t all = 0, some = 0;
    bool are_all_still = true;
    vec_each(raw, threads) {
        const struct watched_thread *thread = watched(tracer, tracee, raw->tid);
        bool is_timed, is_still = tracer->emitter.time - thread->still_since >= tracer->options.hang_timeout;
        enum wait_kind wait = thread_wait_kind(raw, &is_timed);
        uint64_t mark = hash_combine(raw->tid, thread->still_since);
        is_still &= !is_timed && wait != WAIT_SLEEP && wait != WAIT_SIGNAL;
        are_all_still &= is_still;
        all += mark;
        bool may_be_shared =
            wait == WAIT_FUTEX && (uint32_t)syscall_argument(raw->registers, FUTEX_OPERATION) == FUTEX_WAIT;
        some +=
            is_still && (may_be_shared || (raw->tid == tracee->pid && (tracee->examined.python.setting ||
                                                                       (process && process->lost_child.pid))))
                ? mark
                : 0;
    }
    return are_all_still ? all : some;
}

static void take_snapshot(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads,
                          bool has_news)
{
    struct snapshot snapshot = hang_monitor_snapshot(tracer, tracee, threads);
    if (!tracee->hang.is_suspect)
        tracee->hang.suspect_since = tracer->emitter.time;
    tracee->hang.is_suspect = may_be_hang(&snapshot);
    if (tracee->hang.is_suspect && has_news) {
        end_stale_initializers(tracer, &snapshot);
        snapshot_emit(&snapshot, hang_monitor_closing_event(tracer, &snapshot, SNAPSHOT_FOR_HANG));
    }
    snapshot_free(&snapshot);
}

static void check(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    bool needs_stacks = !tracee->hang.has_had_snapshot ||
                        (tracer->options.mode == KERNEL_SNAPSHOTS && tracee->hang.is_suspect);
    uint64_t signature = update_all(tracer, tracee, threads, &needs_stacks);
    bool has_news = signature && signature != tracee->hang.last_snapshot_signature;
    tracee->hang.last_snapshot_signature = signature;
    tracee->hang.has_had_snapshot = true;
    tracee->hang.family_signature = family_signature(tracer, tracee, threads);
    if (threads->items[0].is_debugged)
        debugger_note_presence(tracer, tracee);
    tracee->hang.is_suspect &= signature || needs_stacks;
    if (!needs_stacks && !has_news)
        return;
    if (tracer->options.mode != KERNEL_SENTINEL) {
        take_snapshot(tracer, tracee, threads, has_news);
        return;
    }
    tracee_meet_if_stranger(tracer, tracee);
    /* The host's listing has aged by now. */
    hw_thread_vec fresh = kernel_list_threads(tracer->kernel, tracee->pid);
    if (fresh.count)
        take_snapshot(tracer, tracee, &fresh, has_news);
    vec_free(&fresh);
}

static int by_process(const void *a, const void *b)
{
    const struct hw_thread *first = a, *second = b;
    int order = COMPARE(first->pid, second->pid);
    return order ? order : COMPARE(first->tid - first->pid, second->tid - second->pid);
}

/* One listing of all costs far less than one for each process. */
struct host_listing {
    hw_thread_vec threads;
    struct map first_of_pid; /* index + 1 */
};

static struct host_listing list_host(const struct tracer *tracer)
{
    struct host_listing host = {.threads = kernel_list_threads(tracer->kernel, 0)};
    vec_sort(&host.threads, by_process);
    for (size_t i = host.threads.count; i--;)
        if (host.threads.items[i].pid)
            map_put(&host.first_of_pid, host.threads.items[i].pid)->value = i + 1;
    return host;
}

static hw_thread_vec list_process(const struct tracer *tracer, const struct host_listing *host, uint32_t pid)
{
    size_t first = map_get(&host->first_of_pid, pid);
    hw_thread_vec threads = first ? (hw_thread_vec){0} : kernel_list_threads(tracer->kernel, pid);
    for (size_t i = first - 1; i < host->threads.count && host->threads.items[i].pid == pid; i++)
        vec_push(&threads, host->threads.items[i]);
    return threads;
}

void hang_monitor_check_all(struct tracer *tracer)
{
    u64_vec pids = {0};
    struct host_listing host =
        tracer->options.mode == KERNEL_SENTINEL || tracer->kernel->support == SUPPORT_OLD
            ? list_host(tracer)
            : (struct host_listing){0};
    map_each(entry, &tracer->tracees)
        vec_push(&pids, entry->key);
    vec_each(pid, &pids) {
        struct tracee *tracee = tracee_find(tracer, (uint32_t)*pid);
        hw_thread_vec threads = list_process(tracer, &host, tracee->pid);
        if (threads.count) {
            tracee->hang.seemed_gone = false;
            check(tracer, tracee, &threads);
        } else if (errno) {
            emit_blind_spot(
                &tracer->emitter,
                "the threads of some processes could not be listed, so a hang may have been missed: %s",
                strerror(errno));
        } else if (tracer->options.mode != KERNEL_SNAPSHOTS && !tracee->hang.seemed_gone) {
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
    vec_free(&host.threads);
    map_free(&host.first_of_pid);
}
