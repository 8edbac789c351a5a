#include "capture/watcher.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include "capture/debugger.h"
#include "capture/look.h"
#include "capture/processes.h"
#include "capture/sentinel.h"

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

uint64_t watcher_interval(const struct capture *capture)
{
    uint64_t longest = capture->options.only_looks    ? 100 * MILLISECOND
                       : capture->options.is_sentinel ? 2 * SECOND
                                                      : 500 * MILLISECOND;
    return MAX(MIN(capture->options.hang_timeout / 4, longest), 10 * MILLISECOND);
}

static struct watched_thread *watched(struct capture *capture, struct tracee *tracee, uint32_t tid)
{
    struct map_entry *entry = map_put(&tracee->watched, tid);
    if (!entry->pointer) {
        entry->pointer = must_alloc(sizeof(struct watched_thread));
        ((struct watched_thread *)entry->pointer)->still_since = capture->time;
    }
    return entry->pointer;
}

void watcher_enter_fork(struct capture *capture, struct tracee *tracee, uint32_t tid)
{
    struct watched_thread *thread = watched(capture, tracee, tid);
    thread->is_in_fork = thread->is_fork_probed = true;
    thread->in_fork_since = capture->time;
}

void watcher_leave_fork(struct tracee *tracee, uint32_t tid)
{
    struct watched_thread *thread = map_get_pointer(&tracee->watched, tid);
    if (thread)
        thread->is_in_fork = thread->is_fork_probed = false;
}

/* An exception or a cancellation ends an initializer unseen, but resets its word. */
static void end_stale_initializers(struct capture *capture, struct look *look)
{
    enum {
        ONCE_RUNNING = 0x1,
        GUARD_DONE = 0xff
    };
    const struct process *process = model_find_process(capture->model, look->tracee->pid);
    for (size_t i = process ? process->initializers.count : 0; i--;) {
        const struct initializer *initializer = &process->initializers.items[i];
        uint32_t word = target_u32(&look->memory, initializer->word);
        if (initializer->kind == INIT_ONCE ? !(word & ONCE_RUNNING)
                                           : initializer->kind == INIT_GUARD && (!word || word & GUARD_DONE))
            capture_emit(capture, (struct event){.type = EVENT_INIT_END,
                                                 .pid = process->pid,
                                                 .tid = initializer->tid,
                                                 .address = initializer->word});
    }
}

void watcher_look_at_fork(struct capture *capture, struct tracee *tracee, const struct hw_record *record)
{
    hw_thread_vec threads = kernel_list_threads(capture->kernel, tracee->pid);
    struct look look = look_take(capture, tracee, &threads);
    end_stale_initializers(capture, &look);
    tracee->at_own_fork = look_remember(&look, record->tid);
    bool is_in_time = kernel_is_holding(capture->kernel, record);
    capture_answer(capture, record, 0);
    if (is_in_time)
        look_emit(&look, (struct event){.detail = LOOK_AT_FORK, .pid = tracee->pid, .tid = record->tid});
    look_free(&look);
    vec_free(&threads);
}

static bool run_same_program(const struct tracee *a, const struct tracee *b)
{
    return a->loaded.count && b->loaded.count && a->loaded.items[0].file == b->loaded.items[0].file &&
           a->loaded.items[0].start == b->loaded.items[0].start;
}

void watcher_look_at_parent(struct capture *capture, struct tracee *child)
{
    struct process_status status = {0};
    process_read_status(child->pid, &status);
    struct tracee parent = {.pid = status.parent, .is_silent = true};
    hw_thread_vec threads = {0};
    if (parent.pid)
        tracee_sync(capture, &parent, parent.pid, 0);
    if (run_same_program(&parent, child))
        threads = kernel_list_threads(capture->kernel, parent.pid);
    /* A lone thread is the one that forked. */
    threads.count = threads.count > 1 ? threads.count : 0;
    struct look look = look_take(capture, &parent, &threads);
    child->absent = look_remember(&look, 0);
    look_emit(&look, (struct event){.detail = LOOK_AT_PARENT, .pid = child->pid, .tid = child->pid});
    look_free(&look);
    vec_free(&threads);
    tracee_drop_image(&parent);
}

