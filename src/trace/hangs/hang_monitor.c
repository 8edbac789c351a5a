#include "trace/hangs/hang_monitor.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>

#include "arch/code.h"
#include "examine/threads/gil.h"
#include "target/processes.h"
#include "trace/hangs/gil_samples.h"
#include "trace/hangs/runtime_calls.h"
#include "trace/hangs/stalls.h"
#include "trace/probing/debugger.h"
#include "trace/processes/announce.h"
#include "trace/processes/image_update.h"

/* How many bytes to either side of a running thread's instruction are searched for a spin-wait. */
#define SPIN_HINT_REACH 48

/* The state for each process is a struct stalls. */
struct hang_monitor {
    struct stall_rules rules;
    bool is_host_wide;
    uint64_t next_round; /* in the session's time */
    uint64_t rounds;
};

static struct hang_monitor *state_of(const struct tracer *tracer)
{
    assert(tracer->states[ACTIVITY_HANG_MONITOR]);
    return tracer->states[ACTIVITY_HANG_MONITOR];
}

static struct stalls *stalls_of(const struct tracee *tracee)
{
    assert(tracee->states[ACTIVITY_HANG_MONITOR]);
    return tracee->states[ACTIVITY_HANG_MONITOR];
}

/* ---- From a listing to a sample ---- */

static bool seems_to_spin(const struct hw_thread *thread)
{
    if (syscall_of(thread->registers) == CALL_YIELD)
        return true;
    uint8_t code[2 * SPIN_HINT_REACH];
    struct target memory = live_target(thread->tid, thread->tid, NULL);
    bool is_read =
        target_read(&memory, thread->registers[processor->ip] - SPIN_HINT_REACH, code, sizeof(code));
    target_close(&memory);
    return is_read && code_has_spin_hint(code, sizeof(code));
}

/* A busy wait is of interest only where the thread that should end it may have been lost in a fork. */
static bool may_lack_threads(const struct tracee *tracee, const struct hw_thread *thread)
{
    /* Which threads a fork has lost is found out only when a process is announced. */
    bool is_forked_main_thread = thread->tid == tracee->pid && thread->task_flags & PF_FORKNOEXEC;
    return tracee->examined.fork.absent.count || (tracee->is_unannounced && is_forked_main_thread);
}

/* Within a process, the operation would have FUTEX_PRIVATE_FLAG. A join has the same one as a shared
 * semaphore, so that counts only in Python, whose multiprocessing makes its locks of those. */
static bool waits_on_shared_lock(const struct tracee *tracee, const struct hw_thread *thread)
{
    uint32_t operation = (uint32_t)syscall_argument(thread->registers, FUTEX_OPERATION);
    bool may_be_semaphore = operation == (FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME);
    return operation == FUTEX_WAIT || (may_be_semaphore && tracee->examined.python.setting);
}

static bool is_cloning(const __u64 *registers)
{
    enum system_call call = syscall_of(registers);
    return (call == CALL_CLONE || call == CALL_CLONE3 || call == CALL_FORK) &&
           !syscall_has_returned(registers);
}

static struct thread_sample sample_thread(const struct tracee *tracee, const struct hw_thread *thread)
{
    const __u64 *registers = thread->registers;
    struct thread_sample sample = {.tid = thread->tid,
                                   .is_asleep = thread_is_asleep(thread),
                                   .is_stopped = thread_is_stopped(thread),
                                   .is_cloning = is_cloning(registers),
                                   .is_main = thread->tid == tracee->pid,
                                   .spin = SPIN_RULED_OUT,
                                   .switches = thread->switches,
                                   .children_mark = thread->children_mark,
                                   .sp = registers[processor->sp]};
    sample.wait = thread_wait_kind(thread, &sample.is_timed);
    sample.has_shared_futex = sample.wait == WAIT_FUTEX && waits_on_shared_lock(tracee, thread);
    if (!sample.is_asleep && !sample.is_stopped && may_lack_threads(tracee, thread))
        sample.spin = seems_to_spin(thread) ? SPIN_SEEN : SPIN_NOT_SEEN;
    return sample;
}

static enum snapshot_need take_sample(struct tracer *tracer, struct tracee *tracee,
                                      const hw_thread_vec *threads)
{
    /* If the tracer was held up, the session's time is behind. A wait that has just begun would then be dated
     * back, and the next sample would count the tracer's delay as a stall of the thread. */
    tracer_advance(tracer, clock_now());
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    struct process_sample sample = {.time = tracer_now(tracer),
                                    .was_found_running = tracee->was_found_running,
                                    .runs_python = tracee->examined.python.setting != 0,
                                    .has_lost_child = process && process->lost_child.pid};
    sample.gil = gil_sample_take(tracer, tracee, threads, &stalls_of(tracee)->gil);
    vec_each(thread, threads)
        vec_push(&sample.threads, sample_thread(tracee, thread));
    enum snapshot_need need = stalls_update(stalls_of(tracee), &state_of(tracer)->rules, &sample);
    vec_free(&sample.threads);
    return need;
}

