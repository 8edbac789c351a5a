#include "examine/asyncio/task_holders.h"

#include "examine/python/python_holdings.h"
#include "examine/python/python_lookup.h"

#define LOCKS_FILE "/asyncio/locks.py"
/* A candidate's lock is at most so many attributes or items away from a variable, as in `self.shard.lock`. */
#define FARTHEST_LOCK 2
#define LONGEST_SEQUENCE_SEARCHED 16

struct awaited_lock {
    bool is_semaphore;
    size_t holders; /* those that are no mere candidates */
};

/* What a function mentions, if it calls both acquire() and release(). Otherwise both are empty. */
struct function_names {
    struct map names; /* by the address of each, since they are interned */
    u64_vec globals;  /* the values of those among them */
};

struct holder_search {
    struct task_reading *reading;
    struct python_reader *reader;
    struct map locks;     /* by address: a struct awaited_lock */
    struct map functions; /* by code object: a struct function_names */
};

/* Returns false if the task is the lock's latest link already. */
static bool link_once(struct holder_search *search, uint64_t lock, const struct task_view *task)
{
    u64_vec *tasks = &task_list_object(&search->reading->list, lock)->tasks;
    if (tasks->count && tasks->items[tasks->count - 1] == task->address)
        return false;
    vec_push(tasks, task->address);
    return true;
}

static bool stands_in_locks(const struct holder_search *search, const struct python_frame *frame,
                            const char *function)
{
    return python_frame_is(reading_catalog(search->reading), reading_frame_id(search->reading, frame),
                           LOCKS_FILE, function);
}

/* Holders. */

/* Returns the lock of a Condition. Any other object is returned as it is. */
static uint64_t lock_behind(struct python_reader *reader, uint64_t context)
{
    return python_is_instance(reader, context, "Condition") ? python_attribute(reader, context, "_lock")
                                                            : context;
}

/* Whether the task, which is inside a block for this lock, has let go of it for a while. */
static bool has_released(struct holder_search *search, const struct task_view *task, uint64_t lock)
{
    /* Condition.wait() ends by calling acquire(). */
    for (size_t depth = 0; depth < 2; depth++) {
        const struct python_frame *frame = reading_frame(search->reading, task, depth);
        if (stands_in_locks(search, frame, "wait") &&
            lock_behind(search->reader, python_local(search->reader, frame->address, "self")) == lock)
            return true;
    }
    /* A program may do the same by hand. A second `async with` is no such thing. */
    bool takes_it_again = task->wait == TASK_WAIT_LOCK && task->awaited == lock;
    return takes_it_again && !stands_in_locks(search, reading_frame(search->reading, task, 1), "__aenter__");
}

static void link_as_holder(struct holder_search *search, const struct task_view *task)
{
    const struct seen_task *seen = reading_seen(search->reading, task);
    for (size_t i = 0; i < seen->context_count; i++) {
        uint64_t address =
            lock_behind(search->reader, search->reading->contexts.items[seen->first_context + i]);
        struct awaited_lock *lock = map_get_pointer(&search->locks, address);
        if (lock && !has_released(search, task, address) && link_once(search, address, task))
            lock->holders++;
    }
}

/* Candidates. */

/* A semaphore that nobody is seen to hold may be a signal, which any code could release. One that some hold
 * by `async with` may have other holders too. */
static bool needs_candidates(const struct awaited_lock *lock)
{
    return lock->is_semaphore ? lock->holders > 0 : lock->holders == 0;
}

struct named_values {
    const struct map *names;
    u64_vec *values;
    uint64_t own_dict;
};

static void add_if_named(void *context, struct python_reference reference)
{
    struct named_values *named = context;
    bool has_name = reference.link == PYTHON_ATTRIBUTE || reference.link == PYTHON_VALUE;
    if (reference.link == PYTHON_OWN_DICT)
        named->own_dict = reference.target;
    else if (reference.link == PYTHON_ITEM || (has_name && map_get(named->names, reference.detail)))
        vec_push(named->values, reference.target);
}

/* Appends the items of a sequence, or else the attributes or the values of a dict that have one of the names.
 */
