#include "trace/hangs/task_watch.h"

#include <errno.h>

#include "base/allowance.h"
#include "examine/asyncio/event_loops.h"
#include "examine/asyncio/task_reading.h"
#include "examine/python/python_runtime.h"
#include "model/stack.h"
#include "trace/hangs/hang_monitor.h"

#define READINGS_PER_TIMEOUT 4
/* A task may come to the same place with a new future at the same address. Several readings rule that out. */
#define LEAST_READINGS 3
#define MOST_TIME_SAVED (100 * MILLISECOND)
#define MOST_WORDS_FOR_MARKS (1 << 20)
/* Probes on malloc slow a callback that computes, so only this part of its time counts against it. */
#define TRACED_SLOWDOWN 4

struct task_watch {
    struct task_parameters parameters;
    uint64_t rounds_seen; /* of the hang monitor */
    struct allowance time_for_marks, time_for_tasks;
};

/* One call of a callback, as far as we have seen it. */
struct callback {
    uint64_t mark;
    uint64_t seen_at;
    uint64_t lasted;
    uint64_t next_judgement; /* 0 until it has had one */
    bool is_from_first_look, is_reported;
};

struct stuck_task {
    uint64_t signature; /* of where it stands and what it waits for */
    uint64_t since;
    unsigned readings;
    bool is_reported;
};

/* All times are the session's. */
struct watched_process {
    uint64_t marks_due, tasks_due;
    bool has_had_look, runs_loop;
    struct map callbacks; /* by tid */
    struct map stuck;     /* by the task's address */
    bool has_unreported_cycle;
};

static struct task_watch *state_of(const struct tracer *tracer)
{
    assert(tracer->states[ACTIVITY_TASK_WATCH]);
    return tracer->states[ACTIVITY_TASK_WATCH];
}

static struct watched_process *watched_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_TASK_WATCH];
}

static uint64_t reading_interval(const struct tracer *tracer)
{
    return tracer->settings.hang_timeout / READINGS_PER_TIMEOUT;
}

/* ---- Readings ---- */

/* A reading with what it borrows. It must not be moved once it is open. */
struct open_reading {
    struct target memory;
    struct task_reading *tasks; /* NULL if they could not be read */
};

static void reading_open(struct open_reading *reading, struct tracer *tracer, struct tracee *tracee,
                         const hw_thread_vec *threads, bool is_to_show)
{
    *reading = (struct open_reading){.memory = tracee_target(tracer, tracee, threads->items[0].tid)};
    if (live_target_open(&reading->memory))
        reading->tasks = task_reading_take(&tracee->examined, &reading->memory, threads, is_to_show);
    else if (errno != ENOENT && errno != ESRCH)
        emit_blind_spot(&tracer->emitter, "the asyncio tasks of %s cannot be read: %s", tracee->name,
                        strerror(errno));
}

static void reading_close(struct open_reading *reading)
{
    task_reading_free(reading->tasks);
    live_target_close(&reading->memory);
}

/* ---- Tasks that wait for each other ---- */

/* Keeps the tasks that are stuck now, and fills in for how long each has been. */
static void update_stuck_tasks(struct watched_process *watched, struct task_reading *reading, uint64_t now)
{
    struct task_node *nodes = task_graph_solve(&reading->list, 0);
    struct map stuck = {0};
    watched->has_unreported_cycle = false;
    for (size_t i = 0; i < reading->list.tasks.count; i++) {
        if (!nodes[i].blocker)
            continue;
        struct task_view *task = &reading->list.tasks.items[i];
        struct stuck_task *history = must_alloc(sizeof(*history));
        *history = (struct stuck_task){
            .signature = hash_combine(reading_seen(reading, task)->future, task->stack), .since = now};
        const struct stuck_task *earlier = map_get_pointer(&watched->stuck, task->address);
        if (earlier && earlier->signature == history->signature)
            *history = *earlier;
        history->readings++;
        if (history->readings >= LEAST_READINGS)
            task->stalled = now - history->since;
        if (nodes[i].is_in_cycle && !history->is_reported)
            watched->has_unreported_cycle = true;
        map_put(&stuck, task->address)->pointer = history;
    }
    map_free_with_values(&watched->stuck);
    watched->stuck = stuck;
    free(nodes);
}