/* ---- Snapshots ---- */

/* A thread that waits for the GIL wakes all the time, but gets no further than the holder does. */
static void inherit_gil_stalls(struct snapshot *snapshot)
{
    vec_each(waiter, &snapshot->threads) {
        if (waiter->view.wait != WAIT_GIL || waiter->view.flags & WAIT_IN_FORK)
            continue;
        const struct seen_thread *holder = snapshot_find_thread(snapshot, waiter->view.owner.tid);
        if (holder)
            waiter->view.stalled = holder->view.stalled;
    }
}

/* Tells of a thread that has kept the GIL from another for the whole timeout, and still does. */
static void describe_gil_holder(const struct tracer *tracer, const struct stalls *stalls,
                                struct snapshot *snapshot)
{
    if (!stalls->gil_held || stalls->gil_held < tracer->settings.hang_timeout)
        return;
    struct gil gil = gil_read(&snapshot->memory, stalls->gil.address);
    if (!gil.address || gil.switches != stalls->gil.switches)
        return;
    vec_each(thread, &snapshot->threads)
        if (thread->view.tid == stalls->gil.holder)
            seen_thread_add_detail(
                thread, (struct event){.detail = {.kind = DETAIL_GIL_HELD, .number = stalls->gil_held}});
}

struct snapshot hang_monitor_snapshot(struct tracer *tracer, struct tracee *tracee,
                                      const hw_thread_vec *threads)
{
    struct process_status status;
    tracee->examined.fork.awaits_signals =
        !process_read_status(tracee->pid, &status) || status.awaits_signals;
    struct snapshot snapshot = tracee_snapshot(tracer, tracee, threads);
    vec_each(thread, &snapshot.threads)
        stalls_describe_thread(stalls_of(tracee), &thread->view, thread_is_asleep(thread->raw),
                               thread->raw->switches, tracer_now(tracer));
    inherit_gil_stalls(&snapshot);
    describe_gil_holder(tracer, stalls_of(tracee), &snapshot);
    return snapshot;
}

void hang_monitor_emit(const struct tracer *tracer, struct snapshot *snapshot, enum snapshot_kind kind)
{
    uint32_t pid = snapshot->memory.pid;
    struct event closing = {.pid = pid,
                            .tid = pid,
                            .snapshot.kind = kind,
                            .snapshot.hang_timeout = tracer->settings.hang_timeout};
    /* If the futex that a lost thread slept on has changed, the child has tried to wake that thread. */
    vec_each(absent, &snapshot->process->fork.absent) {
        if (absent->futex && target_u32(&snapshot->memory, absent->futex) != absent->futex_value) {
            closing.flags |= SNAPSHOT_SIGNALLED_ABSENT_THREAD;
            closing.snapshot.signalled_thread = absent->tid;
        }
    }
    struct process_status status;
    if (!process_read_status(pid, &status) || status.has_signal_handlers)
        closing.flags |= SNAPSHOT_HAS_SIGNAL_HANDLERS;
    bool has_alarm = snapshot->threads.count && snapshot->threads.items[0].raw->has_alarm;
    if (has_alarm || snapshot->process->fork.awaits_signals)
        closing.flags |= SNAPSHOT_AWAITS_SIGNALS;
    snapshot_emit(snapshot, closing);
}

/* Whether only another thread of its own process can end its wait. */
static bool needs_own_process(const struct thread_view *view)
{
    return wait_traits_of(view->wait)->needs_waking && !(view->flags & (WAIT_TIMED | WAIT_OTHER_PROCESS));
}

/* Whether it waits until another thread has finished something. */
static bool waits_for_work_of_thread(const struct thread_view *view)
{
    bool is_for_pool = view->wait == WAIT_POOL_TASK || view->wait == WAIT_FULL_POOL;
    return view->wait == WAIT_JOIN || (is_for_pool && view->owner.tid && !(view->flags & WAIT_TIMED));
}

