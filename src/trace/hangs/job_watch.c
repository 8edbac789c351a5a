#include "trace/hangs/job_watch.h"

#include "base/text.h"
#include "examine/threads/collectives.h"
#include "model/origin.h"
#include "target/processes.h"
#include "trace/hangs/connections.h"
#include "trace/hangs/hang_monitor.h"
#include "trace/hangs/rank_trees.h"

/* A rank that uses more of a processor, or one of whose threads wakes more often, is at work. An idle one
 * stays well below both: gloo polls at a cost of under 1%, and a DataLoader looks around every 5 s. */
#define WORKING_PROCESSOR_SHARE 0.05
#define WORKING_WAKE_INTERVAL SECOND
#define PYTHON_PROCESS_FILE "/multiprocessing/process.py"

/* The thread that speaks for a rank: one that is in a collective, or else the main thread. */
struct rank_look {
    struct thread_view thread;
    uint64_t switches;
    uint32_t collective;
    uint64_t place;
};

struct watched_rank {
    struct rank_tree tree;
    uint32_t pid; /* the member that is the rank itself */
    bool communicates;
    struct rank_look first;
    /* At the first look. */
    uint64_t cpu_time;
    struct map switches; /* plus one, by tid, of the threads that run the program's own code */
};

struct job_watch {
    VEC(struct watched_rank) ranks;
    uint64_t began_at; /* by the clock */
    bool is_progress_checked, has_progress;
};

static struct job_watch *state_of(const struct tracer *tracer)
{
    assert(tracer->states[ACTIVITY_JOB_WATCH]);
    return tracer->states[ACTIVITY_JOB_WATCH];
}

/* The same for one line on every host, wherever its file lies. */
static uint64_t place_of(struct catalog *catalog, uint32_t stack)
{
    struct stack_line line = stack_origin_line(catalog, stack);
    if (!line.function)
        return 0;
    return hash_combine(hash_combine(hash_string(line.function), hash_string(text_basename(line.file))),
                        line.line);
}

/* The others are libraries' threads, which poll whether or not there is work. */
static bool runs_program(const struct catalog *catalog, const struct thread_view *thread)
{
    return thread->tid == thread->pid || stack_find_role(catalog, thread->stack, FRAME_PYTHON);
}

/* Its thread has no tid if the process is gone. `switches` may be NULL. */
static struct rank_look look_at_process(struct tracer *tracer, uint32_t pid, struct map *switches)
{
    struct rank_look look = {0};
    struct tracee *tracee = tracee_find(tracer, pid);
    hw_thread_vec threads = tracee ? kernel_list_threads(tracer->kernel, pid) : (hw_thread_vec){0};
    if (!threads.count)
        return look;
    struct snapshot snapshot = hang_monitor_snapshot(tracer, tracee, &threads);
    vec_each(thread, &snapshot.threads) {
        thread->view.pid = pid;
        if (!runs_program(tracer->catalog, &thread->view))
            continue;
        if (switches)
            map_put(switches, thread->view.tid)->value = thread->raw->switches + 1;
        if (look.collective)
            continue;
        uint32_t collective = stack_collective(tracer->catalog, thread->view.stack);
        if (collective || !look.thread.tid)
            look = (struct rank_look){thread->view, thread->raw->switches, collective,
                                      place_of(tracer->catalog, thread->view.stack)};
    }
    snapshot_free(&snapshot);
    vec_free(&threads);
    return look;
}

static uint64_t cpu_time_of(const struct rank_tree *tree)
{
    uint64_t sum = 0;
    struct process_status status;
    vec_each(pid, &tree->pids)
        if (process_read_status(*pid, &status))
            sum += status.cpu_time;
    return sum;
}

static bool is_forked(uint32_t pid)
{
    struct process_status status;
    return process_read_status(pid, &status) && status.is_forked;
}

/* The rank is the first member that communicates. Those before it are wrappers, such as a shell. Before it
 * has begun to communicate, it is taken to be the first that does not wait for a child. A forked member
 * is a worker. */
