#include "examine/python/python_pools.h"

#include "examine/python/python_lookup.h"
#include "examine/python/python_runtime.h"
#include "model/stack.h"

#define FUTURES_FILE "/concurrent/futures/_base.py"
#define POOL_FILE "/concurrent/futures/thread.py"

#define WORD_SIZE sizeof(uint64_t)
#define MOST_WORDS_READ (8 << 20)
/* Only the newest items of a longer queue are looked at. */
#define MAX_QUEUED 100000

/* Offsets in a queue.SimpleQueue, for python_field(). Up to 3.12 it has a list, and later a ring. */
#define QUEUE_LIST 32
#define QUEUE_RING_FIRST 32
#define QUEUE_RING_ITEMS 40
#define QUEUE_RING_CAPACITY 48
#define QUEUE_RING_COUNT 56

struct pool;

/* A thread that is a worker, or waits for futures, or both. */
struct member {
    struct seen_thread *thread;
    struct pool *pool; /* whose worker it is, or NULL */
    size_t place;      /* among the workers of that */
    u64_vec futures;   /* the unfinished ones that it waits for */
    bool needs_all;
    bool is_stuck;
};

struct pool {
    uint64_t queue;
    int64_t most_workers; /* 0 if that is not known */
    VEC(struct member *) workers;
    bool is_stuck;
};

struct pool_search {
    struct snapshot *snapshot;
    struct python_reader reader;
    VEC(struct member *) members;
    struct map pools;   /* by the address of its queue */
    struct map runners; /* from a future to the member that runs it */
    struct map queued;  /* from a future to its pool */
};

/* Reading the threads. */

static void add_if_unfinished(struct python_reader *reader, struct member *member, uint64_t future)
{
    uint64_t state = python_attribute(reader, future, "_state");
    if (python_string_equals(reader, state, "PENDING") || python_string_equals(reader, state, "RUNNING"))
        vec_push(&member->futures, future);
}

static void add_all_unfinished(struct python_reader *reader, struct member *member, uint64_t container)
{
    u64_vec futures = python_members(reader, container);
    vec_each(future, &futures)
        add_if_unfinished(reader, member, *future);
    vec_free(&futures);
}

/* `frame` is the one that has called into the threading module. */
static void read_awaited_futures(struct python_reader *reader, struct member *member,
                                 const struct python_frame *frame)
{
    uint64_t code = frame->decoded.code;
    if (python_code_is(reader, code, FUTURES_FILE, "result") ||
        python_code_is(reader, code, FUTURES_FILE, "exception")) {
        add_if_unfinished(reader, member, python_local(reader, frame->address, "self"));
    } else if (python_code_is(reader, code, FUTURES_FILE, "as_completed")) {
        add_all_unfinished(reader, member, python_local(reader, frame->address, "pending"));
    } else if (python_code_is(reader, code, FUTURES_FILE, "wait")) {
        add_all_unfinished(reader, member, python_local(reader, frame->address, "not_done"));
        uint64_t return_when = python_local(reader, frame->address, "return_when");
        member->needs_all = python_string_equals(reader, return_when, "ALL_COMPLETED");
    }
}

/* `frame` is that of the function that every worker runs. */
static void read_worker(struct pool_search *search, struct member *member, uint64_t frame)
{
    struct python_reader *reader = &search->reader;
    uint64_t queue = python_local(reader, frame, "work_queue");
    if (!queue)
        return;
    struct map_entry *entry = map_put(&search->pools, queue);
    struct pool *pool = entry->pointer;
    if (!pool) {
        pool = entry->pointer = must_alloc(sizeof(*pool));
        pool->queue = queue;
        uint64_t executor = python_referent(reader, python_local(reader, frame, "executor_reference"));
        python_int_value(reader, python_attribute(reader, executor, "_max_workers"), &pool->most_workers);
    }
    member->pool = pool;
    member->place = pool->workers.count;
    vec_push(&pool->workers, member);
    uint64_t future = python_attribute(reader, python_local(reader, frame, "work_item"), "future");
    if (future)
        map_put(&search->runners, future)->pointer = member;
}

static bool may_wait_for_future(const struct snapshot *snapshot, const struct seen_thread *thread)
{
    return thread->view.wait == WAIT_CONDITION &&
           stack_has_python_file(snapshot->process->examiner->catalog, thread->view.stack, FUTURES_FILE);
}

static void read_member(struct pool_search *search, struct seen_thread *thread)
{
    struct python_reader *reader = &search->reader;
    struct member *member = must_alloc(sizeof(*member));
    member->thread = thread;
    vec_push(&search->members, member);
    python_frame_vec frames = python_read_frames(reader->memory, reader->version, thread->python_state);
    bool is_in_wait = may_wait_for_future(search->snapshot, thread);
    vec_each(frame, &frames) {
        uint64_t code = frame->decoded.code;
        if (!code || python_code_is(reader, code, "/threading.py", "wait"))
            continue;
        if (is_in_wait)
            read_awaited_futures(reader, member, frame);
        is_in_wait = false;
        if (python_code_is(reader, code, POOL_FILE, "_worker")) {
            read_worker(search, member, frame->address);
            break;
        }
    }
    vec_free(&frames);
}

/* Reading the queues. */