/* An idle worker of a pool is not, nor is a thread that joins a working one. */
static bool is_suspicious_thread(const struct snapshot *snapshot, const struct thread_view *view)
{
    if (view->flags & WAIT_IN_FORK || view->wait == WAIT_CONDITION_DESTROY)
        return true;
    /* Such a lock can be no part of a cycle. */
    if (wait_traits_of(view->wait)->hides_owner)
        return false;
    if (waits_for_work_of_thread(view)) {
        const struct seen_thread *joined = snapshot_find_thread(snapshot, view->owner.tid);
        if (joined && waits_for_work_of_thread(&joined->view))
            return true;
    }
    bool waits_for_lock = wait_traits_of(view->wait)->is_for_lock && view->wait != WAIT_GIL;
    return waits_for_lock && needs_own_process(view);
}

/* Whether the wait would be suspicious if no other thread could go on. */
static bool may_be_for_lock(const struct thread_view *view)
{
    return view->wait == WAIT_FUTEX || wait_traits_of(view->wait)->hides_owner;
}

/* Whether these threads would be a hang if they stayed as they are. */
static bool may_be_hang(const struct snapshot *snapshot)
{
    bool are_all_waiting = true;
    bool may_wait_for_lock = false;
    vec_each(thread, &snapshot->threads) {
        if (is_suspicious_thread(snapshot, &thread->view))
            return true;
        if (!needs_own_process(&thread->view) && thread->view.wait != WAIT_SPIN)
            are_all_waiting = false;
        if (may_be_for_lock(&thread->view))
            may_wait_for_lock = true;
    }
    /* They may also all be waiting for a thread that a fork has lost. */
    return are_all_waiting && (may_wait_for_lock || snapshot->process->fork.absent.count);
}

static void take_snapshot(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads,
                          enum snapshot_need need)
{
    struct snapshot snapshot = hang_monitor_snapshot(tracer, tracee, threads);
    bool is_suspect = may_be_hang(&snapshot);
    stalls_note_snapshot(stalls_of(tracee), is_suspect, tracer_now(tracer));
    bool may_starve_of_gil = stalls_of(tracee)->gil_held > 0;
    if ((is_suspect || may_starve_of_gil) && need == SNAPSHOT_TO_REPORT) {
        runtime_calls_end_abandoned_initializers(tracer, &snapshot.memory);
        hang_monitor_emit(tracer, &snapshot, SNAPSHOT_FOR_HANG);
    }
    snapshot_free(&snapshot);
}

static void announce_and_take_snapshot(struct tracer *tracer, struct tracee *tracee, enum snapshot_need need)
{
    tracee_announce_if_new(tracer, tracee);
    /* The listing of the whole host has aged by now. */
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    if (threads.count)
        take_snapshot(tracer, tracee, &threads, need);
    vec_free(&threads);
}

/* ---- Rounds ---- */

static void check_process(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    enum snapshot_need need = take_sample(tracer, tracee, threads);
    if (threads->items[0].is_debugged)
        debugger_note_presence(tracer, tracee);
    if (need == SNAPSHOT_NOT_NEEDED)
        return;
    if (state_of(tracer)->is_host_wide)
        announce_and_take_snapshot(tracer, tracee, need);
    else
        take_snapshot(tracer, tracee, threads, need);
}

/* It may remove the tracee. */
static void note_process_gone(struct tracer *tracer, struct tracee *tracee)
{
    /* Its last records may still be in the ring, so it gets one more round. */
    if (tracer_has_ring(tracer) && !tracee->seems_gone) {
        tracee->seems_gone = true;
        return;
    }
    tracee_emit(tracer, tracee, (struct event){.type = EVENT_EXIT});
    if (tracee->is_traced)
        kernel_remove_process(tracer->kernel, tracee->pid);
    tracee_remove(tracer, tracee);
}

/* A zeroed one has no process. */
struct host_listing {
    hw_thread_vec threads;
    struct map first_of_pid; /* to an index + 1 */
};

static int by_process_with_main_thread_first(const void *a, const void *b)
{
    const struct hw_thread *first = a;
    const struct hw_thread *second = b;
    if (first->pid != second->pid)
        return COMPARE(first->pid, second->pid);
    /* Once ids have wrapped, a tid may be below its pid. The unsigned difference then wraps too. */
    return COMPARE(first->tid - first->pid, second->tid - second->pid);
}

static struct host_listing list_host(const struct tracer *tracer)
{
    struct host_listing host = {.threads = kernel_list_threads(tracer->kernel, 0)};
    vec_sort(&host.threads, by_process_with_main_thread_first);
    for (size_t i = host.threads.count; i--;)
        if (host.threads.items[i].pid)
            map_put(&host.first_of_pid, host.threads.items[i].pid)->value = i + 1;
    return host;
}

/* Asks the kernel if the host's listing lacks the process, and then sets errno as
 * kernel_list_threads() does. */
