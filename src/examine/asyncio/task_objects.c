#include "examine/asyncio/task_objects.h"

#include "examine/python/python_interpreter.h"
#include "examine/python/python_lookup.h"

#define WORD_SIZE sizeof(uint64_t)

/* Offsets for python_field(), from Modules/_asynciomodule.c. */
#define FUTURE_LOOP 16
#define FUTURE_FIRST_CALLBACK 24
#define TASK_LIST_NODE 152 /* from 3.14: the next node and the previous one */

/* By the minor version. A task's coroutine and its name follow the future that it waits for. */
static const struct {
    uint8_t state, future;
} offsets[HW_PYTHON_LAST_MINOR + 1] = {
    [9] = {80, 144},  [10] = {88, 152},  [11] = {88, 128},  [12] = {88, 128},
    [13] = {96, 112}, [14] = {104, 120}, [15] = {104, 120},
};

#define FIRST_MINOR_WITH_LISTS 14
/* A list's head lies within so many bytes of the start of a thread's state, or of an interpreter's. */
#define THREAD_BYTES_SEARCHED 1216
#define INTERPRETER_BYTES_SEARCHED 32768

uint64_t task_module_in(struct python_reader *reader, uint64_t modules)
{
    uint64_t module = python_dict_get(reader, modules, "asyncio.tasks");
    return python_object_is(reader, module, PYTHON_MODULE) ? module : 0;
}

static bool is_native_future(struct python_reader *reader, uint64_t object)
{
    return python_is_instance(reader, object, "_asyncio.Future");
}

static bool is_native_task(struct python_reader *reader, uint64_t object)
{
    return python_is_instance(reader, object, "_asyncio.Task");
}

/* asyncio has the same classes in Python too, and nest_asyncio switches to those. */
bool is_task(struct python_reader *reader, uint64_t object)
{
    return is_native_task(reader, object) ||
           (python_is_instance(reader, object, "Task") && python_attribute(reader, object, "_coro"));
}

bool future_is_pending(struct python_reader *reader, uint64_t future)
{
    if (is_native_future(reader, future))
        return (uint32_t)python_field(reader, future, offsets[reader->minor].state) == 0;
    /* Until a future has ended, only its class has this attribute. */
    uint64_t state = python_attribute(reader, future, "_state");
    return !state || python_string_equals(reader, state, "PENDING");
}

static uint64_t first_callback_of(struct python_reader *reader, uint64_t future)
{
    if (is_native_future(reader, future))
        return python_field(reader, future, FUTURE_FIRST_CALLBACK);
    /* This is a list of pairs, each with a callback and its context. */
    uint64_t callbacks = python_attribute(reader, future, "_callbacks");
    return python_item(reader, python_item(reader, callbacks, 0), 0);
}

bool future_is_of_executor(struct python_reader *reader, uint64_t future)
{
    return python_function_is(reader, first_callback_of(reader, future), "_call_check_cancel");
}

struct task_fields task_fields_of(struct python_reader *reader, uint64_t task)
{
    if (is_native_task(reader, task)) {
        uint64_t future_at = offsets[reader->minor].future;
        return (struct task_fields){.loop = python_field(reader, task, FUTURE_LOOP),
                                    .future = python_field(reader, task, future_at),
                                    .coroutine = python_field(reader, task, future_at + WORD_SIZE),
                                    .name = python_field(reader, task, future_at + 2 * WORD_SIZE)};
    }
    uint64_t future = python_attribute(reader, task, "_fut_waiter");
    return (struct task_fields){.loop = python_attribute(reader, task, "_loop"),
                                .future = python_is_none(reader, future) ? 0 : future,
                                .coroutine = python_attribute(reader, task, "_coro"),
                                .name = python_attribute(reader, task, "_name")};
}

struct task_search {
    struct python_reader *reader;
    u64_vec *tasks;
    struct map seen; /* the tasks that have ended too */
    bool is_complete;
};

/* Returns false for an object that is no task, or has been seen before. */
static bool add_task(struct task_search *search, uint64_t object)
{
    if (!is_task(search->reader, object) || map_get(&search->seen, object))
        return false;
    map_put(&search->seen, object)->value = true;
    if (python_reference_count(search->reader, object) && future_is_pending(search->reader, object))
        vec_push(search->tasks, object);
    return true;
}

/* The members are tasks, or weak references to tasks. */
static void add_set(struct task_search *search, uint64_t set)
{
    struct python_reader *reader = search->reader;
    u64_vec members = python_members(reader, set);
    /* A set that has moved its table meanwhile leaves us with members that do not add up. */
    if (members.count != python_length(reader, set))
        search->is_complete = false;
    vec_each(member, &members) {
        uint64_t referent = python_referent(reader, *member);
        add_task(search, referent ? referent : *member);
    }
    vec_free(&members);
}

static uint64_t task_of_node(const struct python_reader *reader, uint64_t node)
{
    return node - reader->longer_header - TASK_LIST_NODE;
}

/* Follows the link at one offset in each node. Returns whether that has led back to the head. */
static bool add_linked_tasks(struct task_search *search, uint64_t head, uint64_t link)
{
    uint64_t node = python_word(search->reader, head + link);
    while (node != head && add_task(search, task_of_node(search->reader, node)))
        node = python_word(search->reader, node + link);
    return node == head;
}

/* The head of a list that is not empty is known by a first or last task that links back to it. */
static void add_list_within(struct task_search *search, uint64_t start, uint64_t size)
{
    struct python_reader *reader = search->reader;
    for (uint64_t head = start; head < start + size; head += WORD_SIZE) {
        uint64_t first = python_word(reader, head);
        if (!first || python_word(reader, first + WORD_SIZE) != head ||
            !is_native_task(reader, task_of_node(reader, first)))
            continue;
        /* A task that ends is cut out of the list, and may take our way on with it. */
        if (!add_linked_tasks(search, head, 0)) {
            add_linked_tasks(search, head, WORD_SIZE);
            search->is_complete = false;
        }
        return;
    }
}

bool task_objects_find(struct python_reader *reader, uint64_t module, uint64_t state, u64_vec *tasks)
{
    struct task_search search = {.reader = reader, .tasks = tasks, .is_complete = true};
    if (reader->minor >= FIRST_MINOR_WITH_LISTS) {
        u64_vec states = python_thread_states(reader, state);
        vec_each(each, &states)
            add_list_within(&search, *each, THREAD_BYTES_SEARCHED);
        vec_free(&states);
        add_list_within(&search, python_interpreter_of(reader, state), INTERPRETER_BYTES_SEARCHED);
    }
    uint64_t weak_set =
        python_attribute(reader, module, reader->minor >= 12 ? "_scheduled_tasks" : "_all_tasks");
    add_set(&search, python_attribute(reader, weak_set, "data"));
    add_set(&search, python_attribute(reader, module, "_eager_tasks"));
    map_free(&search.seen);
    return search.is_complete;
}