/* Sends the cycles that have lasted for the timeout and were not sent before, with the tasks behind them. */
static void emit_new_cycles(struct watched_process *watched, struct task_reading *reading, uint64_t timeout)
{
    const struct task_list *list = &reading->list;
    struct task_node *nodes = task_graph_solve(list, timeout);
    struct map new_cycles = {0};
    for (size_t i = 0; i < list->tasks.count; i++) {
        struct stuck_task *history = map_get_pointer(&watched->stuck, list->tasks.items[i].address);
        if (nodes[i].is_in_cycle && !history->is_reported)
            map_put(&new_cycles, nodes[i].cycle->address)->value = true;
    }
    for (size_t i = 0; i < list->tasks.count; i++) {
        struct stuck_task *history = map_get_pointer(&watched->stuck, list->tasks.items[i].address);
        if (nodes[i].blocker && map_get(&new_cycles, nodes[i].cycle->address))
            history->is_reported = true;
        else
            nodes[i].blocker = NULL;
    }
    if (new_cycles.count) {
        task_reading_emit_stuck(reading, nodes, timeout);
        watched->has_unreported_cycle = false;
    }
    map_free(&new_cycles);
    free(nodes);
}

static void judge_tasks(struct tracer *tracer, struct watched_process *watched, struct task_reading *reading)
{
    tracer_advance(tracer, clock_now());
    watched->tasks_due = tracer_now(tracer) + reading_interval(tracer);
    watched->has_unreported_cycle = false;
    if (!reading)
        return;
    update_stuck_tasks(watched, reading, tracer_now(tracer));
    if (watched->has_unreported_cycle)
        emit_new_cycles(watched, reading, tracer->settings.hang_timeout);
}

static void look_at_tasks(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    /* The tasks of a stopped process stand still for that reason, and their timers cannot go off. */
    if (thread_is_stopped(&threads->items[0])) {
        map_free_with_values(&watched_of(tracee)->stuck);
        judge_tasks(tracer, watched_of(tracee), NULL);
        return;
    }
    struct open_reading reading;
    reading_open(&reading, tracer, tracee, threads, /*is_to_show=*/false);
    judge_tasks(tracer, watched_of(tracee), reading.tasks);
    reading_close(&reading);
}

/* ---- Blocked loops ---- */

struct loop_sample {
    uint64_t loop; /* 0 if the thread runs none */
    uint64_t mark; /* 0 if that is in no callback */
    bool is_uvloop;
};

static bool sleeps_in_epoll(const struct hw_thread *thread)
{
    enum system_call call = syscall_of(thread->registers);
    return call == CALL_EPOLL_WAIT || call == CALL_EPOLL_PWAIT || call == CALL_EPOLL_PWAIT2;
}

static struct loop_sample sample_loop(struct python_reader *reader, const struct tracee *tracee,
                                      const struct hw_thread *thread, uint32_t inner_pid)
{
    uint64_t state = python_thread_state(&tracee->examined, reader->memory, thread->thread_pointer);
    struct loop_sample sample = {.loop = event_loop_of_thread(reader, state, inner_pid)};
    sample.is_uvloop = event_loop_is_uvloop(reader, sample.loop);
    bool is_idle = sample.is_uvloop && sleeps_in_epoll(thread);
    if (sample.loop && !is_idle && !thread_is_stopped(thread))
        sample.mark = event_loop_mark(reader, sample.loop, state);
    return sample;
}

static bool passes_through_uvloop(const struct catalog *catalog, uint32_t stack)
{
    for (; stack; stack = stack_caller(catalog, stack))
        if (strstr(catalog_module_path(catalog, stack_frame(catalog, stack)->module), "/uvloop/"))
            return true;
    return false;
}

