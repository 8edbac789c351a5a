#include "trace/hangs/busy_threads.h"

#include "target/thread_times.h"
#include "trace/processes/image_update.h"

#define ROUNDS 20
#define INTERVAL (15 * MILLISECOND)
/* A process in which nothing has run during so many rounds is left alone. */
#define IDLE_ROUNDS 2
/* With many threads the rounds are slow, and there are fewer. */
#define LONGEST_SAMPLING (2 * SECOND)
/* A thread that was not always running is busy if it has had so much of a processor. */
#define LEAST_SHARE 0.05

struct busy_thread {
    uint32_t pid, tid;
    u32_vec stacks;       /* one for each round in which it was running */
    uint64_t first_seen;  /* by the clock */
    uint64_t ran_before;  /* its processor time by then */
    uint64_t ran, window; /* its processor time from then to the end, and the length of that span */
};

static void add_sample(struct busy_threads *busy, const struct seen_thread *seen)
{
    struct map_entry *entry = map_put(&busy->by_tid, thread_id_key(seen->raw->tid));
    struct busy_thread *thread = entry->pointer;
    if (!thread) {
        thread = entry->pointer = must_alloc(sizeof(*thread));
        thread->pid = seen->raw->pid;
        thread->tid = seen->raw->tid;
        thread->ran_before = thread_times_read(thread->pid, thread->tid).running;
        thread->first_seen = clock_now();
    }
    vec_push(&thread->stacks, seen->view.stack);
}

static hw_thread_vec list_running_threads(const struct tracer *tracer, uint32_t pid)
{
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, pid);
    size_t kept = 0;
    vec_each(thread, &threads)
        if (!thread_is_asleep(thread) && !thread_is_stopped(thread))
            threads.items[kept++] = *thread;
    threads.count = kept;
    return threads;
}

/* Returns whether any of its threads was running. `is_prepared` says that its image is up to date. */
static bool sample_process(struct busy_threads *busy, struct tracer *tracer, struct tracee *tracee,
                           bool is_prepared)
{
    hw_thread_vec threads = list_running_threads(tracer, tracee->pid);
    bool has_running_thread = threads.count > 0;
    if (has_running_thread) {
        struct target memory = tracee_target(tracer, tracee, threads.items[0].tid);
        struct snapshot snapshot = is_prepared ? snapshot_take(&tracee->examined, memory, &threads)
                                               : tracee_snapshot(tracer, tracee, &threads);
        vec_each(thread, &snapshot.threads)
            add_sample(busy, thread);
        snapshot_free(&snapshot);
    }
    vec_free(&threads);
    return has_running_thread;
}

/* `active` is the set of the processes in which some thread has been seen to run. */
static void sample_round(struct busy_threads *busy, struct tracer *tracer, struct map *active)
{
    map_each(entry, &tracer->tracees) {
        bool is_active = map_get(active, entry->key);
        if ((is_active || busy->rounds < IDLE_ROUNDS) &&
            sample_process(busy, tracer, entry->pointer, is_active))
            map_put(active, entry->key)->value = true;
    }
    busy->rounds++;
}

struct busy_threads busy_threads_sample(struct tracer *tracer)
{
    struct busy_threads busy = {0};
    struct map active = {0};
    /* The first round reads the processes' files, which is no part of the sampling. */
    sample_round(&busy, tracer, &active);
    uint64_t deadline = clock_now() + LONGEST_SAMPLING;
    while (busy.rounds < (active.count ? ROUNDS : IDLE_ROUNDS) && clock_now() < deadline) {
        clock_sleep(INTERVAL);
        sample_round(&busy, tracer, &active);
    }
    map_each(entry, &busy.by_tid) {
        struct busy_thread *thread = entry->pointer;
        uint64_t ran = thread_times_read(thread->pid, thread->tid).running;
        thread->window = clock_now() - thread->first_seen;
        thread->ran = MIN(ran - MIN(ran, thread->ran_before), thread->window);
    }
    map_free(&active);
    return busy;
}

/* Counts, for each tail of the stacks, how many of them have it. */
static struct map count_tails(const struct catalog *catalog, const u32_vec *stacks)
{
    struct map counts = {0};
    vec_each(stack, stacks)
        for (uint32_t tail = *stack; tail; tail = stack_caller(catalog, tail))
            map_put(&counts, tail)->value++;
    return counts;
}

/* From the outermost frame inwards, it takes the callee that most samples have. */
static uint32_t most_agreed_stack(const struct catalog *catalog, const u32_vec *stacks)
{
    struct map counts = count_tails(catalog, stacks);
    uint32_t chosen = 0;
    for (bool has_callee = true; has_callee;) {
        struct map_entry best = {0};
        uint64_t going_further = 0;
        map_each(entry, &counts) {
            if (stack_caller(catalog, (uint32_t)entry->key) != chosen)
                continue;
            going_further += entry->value;
            if (entry->value > best.value)
                best = *entry;
        }
        has_callee = best.value > 0 && 2 * going_further > map_get(&counts, chosen);
        if (has_callee)
            chosen = (uint32_t)best.key;
    }
    map_free(&counts);
    return chosen;
}

static void add_details(struct seen_thread *seen, const struct busy_thread *thread)
{
    seen_thread_add_detail(seen, (struct event){.detail = {.kind = DETAIL_PROCESSOR_TIME,
                                                           .number = thread->ran,
                                                           .second = thread->window}});
    vec_each(stack, &thread->stacks)
        seen_thread_add_detail(seen, (struct event){.stack = *stack, .detail.kind = DETAIL_SAMPLE});
}

static bool is_busy(const struct busy_thread *thread, size_t rounds)
{
    /* One that has woken for the last round has a large share of a very short span. */
    if (thread->stacks.count < MIN(rounds, IDLE_ROUNDS + 1))
        return false;
    return thread->stacks.count == rounds || (double)thread->ran >= LEAST_SHARE * (double)thread->window;
}

void busy_threads_describe(const struct busy_threads *busy, struct snapshot *snapshot)
{
    vec_each(seen, &snapshot->threads) {
        const struct busy_thread *thread = map_get_pointer(&busy->by_tid, thread_id_key(seen->raw->tid));
        if (!thread || !is_busy(thread, busy->rounds))
            continue;
        add_details(seen, thread);
        if (seen->view.wait == WAIT_NOTHING)
            seen->view.stack = most_agreed_stack(snapshot->process->examiner->catalog, &thread->stacks);
    }
}

void busy_threads_free(struct busy_threads *busy)
{
    map_each(entry, &busy->by_tid)
        vec_free(&((struct busy_thread *)entry->pointer)->stacks);
    map_free_with_values(&busy->by_tid);
}