static hw_thread_vec list_process(const struct tracer *tracer, const struct host_listing *host, uint32_t pid)
{
    size_t first_plus_one = map_get(&host->first_of_pid, pid);
    if (!first_plus_one)
        return kernel_list_threads(tracer->kernel, pid);
    hw_thread_vec threads = {0};
    for (size_t i = first_plus_one - 1; i < host->threads.count && host->threads.items[i].pid == pid; i++)
        vec_push(&threads, host->threads.items[i]);
    return threads;
}

static void check_all_processes(struct tracer *tracer)
{
    /* One listing of the host costs far less than one for each of its processes. An old kernel goes through
     * the whole host for every listing. */
    struct host_listing host = {0};
    if (state_of(tracer)->is_host_wide || tracer->kernel->support == SUPPORT_OLD)
        host = list_host(tracer);
    u32_vec pids = tracer_list_pids(tracer);
    vec_each(pid, &pids) {
        struct tracee *tracee = tracee_find(tracer, *pid);
        hw_thread_vec threads = list_process(tracer, &host, *pid);
        if (threads.count) {
            tracee->seems_gone = false;
            check_process(tracer, tracee, &threads);
        } else if (errno) {
            emit_blind_spot(
                &tracer->emitter,
                "the threads of some processes could not be listed, so a hang may have been missed: %s",
                strerror(errno));
        } else {
            note_process_gone(tracer, tracee);
        }
        vec_free(&threads);
    }
    vec_free(&pids);
    vec_free(&host.threads);
    map_free(&host.first_of_pid);
}

static void run_round_if_due(struct tracer *tracer)
{
    struct hang_monitor *monitor = state_of(tracer);
    if (tracer_now(tracer) < monitor->next_round)
        return;
    check_all_processes(tracer);
    monitor->rounds++;
    monitor->next_round = tracer_now(tracer) + monitor->rules.interval;
}

/* ---- For others ---- */

uint64_t hang_monitor_rounds(const struct tracer *tracer)
{
    return state_of(tracer)->rounds;
}

static bool has_reported_hang(const struct tracer *tracer, const struct tracee *tracee, bool counts_warnings)
{
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    if (!process)
        return false;
    map_each(entry, &process->threads) {
        const struct thread *thread = entry->pointer;
        if (thread->is_hang_reported || (counts_warnings && thread->is_possible_hang_reported))
            return true;
    }
    return false;
}

bool hang_monitor_has_suspects(const struct tracer *tracer)
{
    map_each(entry, &tracer->tracees) {
        const struct tracee *tracee = entry->pointer;
        if (stalls_may_become_hang(stalls_of(tracee), &state_of(tracer)->rules, tracer_now(tracer)) &&
            !has_reported_hang(tracer, tracee, /*counts_warnings=*/false))
            return true;
        if (stalls_may_starve_of_gil(stalls_of(tracee), &state_of(tracer)->rules) &&
            !has_reported_hang(tracer, tracee, /*counts_warnings=*/true))
            return true;
    }
    return false;
}

uint64_t hang_monitor_family_signature(const struct tracee *tracee)
{
    return stalls_of(tracee)->family_signature;
}

void hang_monitor_enter_fork(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    stalls_enter_fork(stalls_of(tracee), tid, tracer_now(tracer));
}

void hang_monitor_leave_fork(struct tracee *tracee, uint32_t tid)
{
    stalls_leave_fork(stalls_of(tracee), tid);
}

static void begin(struct tracer *tracer)
{
    if (tracer->kernel->support == SUPPORT_NONE)
        emit_blind_spot(&tracer->emitter,
                        "without BPF a running thread has no stack, and a wait on a socket is never taken "
                        "for a hang; `heapwarden doctor` says what is missing");
}

static void forget_program(struct tracee *tracee)
{
    stalls_free(stalls_of(tracee));
}

static const struct activity hang_monitor_activity = {
    .id = ACTIVITY_HANG_MONITOR,
    .state_size = sizeof(struct hang_monitor),
    .process_state_size = sizeof(struct stalls),
    .begin = begin,
    .caught_up = run_round_if_due,
    .forget_program = forget_program,
};

void hang_monitor_add(struct tracer *tracer, struct hang_parameters parameters)
{
    struct hang_monitor *monitor = tracer_add_activity(tracer, &hang_monitor_activity);
    uint64_t timeout = tracer->settings.hang_timeout;
    monitor->rules = (struct stall_rules){.timeout = timeout,
                                          .interval = stalls_interval(timeout, parameters.longest_interval),
                                          .notices_polling = parameters.notices_polling,
                                          .follows_suspects = parameters.follows_suspects};
    monitor->is_host_wide = parameters.is_host_wide;
    tracer->poll.idle_wait = MIN(tracer->poll.idle_wait, monitor->rules.interval);
}