static void take_first_look(struct tracer *tracer, struct watched_rank *rank, struct socket_table *sockets)
{
    vec_each(pid, &rank->tree.pids) {
        struct rank_look look = look_at_process(tracer, *pid, &rank->switches);
        if (!look.thread.tid || rank->communicates || (rank->pid && is_forked(*pid)))
            continue;
        connection_vec connections = connections_of(sockets, *pid);
        rank->communicates = look.collective || connections.count;
        vec_free(&connections);
        if (rank->communicates || !rank->pid || rank->first.thread.wait == WAIT_CHILD) {
            rank->pid = *pid;
            rank->first = look;
        }
    }
    rank->cpu_time = cpu_time_of(&rank->tree);
}

void job_watch_begin(struct tracer *tracer)
{
    struct job_watch *watch = state_of(tracer);
    u32_vec pids = tracer_list_pids(tracer);
    rank_tree_vec trees = rank_trees_find(&pids);
    struct socket_table sockets = {0};
    vec_each(tree, &trees) {
        struct watched_rank rank = {.tree = *tree};
        take_first_look(tracer, &rank, &sockets);
        vec_push(&watch->ranks, rank);
    }
    watch->began_at = clock_now();
    socket_table_free(&sockets);
    vec_free(&trees);
    vec_free(&pids);
}

static bool wakes_often(struct tracer *tracer, const struct watched_rank *rank, uint64_t elapsed)
{
    /* A look can catch a thread between two sleeps, so one more is allowed. */
    uint64_t most_switches = elapsed / WORKING_WAKE_INTERVAL + 2;
    bool is_often = false;
    vec_each(pid, &rank->tree.pids) {
        hw_thread_vec threads = kernel_list_threads(tracer->kernel, *pid);
        vec_each(thread, &threads) {
            uint64_t before = map_get(&rank->switches, thread->tid);
            if (before && thread->switches + 1 > before + most_switches)
                is_often = true;
        }
        vec_free(&threads);
    }
    return is_often;
}

static bool is_working(struct tracer *tracer, const struct watched_rank *rank, uint64_t elapsed)
{
    uint64_t used = excess_over(cpu_time_of(&rank->tree), rank->cpu_time);
    return (double)used > WORKING_PROCESSOR_SHARE * (double)elapsed || wakes_often(tracer, rank, elapsed);
}

/* Compares the present look with the first, and returns RANK_ flags. */
static uint16_t judge_rank(struct tracer *tracer, const struct watched_rank *rank,
                           const struct rank_look *now)
{
    const struct rank_look *first = &rank->first;
    bool is_asleep = now->thread.wait != WAIT_NOTHING && now->thread.wait != WAIT_SPIN;
    bool has_slept = is_asleep && now->thread.tid == first->thread.tid && now->switches == first->switches;
    /* Only the collective's end wakes a thread from a wait for a condition that has no timeout. */
    bool was_woken = first->collective && first->thread.wait == WAIT_CONDITION &&
                     !(first->thread.flags & WAIT_TIMED) && !has_slept;
    uint16_t flags = 0;
    if (has_slept)
        flags |= RANK_HAS_SLEPT;
    if (was_woken || now->collective != first->collective || now->place != first->place)
        flags |= RANK_HAS_MOVED;
    if (is_working(tracer, rank, clock_now() - state_of(tracer)->began_at))
        flags |= RANK_IS_WORKING;
    if (rank->tree.is_orphan && !now->collective)
        flags |= RANK_HAS_DIED;
    return flags;
}

/* A job is called stuck only if all its ranks stand still, so any sign of life settles it. */
static bool has_progress(struct tracer *tracer)
{
    vec_each(rank, &state_of(tracer)->ranks) {
        struct rank_look now = look_at_process(tracer, rank->pid, NULL);
        if (now.thread.tid && judge_rank(tracer, rank, &now) & (RANK_HAS_MOVED | RANK_IS_WORKING))
            return true;
    }
    return false;
}