static bool seems_to_spin(const struct hw_thread *raw)
{
    uint8_t code[2 * SPIN_HINT_REACH];
    struct target_memory memory = {.tid = raw->tid};
    bool spins = raw->registers[HW_SYSCALL] == SYS_sched_yield ||
                 (target_read(&memory, raw->registers[HW_RIP] - SPIN_HINT_REACH, code, sizeof(code)) &&
                  code_has_spin_hint(code, sizeof(code)));
    target_memory_free(&memory);
    return spins;
}

static void update(const struct capture *capture, const struct tracee *tracee, struct watched_thread *thread,
                   const struct hw_thread *raw)
{
    bool is_stopped = thread_is_stopped(raw);
    if (!thread_is_asleep(raw) || raw->switches != thread->switches || is_stopped)
        thread->still_since = capture->time;
    /* Copying a large process takes time, and a process that forks all day is often found inside a fork. */
    bool is_cloning = raw->registers[HW_SYSCALL] == SYS_clone && (int64_t)raw->registers[HW_RAX] == -ENOSYS;
    if (is_stopped || is_cloning || (!thread->is_fork_probed && raw->children_mark != thread->children_mark))
        thread->in_fork_since = capture->time;
    thread->switches = raw->switches;
    thread->children_mark = raw->children_mark;

    bool may_spin = tracee->absent.count && !thread_is_asleep(raw) && !is_stopped;
    if (may_spin && seems_to_spin(raw)) {
        thread->spinning_since = thread->is_spinning ? thread->spinning_since : capture->time;
        thread->is_spinning = true;
        thread->spin_misses = 0;
    } else if (!may_spin || ++thread->spin_misses > SPIN_MISSES_ALLOWED) {
        thread->is_spinning = false;
    }
}

static void forget_departed(struct tracee *tracee)
{
    u64_vec departed = {0};
    map_each(entry, &tracee->watched) {
        struct watched_thread *thread = entry->pointer;
        if (!thread->is_present)
            vec_push(&departed, entry->key);
        thread->is_present = false;
    }
    vec_each(tid, &departed) {
        free(map_get_pointer(&tracee->watched, *tid));
        map_remove(&tracee->watched, *tid);
    }
    vec_free(&departed);
}