/* Notebooks, shells and debuggers run what their user types inside a callback, for as long as it takes. */
static bool is_interactive(const struct catalog *catalog, uint32_t stack)
{
    static const char *const files[] = {"/IPython/core/interactiveshell.py", "/asyncio/__main__.py",
                                        "/bdb.py", "/pydevd.py"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (stack_has_python_file(catalog, stack, files[i]))
            return true;
    return false;
}

/* Fills in the event's tasks. Returns whether the callback keeps anything waiting. If it does not, the
 * program is simply one that does a thing at a time. */
static bool count_waiting_tasks(struct task_reading *reading, uint64_t loop, struct event *closing)
{
    vec_each(task, &reading->list.tasks) {
        if (task->tid != closing->tid)
            continue;
        if (task->wait == TASK_WAIT_NOTHING)
            closing->snapshot.running_task = task_reading_name(reading, task);
        else if (task->wait != TASK_WAIT_TASK)
            closing->snapshot.waiting_tasks++;
    }
    return closing->snapshot.waiting_tasks > 0 || event_loop_has_other_work(&reading->reader, loop);
}

/* Reads afresh. */
static bool is_still_in_callback(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads,
                                 const struct hw_thread *thread, uint64_t mark)
{
    struct target memory = tracee_target(tracer, tracee, thread->tid);
    struct python_reader reader = python_reader_of(&memory, python_version(&tracee->examined.python));
    reader.words_left = MOST_WORDS_FOR_MARKS;
    bool is_same = sample_loop(&reader, tracee, thread, threads_inner_pid(threads, tracee->pid)).mark == mark;
    python_reader_free(&reader);
    target_close(&memory);
    return is_same;
}

/* For a callback that has lasted for the timeout. */
static void judge_callback(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads,
                           const struct hw_thread *thread, struct loop_sample sample,
                           struct callback *callback)
{
    struct snapshot snapshot = hang_monitor_snapshot(tracer, tracee, threads);
    struct seen_thread *seen = &snapshot.threads.items[thread - threads->items];
    struct event closing = {.pid = tracee->pid,
                            .tid = thread->tid,
                            .snapshot.kind = SNAPSHOT_OF_BLOCKED_LOOP,
                            .snapshot.hang_timeout = tracer->settings.hang_timeout};
    /* A thread that waits for the GIL is kept by another. If it ever gets that, the next round shows more. */
    if (seen->view.wait == WAIT_GIL) {
        snapshot_free(&snapshot);
        return;
    }
    callback->next_judgement = tracer_now(tracer) + tracer->settings.hang_timeout;
    struct open_reading reading;
    reading_open(&reading, tracer, tracee, threads, /*is_to_show=*/false);
    bool keeps_work_waiting = reading.tasks && count_waiting_tasks(reading.tasks, sample.loop, &closing);
    reading_close(&reading);
    bool is_inside_loop = !sample.is_uvloop || closing.snapshot.running_task ||
                          passes_through_uvloop(tracer->catalog, seen->view.stack);
    if (keeps_work_waiting && is_inside_loop && !is_interactive(tracer->catalog, seen->view.stack) &&
        is_still_in_callback(tracer, tracee, threads, thread, sample.mark)) {
        seen->view.stalled = callback->lasted;
        snapshot_emit(&snapshot, closing);
        callback->is_reported = true;
    }
    snapshot_free(&snapshot);
}

/* Returns the thread's callback, from malloc. */
static struct callback *follow_callback(const struct tracer *tracer, const struct tracee *tracee,
                                        const struct hw_thread *thread, uint64_t mark)
{
    const struct watched_process *watched = watched_of(tracee);
    const struct callback *earlier = map_get_pointer(&watched->callbacks, thread->tid);
    struct callback *callback = must_alloc(sizeof(*callback));
    if (earlier && earlier->mark == mark) {
        *callback = *earlier;
        uint64_t elapsed = tracer_now(tracer) - earlier->seen_at;
        bool may_be_slowed = tracee_has_heap_probes(tracer, tracee) && !thread_is_asleep(thread);
        callback->lasted += may_be_slowed ? elapsed / TRACED_SLOWDOWN : elapsed;
    } else {
        *callback = (struct callback){.mark = mark, .is_from_first_look = !watched->has_had_look};
    }
    callback->seen_at = tracer_now(tracer);
    return callback;
}

static void look_at_marks(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    struct watched_process *watched = watched_of(tracee);
    struct target memory = tracee_target(tracer, tracee, threads->items[0].tid);
    struct python_reader reader = python_reader_of(&memory, python_version(&tracee->examined.python));
    reader.words_left = MOST_WORDS_FOR_MARKS;
    uint32_t inner_pid = threads_inner_pid(threads, tracee->pid);
    struct map callbacks = {0};
    watched->runs_loop = false;
    vec_each(thread, threads) {
        struct loop_sample sample = sample_loop(&reader, tracee, thread, inner_pid);
        if (sample.loop)
            watched->runs_loop = true;
        if (!sample.mark)
            continue;
        tracer_advance(tracer, clock_now());
        struct callback *callback = follow_callback(tracer, tracee, thread, sample.mark);
        map_put(&callbacks, thread->tid)->pointer = callback;
        bool is_due = !callback->is_reported && tracer_now(tracer) >= callback->next_judgement;
        if (is_due && callback->lasted >= tracer->settings.hang_timeout)
            judge_callback(tracer, tracee, threads, thread, sample, callback);
    }
    map_free_with_values(&watched->callbacks);
    watched->callbacks = callbacks;
    watched->has_had_look = true;
    /* Most Python programs never start a loop, so they are asked less often. */
    watched->marks_due = tracer_now(tracer) + (watched->runs_loop ? 0 : reading_interval(tracer));
    python_reader_free(&reader);
    target_close(&memory);
}

/* ---- Rounds ---- */

typedef void process_look(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads);

struct due_look {
    uint64_t due; /* it comes first, for compare_u64() */
    struct tracee *tracee;
};

typedef VEC(struct due_look) due_looks;

/* Those that are most overdue come first, so that each gets its turn even if time is short. Frees `looks`. */
static void take_looks(struct tracer *tracer, due_looks *looks, struct allowance *allowance,
                       process_look *look)
{
    vec_sort(looks, compare_u64);
    vec_each(next, looks) {
        if (!allowance_has_room(allowance))
            break;
        uint64_t cpu_before = tracer_cpu_time(tracer);
        hw_thread_vec threads = kernel_list_threads(tracer->kernel, next->tracee->pid);
        if (threads.count)
            look(tracer, next->tracee, &threads);
        vec_free(&threads);
        allowance_spend(allowance, tracer_cpu_time(tracer) - cpu_before);
    }
    vec_free(looks);
}

static void check_after_each_round(struct tracer *tracer)
{
    struct task_watch *watch = state_of(tracer);
    if (watch->rounds_seen == hang_monitor_rounds(tracer))
        return;
    watch->rounds_seen = hang_monitor_rounds(tracer);
    due_looks at_marks = {0}, at_tasks = {0};
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        const struct watched_process *watched = watched_of(tracee);
        if (!tracee->examined.python.setting || tracee->shares_memory)
            continue;
        if (tracer_now(tracer) >= watched->marks_due)
            vec_push(&at_marks, (struct due_look){watched->marks_due, tracee});
        if (watched->runs_loop && tracer_now(tracer) >= watched->tasks_due)
            vec_push(&at_tasks, (struct due_look){watched->tasks_due, tracee});
    }
    take_looks(tracer, &at_marks, &watch->time_for_marks, look_at_marks);
    take_looks(tracer, &at_tasks, &watch->time_for_tasks, look_at_tasks);
}