static void note_queued(struct pool_search *search, struct pool *pool, uint64_t work_item)
{
    uint64_t future = python_attribute(&search->reader, work_item, "future");
    if (future)
        map_put(&search->queued, future)->pointer = pool;
}

static void read_queue(struct pool_search *search, struct pool *pool)
{
    struct python_reader *reader = &search->reader;
    if (!python_has_type(reader, pool->queue, "_queue.SimpleQueue"))
        return;
    if (reader->minor <= 12) {
        /* The items that have been taken are None. */
        uint64_t list = python_field(reader, pool->queue, QUEUE_LIST);
        uint64_t count = python_length(reader, list);
        for (uint64_t i = count - MIN(count, MAX_QUEUED); i < count; i++)
            note_queued(search, pool, python_item(reader, list, i));
        return;
    }
    uint64_t first = python_field(reader, pool->queue, QUEUE_RING_FIRST);
    uint64_t items = python_field(reader, pool->queue, QUEUE_RING_ITEMS);
    uint64_t capacity = python_field(reader, pool->queue, QUEUE_RING_CAPACITY);
    uint64_t count = MIN(python_field(reader, pool->queue, QUEUE_RING_COUNT), capacity);
    for (uint64_t i = count - MIN(count, MAX_QUEUED); i < count; i++)
        note_queued(search, pool, python_word(reader, items + (first + i) % capacity * WORD_SIZE));
}

static bool has_future_without_runner(const struct pool_search *search)
{
    vec_each(member, &search->members)
        vec_each(future, &(*member)->futures)
            if (!map_get(&search->runners, *future))
                return true;
    return false;
}

/* Who is stuck. */

static bool can_never_finish(const struct pool_search *search, uint64_t future)
{
    const struct member *runner = map_get_pointer(&search->runners, future);
    const struct pool *pool = map_get_pointer(&search->queued, future);
    return runner ? runner->is_stuck : pool && pool->is_stuck;
}

/* Returns a future that keeps the member waiting for good, or 0. */
static uint64_t blocking_future(const struct pool_search *search, const struct member *member)
{
    uint64_t blocking = 0;
    vec_each(future, &member->futures) {
        if (can_never_finish(search, *future))
            blocking = *future;
        else if (!member->needs_all)
            return 0;
    }
    return blocking;
}

/* All start out as stuck, and those that could go on are taken away until no more can be. */
static void find_stuck_members(struct pool_search *search)
{
    map_each(entry, &search->pools) {
        struct pool *pool = entry->pointer;
        pool->is_stuck = (int64_t)pool->workers.count == pool->most_workers;
    }
    vec_each(member, &search->members)
        (*member)->is_stuck = true;
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        vec_each(item, &search->members) {
            struct member *member = *item;
            bool is_timed = member->thread->view.flags & WAIT_TIMED;
            if (!member->is_stuck || (!is_timed && blocking_future(search, member)))
                continue;
            member->is_stuck = false;
            if (member->pool)
                member->pool->is_stuck = false;
            has_changed = true;
        }
    }
}

static void explain_wait(const struct pool_search *search, const struct member *member)
{
    uint64_t future = member->is_stuck ? blocking_future(search, member) : 0;
    /* A wait that any of several futures would end has no one owner. */
    if (!future && (member->futures.count == 1 || (member->futures.count && member->needs_all)))
        future = member->futures.items[0];
    const struct member *runner = map_get_pointer(&search->runners, future);
    const struct pool *pool = map_get_pointer(&search->queued, future);
    struct thread_view *view = &member->thread->view;
    if (runner) {
        view->wait = WAIT_POOL_TASK;
        view->owner.tid = runner->thread->view.tid;
        view->address = future;
    } else if (pool) {
        size_t next = member->pool == pool ? (member->place + 1) % pool->workers.count : 0;
        view->wait = WAIT_FULL_POOL;
        view->owner.tid = pool->is_stuck ? pool->workers.items[next]->thread->view.tid : 0;
        view->address = future;
    }
}

static void pool_search_free(struct pool_search *search)
{
    vec_each(member, &search->members) {
        vec_free(&(*member)->futures);
        free(*member);
    }
    vec_free(&search->members);
    map_each(entry, &search->pools) {
        struct pool *pool = entry->pointer;
        vec_free(&pool->workers);
    }
    map_free_with_values(&search->pools);
    map_free(&search->runners);
    map_free(&search->queued);
    python_reader_free(&search->reader);
}

void snapshot_explain_pool_waits(struct snapshot *snapshot)
{
    const struct catalog *catalog = snapshot->process->examiner->catalog;
    bool has_waiter = false;
    vec_each(thread, &snapshot->threads)
        has_waiter = has_waiter || may_wait_for_future(snapshot, thread);
    if (!has_waiter)
        return;

    struct pool_search search = {
        .snapshot = snapshot,
        .reader = python_reader_of(&snapshot->memory, python_version(&snapshot->process->python))};
    search.reader.words_left = MOST_WORDS_READ;
    vec_each(thread, &snapshot->threads)
        if (may_wait_for_future(snapshot, thread) ||
            stack_has_python_file(catalog, thread->view.stack, POOL_FILE))
            read_member(&search, thread);
    if (has_future_without_runner(&search))
        map_each(entry, &search.pools)
            read_queue(&search, entry->pointer);
    find_stuck_members(&search);
    vec_each(member, &search.members)
        explain_wait(&search, *member);
    pool_search_free(&search);
}