/* Changes whenever another thread has stood still for too long; 0 if none has. */
static uint64_t update_all(struct capture *capture, struct tracee *tracee, const hw_thread_vec *threads,
                           bool *needs_stacks)
{
    uint64_t signature = 0, now = capture->time, timeout = MAX(capture->options.hang_timeout, 1);
    vec_each(raw, threads) {
        struct watched_thread *thread = watched(capture, tracee, raw->tid);
        bool is_timed;
        update(capture, tracee, thread, raw);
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
    if (signature && tracee->is_suspect && tracee->python)
        signature += now / timeout;
    return signature;
}

static void add_history(struct capture *capture, struct tracee *tracee, struct thread_view *view)
{
    struct watched_thread *thread = watched(capture, tracee, view->tid);
    bool is_in_fork = view->flags & WAIT_IN_FORK;
    if (!thread->is_fork_probed && thread->is_in_fork != is_in_fork) {
        thread->is_in_fork = is_in_fork;
        thread->in_fork_since = view->wait >= WAIT_FUTEX ? thread->still_since : capture->time;
    }
    if (thread->is_spinning)
        view->wait = WAIT_SPIN;
    view->stalled = capture->time - (is_in_fork            ? thread->in_fork_since
                                     : thread->is_spinning ? thread->spinning_since
                                                           : thread->still_since);
}

/* A thread that waits for the GIL wakes all the time, but gets no further than the holder does. */
static void inherit_gil_stalls(struct look *look)
{
    vec_each(waiter, &look->threads) {
        const struct seen_thread *holder = look_find_thread(look, waiter->view.owner);
        if (waiter->view.wait == WAIT_GIL && holder && !(waiter->view.flags & WAIT_IN_FORK))
            waiter->view.stalled = holder->view.stalled;
    }
}

/* Whether these threads would be a hang if they stayed as they are. Idle pools and joins are not. */
static bool may_be_hang(const struct look *look)
{
    bool is_any = false, is_frozen = look->tracee->absent.count;
    vec_each(thread, &look->threads) {
        const struct thread_view *view = &thread->view;
        bool is_stuck = view->wait >= WAIT_FUTEX && !(view->flags & (WAIT_TIMED | WAIT_OTHER_PROCESS));
        const struct seen_thread *owner = look_find_thread(look, view->owner);
        bool joins_a_joiner = view->wait == WAIT_JOIN && owner && owner->view.wait == WAIT_JOIN;
        is_frozen &= is_stuck || view->wait == WAIT_SPIN;
        is_any |= view->flags & WAIT_IN_FORK ||
                  (is_stuck && view->wait > WAIT_JOIN && view->wait != WAIT_GIL) || joins_a_joiner;
    }
    return is_any || is_frozen;
}

static struct event closing_event(struct look *look)
{
    struct event event = {.detail = LOOK_FOR_HANG,
                          .pid = look->tracee->pid,
                          .tid = look->tracee->pid,
                          .size = look->capture->options.hang_timeout};
    vec_each(absent, &look->tracee->absent) {
        if (absent->futex && target_u32(&look->memory, absent->futex) != absent->futex_value) {
            event.flags = LOOK_SIGNALLED_ABSENT_THREAD;
            event.other = absent->tid;
        }
    }
    struct process_status status;
    if (!process_read_status(event.pid, &status) || status.has_signal_handlers)
        event.flags |= LOOK_HAS_SIGNAL_HANDLERS;
    return event;
}

static void check(struct capture *capture, struct tracee *tracee, const hw_thread_vec *threads)
{
    bool needs_stacks = !tracee->was_looked_at || capture->options.only_looks;
    uint64_t signature = update_all(capture, tracee, threads, &needs_stacks);
    bool has_news = signature && signature != tracee->last_look_signature;
    tracee->last_look_signature = signature;
    tracee->was_looked_at = true;
    if (threads->items[0].is_debugged)
        debugger_note_presence(capture, tracee);
    tracee->is_suspect &= signature || needs_stacks;
    if (!needs_stacks && !has_news)
        return;

    if (capture->options.is_sentinel)
        sentinel_introduce(capture, tracee);
    struct look look = look_take(capture, tracee, threads);
    vec_each(thread, &look.threads)
        add_history(capture, tracee, &thread->view);
    inherit_gil_stalls(&look);
    if (!tracee->is_suspect)
        tracee->suspect_since = capture->time;
    tracee->is_suspect = may_be_hang(&look);
    if (tracee->is_suspect && has_news) {
        end_stale_initializers(capture, &look);
        look_emit(&look, closing_event(&look));
    }
    look_free(&look);
}

void watcher_check_all(struct capture *capture)
{
    u64_vec pids = {0};
    map_each(entry, &capture->tracees)
        vec_push(&pids, entry->key);
    vec_each(pid, &pids) {
        struct tracee *tracee = tracee_find(capture, (uint32_t)*pid);
        hw_thread_vec threads = kernel_list_threads(capture->kernel, tracee->pid);
        if (threads.count) {
            tracee->seemed_gone = false;
            check(capture, tracee, &threads);
        } else if (errno) {
            capture_blind_spot(
                capture,
                "the threads of some processes could not be listed, so a hang may have been missed: %s",
                strerror(errno));
        } else if (!capture->options.only_looks && !tracee->seemed_gone) {
            tracee->seemed_gone = true; /* its last records may still be in the ring */
        } else {
            capture_emit(capture, (struct event){.type = EVENT_EXIT, .pid = tracee->pid, .tid = tracee->pid});
            if (tracee->is_traced)
                kernel_remove_process(capture->kernel, tracee->pid);
            tracee_remove(capture, tracee);
        }
        vec_free(&threads);
    }
    vec_free(&pids);
}