/* ---- For others ---- */

static void show_process(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    look_at_marks(tracer, tracee, threads);
    struct open_reading reading;
    reading_open(&reading, tracer, tracee, threads, /*is_to_show=*/true);
    judge_tasks(tracer, watched_of(tracee), reading.tasks);
    if (reading.tasks)
        task_reading_show(reading.tasks, state_of(tracer)->parameters.shows_locals);
    reading_close(&reading);
}

void task_watch_show(struct tracer *tracer)
{
    u32_vec pids = tracer_list_pids(tracer);
    vec_each(pid, &pids) {
        struct tracee *tracee = tracee_find(tracer, *pid);
        tracee_find_python(tracer, tracee);
        if (!tracee->examined.python.setting)
            continue;
        hw_thread_vec threads = kernel_list_threads(tracer->kernel, *pid);
        if (threads.count)
            show_process(tracer, tracee, &threads);
        vec_free(&threads);
    }
    vec_free(&pids);
}

/* A busy loop is always in some callback, so only one that was there from the start is waited for. */
static bool has_suspect_callback(const struct watched_process *watched)
{
    map_each(entry, &watched->callbacks) {
        const struct callback *callback = entry->pointer;
        if (callback->is_from_first_look && !callback->next_judgement)
            return true;
    }
    return false;
}

bool task_watch_has_suspects(const struct tracer *tracer)
{
    /* The agent's sentinel does not watch tasks. */
    if (!tracer->states[ACTIVITY_TASK_WATCH])
        return false;
    map_each(entry, &tracer->tracees) {
        const struct watched_process *watched = watched_of(entry->pointer);
        if ((watched->runs_loop && watched->has_unreported_cycle) || has_suspect_callback(watched))
            return true;
    }
    return false;
}

static void forget_program(struct tracee *tracee)
{
    map_free_with_values(&watched_of(tracee)->callbacks);
    map_free_with_values(&watched_of(tracee)->stuck);
}

static const struct activity task_watch_activity = {
    .id = ACTIVITY_TASK_WATCH,
    .state_size = sizeof(struct task_watch),
    .process_state_size = sizeof(struct watched_process),
    .caught_up = check_after_each_round,
    .forget_program = forget_program,
};

void task_watch_add(struct tracer *tracer, struct task_parameters parameters)
{
    struct task_watch *watch = tracer_add_activity(tracer, &task_watch_activity);
    watch->parameters = parameters;
    watch->time_for_marks = (struct allowance){.share = parameters.share, .most_saved = MOST_TIME_SAVED};
    watch->time_for_tasks = watch->time_for_marks;
}