bool job_watch_needs_time(struct tracer *tracer)
{
    struct job_watch *watch = state_of(tracer);
    bool has_communication = false;
    vec_each(rank, &watch->ranks)
        if (rank->communicates && tracee_find(tracer, rank->pid))
            has_communication = true;
    uint64_t elapsed = clock_now() - watch->began_at;
    if (!has_communication || elapsed >= JOB_HANG_TIMEOUTS * tracer->settings.hang_timeout)
        return false;
    if (elapsed >= tracer->settings.hang_timeout && !watch->is_progress_checked) {
        watch->is_progress_checked = true;
        watch->has_progress = has_progress(tracer);
    }
    return !watch->has_progress;
}

/* A forked worker's stack goes on into the frames of its parent. So it is in the user's code only if such a
 * line lies inside the frames of multiprocessing. */
static void emit_worker_in_own_code(struct tracer *tracer, const struct watched_rank *rank)
{
    vec_each(pid, &rank->tree.pids) {
        if (*pid == rank->pid)
            continue;
        uint32_t stack = look_at_process(tracer, *pid, NULL).thread.stack;
        if (stack_has_python_file(tracer->catalog, stack_from_own_code(tracer->catalog, stack),
                                  PYTHON_PROCESS_FILE)) {
            emit(&tracer->emitter,
                 (struct event){
                     .type = EVENT_RANK_WORKER, .pid = rank->pid, .stack = stack, .fork.child = *pid});
            return;
        }
    }
}

static void emit_rank(struct tracer *tracer, const struct watched_rank *rank, struct socket_table *sockets)
{
    struct rank_look now = look_at_process(tracer, rank->pid, NULL);
    if (!now.thread.tid)
        return;
    connection_vec connections = connections_of(sockets, rank->pid);
    uint16_t flags = judge_rank(tracer, rank, &now);
    vec_each(connection, &connections)
        if ((*connection)->unsent)
            flags |= RANK_IS_SENDING;
    const struct job_membership *membership = &rank->tree.membership;
    emit(&tracer->emitter, (struct event){.type = EVENT_RANK,
                                          .flags = flags,
                                          .pid = rank->pid,
                                          .tid = now.thread.tid,
                                          .stack = now.thread.stack,
                                          .rank = {.job = membership->job,
                                                   .id = {membership->rank, membership->size},
                                                   .watched = clock_now() - state_of(tracer)->began_at,
                                                   .place = now.place,
                                                   .collective = now.collective,
                                                   .wait = now.thread.wait}});
    if (!now.collective)
        emit_worker_in_own_code(tracer, rank);
    connections_emit(&tracer->emitter, rank->pid, &connections);
    vec_free(&connections);
}

/* A rank's children have its connections too, by inheritance, so theirs are left out. */
static void emit_ranks_and_connections(struct tracer *tracer)
{
    struct socket_table sockets = {0};
    struct map members = {0};
    vec_each(rank, &state_of(tracer)->ranks) {
        emit_rank(tracer, rank, &sockets);
        vec_each(pid, &rank->tree.pids)
            map_put(&members, *pid)->value = true;
    }
    u32_vec pids = tracer_list_pids(tracer);
    vec_each(pid, &pids) {
        if (map_get(&members, *pid))
            continue;
        connection_vec connections = connections_of(&sockets, *pid);
        connections_emit(&tracer->emitter, *pid, &connections);
        vec_free(&connections);
    }
    vec_free(&pids);
    map_free(&members);
    socket_table_free(&sockets);
}

static void close_watch(struct tracer *tracer)
{
    struct job_watch *watch = state_of(tracer);
    vec_each(rank, &watch->ranks) {
        vec_free(&rank->tree.pids);
        map_free(&rank->switches);
    }
    vec_free(&watch->ranks);
}

static const struct activity job_watch_activity = {
    .id = ACTIVITY_JOB_WATCH,
    .state_size = sizeof(struct job_watch),
    .before_stop = emit_ranks_and_connections,
    .close = close_watch,
};

void job_watch_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &job_watch_activity);
}