static void add_named_values(struct python_reader *reader, uint64_t object, const struct map *names,
                             u64_vec *values)
{
    struct named_values named = {names, values, 0};
    struct python_visitor visitor = {add_if_named, &named};
    const struct python_type *type = python_object_type(reader, object);
    if (type)
        python_visit_references(reader, object, type, visitor);
    if (python_object_is(reader, named.own_dict, PYTHON_DICT))
        python_visit_references(reader, named.own_dict, python_object_type(reader, named.own_dict), visitor);
}

static const struct function_names *names_of_function(struct holder_search *search,
                                                      const struct python_frame *frame)
{
    struct map_entry *entry = map_put(&search->functions, frame->decoded.code);
    if (entry->pointer)
        return entry->pointer;
    struct function_names *function = entry->pointer = must_alloc(sizeof(*function));
    uint64_t code = frame->decoded.code;
    if (stands_in_locks(search, frame, NULL) || !python_code_mentions(search->reader, code, "acquire") ||
        !python_code_mentions(search->reader, code, "release"))
        return function;
    u64_vec names = python_members(search->reader, python_code_names(search->reader, code));
    vec_each(name, &names)
        map_put(&function->names, *name)->value = true;
    vec_free(&names);
    add_named_values(search->reader, frame->decoded.globals, &function->names, &function->globals);
    return function;
}

static bool is_inside_block_for(const struct task_reading *reading, const struct task_view *task,
                                uint64_t lock)
{
    const struct seen_task *seen = reading_seen(reading, task);
    for (size_t i = 0; i < seen->context_count; i++)
        if (reading->contexts.items[seen->first_context + i] == lock)
            return true;
    return false;
}

static void link_if_reached(struct holder_search *search, const struct task_view *task,
                            const struct function_names *function, uint64_t object, int distance)
{
    const struct awaited_lock *lock = map_get_pointer(&search->locks, object);
    if (lock) {
        if (needs_candidates(lock) && task->awaited != object &&
            !is_inside_block_for(search->reading, task, object))
            link_once(search, object, task);
        return;
    }
    if (distance == FARTHEST_LOCK || python_length(search->reader, object) > LONGEST_SEQUENCE_SEARCHED)
        return;
    u64_vec values = {0};
    add_named_values(search->reader, object, &function->names, &values);
    vec_each(value, &values)
        link_if_reached(search, task, function, *value, distance + 1);
    vec_free(&values);
}

static void link_as_candidate(struct holder_search *search, const struct task_view *task)
{
    const struct python_frame *frame;
    for (size_t depth = 0; (frame = reading_frame(search->reading, task, depth)); depth++) {
        const struct function_names *function = names_of_function(search, frame);
        if (!function->names.count)
            continue;
        u64_vec values = python_frame_variables(search->reader, frame->address);
        vec_append(&values, &function->globals);
        vec_each(value, &values)
            link_if_reached(search, task, function, python_without_cell(search->reader, *value), 0);
        vec_free(&values);
    }
}

static bool is_holder_unsure(const struct awaited_lock *lock, const struct awaited_object *object)
{
    size_t links = object ? object->tasks.count : 0;
    return lock->is_semaphore ? links > lock->holders : links != 1 || lock->holders != 1;
}

static void holder_search_free(struct holder_search *search)
{
    map_each(entry, &search->functions) {
        struct function_names *function = entry->pointer;
        map_free(&function->names);
        vec_free(&function->globals);
    }
    map_free_with_values(&search->functions);
    map_free_with_values(&search->locks);
}

void reading_link_holders(struct task_reading *reading)
{
    struct holder_search search = {.reading = reading, .reader = &reading->reader};
    vec_each(task, &reading->list.tasks) {
        if (!task_wait_is_for_lock(task->wait) || !task->awaited || map_get(&search.locks, task->awaited))
            continue;
        struct awaited_lock *lock = must_alloc(sizeof(*lock));
        lock->is_semaphore = task->wait == TASK_WAIT_SEMAPHORE;
        map_put(&search.locks, task->awaited)->pointer = lock;
    }
    if (!search.locks.count)
        return;
    vec_each(task, &reading->list.tasks)
        link_as_holder(&search, task);
    vec_each(task, &reading->list.tasks)
        link_as_candidate(&search, task);
    vec_each(task, &reading->list.tasks) {
        const struct awaited_lock *lock = map_get_pointer(&search.locks, task->awaited);
        if (lock && is_holder_unsure(lock, task_list_awaited(&reading->list, task)))
            task->flags |= TASK_HOLDER_UNSURE;
    }
    holder_search_free(&search);
}
