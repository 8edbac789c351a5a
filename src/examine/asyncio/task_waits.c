#include "examine/asyncio/task_waits.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "examine/asyncio/coroutines.h"
#include "examine/asyncio/event_loops.h"
#include "examine/asyncio/task_objects.h"
#include "examine/python/python_holdings.h"
#include "examine/python/python_lookup.h"

#define MAX_NESTED_GATHERS 16
#define ADDRESS_SIZE 128

/* One task whose wait is being explained. */
struct waiter {
    struct task_reading *reading;
    struct python_reader *reader;
    struct task_view *task;
};

static uint64_t local_at(const struct waiter *waiter, size_t depth, const char *name)
{
    const struct python_frame *frame = reading_frame(waiter->reading, waiter->task, depth);
    return frame ? python_local(waiter->reader, frame->address, name) : 0;
}

static bool stands_in(const struct waiter *waiter, size_t depth, const char *file, const char *function)
{
    uint32_t frame = reading_frame_id(waiter->reading, reading_frame(waiter->reading, waiter->task, depth));
    return python_frame_is(reading_catalog(waiter->reading), frame, file, function);
}

/* Waits for other tasks. */

static uint64_t children_of_gather(struct python_reader *reader, uint64_t future)
{
    return python_has_type(reader, future, "_GatheringFuture") ? python_attribute(reader, future, "_children")
                                                               : 0;
}

/* A gather that is needed whole stands for its children. A future that is no task is linked all the same,
 * as a party that is not known. */
static void link_future(const struct waiter *waiter, struct awaited_object *object, uint64_t future,
                        int depth)
{
    if (!future || !future_is_pending(waiter->reader, future))
        return;
    bool may_expand = waiter->task->flags & TASK_NEEDS_ALL && depth < MAX_NESTED_GATHERS;
    uint64_t children = may_expand ? children_of_gather(waiter->reader, future) : 0;
    if (!children) {
        vec_push(&object->tasks, future);
        return;
    }
    u64_vec members = python_members(waiter->reader, children);
    vec_each(child, &members)
        link_future(waiter, object, *child, depth + 1);
    vec_free(&members);
}

/* `futures` are those whose end the task awaits, through its own future. */
static void wait_for_futures(const struct waiter *waiter, const uint64_t *futures, size_t count)
{
    struct task_list *list = &waiter->reading->list;
    struct task_view *task = waiter->task;
    task->awaited = reading_seen(waiter->reading, task)->future;
    struct awaited_object *object = task_list_object(list, task->awaited);
    /* Several tasks may await one future, and the first has linked it. */
    if (!object->tasks.count)
        for (size_t i = 0; i < count; i++)
            link_future(waiter, object, futures[i], 0);
    task->wait = TASK_WAIT_FUTURE;
    for (size_t i = 0; i < object->tasks.count && task->wait != TASK_WAIT_TASK; i++)
        if (task_list_find(list, object->tasks.items[i]))
            task->wait = TASK_WAIT_TASK;
}

static void wait_for_members(const struct waiter *waiter, uint64_t container)
{
    u64_vec members = python_members(waiter->reader, container);
    wait_for_futures(waiter, members.items, members.count);
    vec_free(&members);
}

static void note_timeout_argument(const struct waiter *waiter)
{
    uint64_t timeout = local_at(waiter, 0, "timeout");
    if (timeout && !python_is_none(waiter->reader, timeout))
        waiter->task->flags |= TASK_TIMED;
}

/* Before 3.12 wait_for() runs its argument as a task. It waits for that in another function once it has
 * cancelled it. */
static void explain_wait_for(const struct waiter *waiter)
{
    uint64_t future = local_at(waiter, 0, "fut");
    note_timeout_argument(waiter);
    waiter->task->flags |= TASK_NEEDS_ALL;
    wait_for_futures(waiter, &future, 1);
}

static void explain_wait(const struct waiter *waiter)
{
    note_timeout_argument(waiter);
    if (!python_string_equals(waiter->reader, local_at(waiter, 0, "return_when"), "FIRST_COMPLETED"))
        waiter->task->flags |= TASK_NEEDS_ALL;
    wait_for_members(waiter, local_at(waiter, 0, "fs"));
}

static void explain_task_group(const struct waiter *waiter)
{
    waiter->task->flags |= TASK_NEEDS_ALL;
    wait_for_members(waiter, python_attribute(waiter->reader, local_at(waiter, 0, "self"), "_tasks"));
}

/* Waits for asyncio's locks and queues. */

static void explain_acquire(const struct waiter *waiter)
{
    waiter->task->awaited = local_at(waiter, 0, "self");
    if (python_is_instance(waiter->reader, waiter->task->awaited, "Semaphore"))
        waiter->task->wait = TASK_WAIT_SEMAPHORE;
}

static void explain_event_or_condition(const struct waiter *waiter)
{
    bool is_queue_join = stands_in(waiter, 1, "/asyncio/queues.py", "join");
    waiter->task->awaited = local_at(waiter, is_queue_join ? 1 : 0, "self");
    if (is_queue_join)
        waiter->task->wait = TASK_WAIT_QUEUE_JOIN;
    else if (python_is_instance(waiter->reader, waiter->task->awaited, "Condition"))
        waiter->task->wait = TASK_WAIT_CONDITION;
}

/* as_completed() waits on a queue of its own, into which each of its tasks is put as it ends. */
static void explain_queue(const struct waiter *waiter)
{
    waiter->task->awaited = local_at(waiter, 0, "self");
    if (!stands_in(waiter, 1, "/asyncio/tasks.py", "_wait_for_one"))
        return;
    /* From 3.13 it is an object, and before that a closure that does not show its tasks. */
    uint64_t iterator = local_at(waiter, 1, "self");
    uint64_t timer = python_attribute(waiter->reader, iterator, "_timeout_handle");
    if (timer && !python_is_none(waiter->reader, timer))
        waiter->task->flags |= TASK_TIMED;
    wait_for_members(waiter, python_attribute(waiter->reader, iterator, "_todo"));
}

/* Waits for connections. */

/* An address is a path, or a tuple that starts with a host and a port. */
static void note_peer(const struct waiter *waiter, uint64_t address)
{
    struct python_reader *reader = waiter->reader;
    char host[ADDRESS_SIZE];
    int64_t port;
    char *peer = NULL;
    if (python_string_value(reader, address, host, sizeof(host)))
        peer = must_copy(host);
    else if (python_string_value(reader, python_item(reader, address, 0), host, sizeof(host)) &&
             python_int_value(reader, python_item(reader, address, 1), &port))
        peer = must_format(strchr(host, ':') ? "[%s]:%" PRId64 : "%s:%" PRId64, host, port);
    if (peer && waiter->task->awaited)
        task_list_object(&waiter->reading->list, waiter->task->awaited)->peer =
            catalog_add_text(reading_catalog(waiter->reading), peer);
    free(peer);
}

static void explain_stream(const struct waiter *waiter)
{
    struct python_reader *reader = waiter->reader;
    /* A writer waits inside its protocol, and only the caller of that has the transport. */
    waiter->task->awaited = local_at(waiter, waiter->task->flags & TASK_TO_WRITE ? 1 : 0, "self");
    uint64_t transport = python_attribute(reader, waiter->task->awaited, "_transport");
    const struct python_type *type = python_object_type(reader, transport);
    /* uvloop connects a child through its ReadUnixTransport and WriteUnixTransport. */
    if (type &&
        (strstr(type->name, "Pipe") || strstr(type->name, "ReadUnix") || strstr(type->name, "WriteUnix")))
        waiter->task->wait = TASK_WAIT_PIPE;
    else if (waiter->reading->reads_peers)
        note_peer(waiter, python_dict_get(reader, python_attribute(reader, transport, "_extra"), "peername"));
}

static void explain_connect(const struct waiter *waiter)
{
    waiter->task->awaited = local_at(waiter, 0, "sock");
    if (waiter->reading->reads_peers)
        note_peer(waiter, local_at(waiter, 0, "address"));
}

/* What it means if a task's innermost frame is one of these. */
static const struct wait_rule {
    const char *file, *function;
    enum task_wait wait;
    uint16_t flags;
    void (*explain)(const struct waiter *waiter); /* may be NULL, and may change the wait */
} rules[] = {
    {"/asyncio/tasks.py", "sleep", TASK_WAIT_TIMER, 0, NULL},
    {"/asyncio/tasks.py", "wait_for", TASK_WAIT_TASK, 0, explain_wait_for},
    {"/asyncio/tasks.py", "_cancel_and_wait", TASK_WAIT_TASK, 0, explain_wait_for},
    {"/asyncio/tasks.py", "_wait", TASK_WAIT_TASK, 0, explain_wait},
    {"/asyncio/taskgroups.py", "__aexit__", TASK_WAIT_TASK, 0, explain_task_group},
    {"/asyncio/taskgroups.py", "_aexit", TASK_WAIT_TASK, 0, explain_task_group},
    {"/asyncio/locks.py", "acquire", TASK_WAIT_LOCK, 0, explain_acquire},
    {"/asyncio/locks.py", "wait", TASK_WAIT_EVENT, 0, explain_event_or_condition},
    {"/asyncio/queues.py", "get", TASK_WAIT_QUEUE, 0, explain_queue},
    {"/asyncio/queues.py", "put", TASK_WAIT_QUEUE, TASK_TO_WRITE, explain_queue},
    {"/asyncio/streams.py", "_wait_for_data", TASK_WAIT_SOCKET, 0, explain_stream},
    {"/asyncio/streams.py", "_drain_helper", TASK_WAIT_SOCKET, TASK_TO_WRITE, explain_stream},
    {"/asyncio/selector_events.py", "sock_recv", TASK_WAIT_SOCKET, 0, NULL},
    {"/asyncio/selector_events.py", "sock_recv_into", TASK_WAIT_SOCKET, 0, NULL},
    {"/asyncio/selector_events.py", "sock_recvfrom", TASK_WAIT_SOCKET, 0, NULL},
    {"/asyncio/selector_events.py", "sock_sendall", TASK_WAIT_SOCKET, TASK_TO_WRITE, NULL},
    {"/asyncio/selector_events.py", "sock_connect", TASK_WAIT_CONNECT, 0, explain_connect},
    {"/asyncio/selector_events.py", "sock_accept", TASK_WAIT_CLIENTS, 0, NULL},
    {"/asyncio/base_events.py", "serve_forever", TASK_WAIT_CLIENTS, 0, NULL},
    {"/asyncio/base_subprocess.py", "_wait", TASK_WAIT_CHILD, 0, NULL},
    {"/asyncio/subprocess.py", "wait", TASK_WAIT_CHILD, 0, NULL},
    {"/aiohttp/streams.py", "_wait", TASK_WAIT_SOCKET, 0, NULL},
    {"/aiohttp/streams.py", "read", TASK_WAIT_SOCKET, 0, NULL},
    {"/aiohttp/web_protocol.py", "start", TASK_WAIT_SOCKET, 0, NULL},
};

/* uvloop's coroutines are compiled and have no frames, but they have their names. */
static const struct wait_rule compiled_rules[] = {
    {NULL, "Server.serve_forever", TASK_WAIT_CLIENTS, 0, NULL},
    {NULL, "Loop.sock_accept", TASK_WAIT_CLIENTS, 0, NULL},
    {NULL, "Loop.sock_recv", TASK_WAIT_SOCKET, 0, NULL},
    {NULL, "Loop.sock_recv_into", TASK_WAIT_SOCKET, 0, NULL},
    {NULL, "Loop.sock_sendall", TASK_WAIT_SOCKET, TASK_TO_WRITE, NULL},
    {NULL, "Loop.sock_connect", TASK_WAIT_CONNECT, 0, NULL},
    {NULL, "Loop.create_connection", TASK_WAIT_CONNECT, 0, NULL},
};

static const struct wait_rule *find_rule(const struct waiter *waiter)
{
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (stands_in(waiter, 0, rules[i].file, rules[i].function))
            return &rules[i];
    uint64_t end = reading_seen(waiter->reading, waiter->task)->chain_end;
    const struct python_type *type = python_object_type(waiter->reader, end);
    if (!type || !text_ends_with(type->name, "coroutine"))
        return NULL;
    uint64_t name = compiled_coroutine_name(waiter->reader, end);
    for (size_t i = 0; i < COUNT_OF(compiled_rules); i++)
        if (python_string_equals(waiter->reader, name, compiled_rules[i].function))
            return &compiled_rules[i];
    return NULL;
}

static void explain_task(const struct waiter *waiter)
{
    struct task_view *task = waiter->task;
    uint64_t future = reading_seen(waiter->reading, task)->future;
    if (task_list_find(&waiter->reading->list, future) || children_of_gather(waiter->reader, future)) {
        task->flags |= TASK_NEEDS_ALL;
        wait_for_futures(waiter, &future, 1);
        return;
    }
    const struct wait_rule *rule = find_rule(waiter);
    if (rule) {
        task->wait = rule->wait;
        task->flags |= rule->flags;
        if (rule->explain)
            rule->explain(waiter);
    } else if (future_is_of_executor(waiter->reader, future)) {
        task->wait = TASK_WAIT_EXECUTOR;
    }
}

/* Timeouts. */

/* The context managers of asyncio, async_timeout, anyio and aiohttp that cancel their block after a time. */
static bool is_running_timeout(struct python_reader *reader, uint64_t context)
{
    const struct python_type *type = python_object_type(reader, context);
    bool is_timeout = type && (strcasestr(type->name, "timeout") || !strcmp(type->name, "CancelScope") ||
                               !strcmp(type->name, "TimerContext"));
    if (!is_timeout)
        return false;
    uint64_t deadline = python_attribute(reader, context, "_when");
    if (!deadline)
        deadline = python_attribute(reader, context, "_deadline");
    double time;
    bool is_never =
        python_is_none(reader, deadline) || (python_float_value(reader, deadline, &time) && isinf(time));
    return !is_never;
}

static bool is_inside_timeout(struct task_reading *reading, const struct task_view *task)
{
    const struct seen_task *seen = reading_seen(reading, task);
    for (size_t i = 0; i < seen->context_count; i++)
        if (is_running_timeout(&reading->reader, reading->contexts.items[seen->first_context + i]))
            return true;
    return false;
}

/* `timed` lists the indices of the tasks that have the flag. */
static void mark_as_timed(struct task_reading *reading, uint64_t address, u32_vec *timed)
{
    size_t number = map_get(&reading->list.numbers, address);
    if (!number || reading->list.tasks.items[number - 1].flags & TASK_TIMED)
        return;
    reading->list.tasks.items[number - 1].flags |= TASK_TIMED;
    vec_push(timed, (uint32_t)(number - 1));
}

/* As after loop.call_later(10, task.cancel). */
static void mark_tasks_of_timers(struct task_reading *reading, u32_vec *timed)
{
    vec_each(thread, &reading->threads) {
        u64_vec callbacks = event_loop_timer_callbacks(&reading->reader, thread->loop);
        vec_each(callback, &callbacks)
            mark_as_timed(reading, python_method_self(&reading->reader, *callback), timed);
        vec_free(&callbacks);
    }
}

/* wait() never cancels the tasks that it waits for, though the function that has called it may. */
static bool cancels_what_it_awaits(struct task_reading *reading, const struct task_view *task)
{
    uint32_t innermost = reading_frame_id(reading, reading_frame(reading, task, 0));
    if (!python_frame_is(reading_catalog(reading), innermost, "/asyncio/tasks.py", "_wait"))
        return true;
    const struct python_frame *caller_of_wait = reading_frame(reading, task, 2);
    return caller_of_wait && python_code_mentions(&reading->reader, caller_of_wait->decoded.code, "cancel");
}

/* `done` has the awaited objects whose tasks are marked already. */
static void mark_tasks_cancelled_with(struct task_reading *reading, const struct task_view *task,
                                      u32_vec *timed, struct map *done)
{
    const struct awaited_object *object = task_list_awaited(&reading->list, task);
    if (task->wait == TASK_WAIT_TASK && !map_get(done, task->awaited) &&
        cancels_what_it_awaits(reading, task)) {
        map_put(done, task->awaited)->value = true;
        vec_each(address, &object->tasks)
            mark_as_timed(reading, *address, timed);
    }
    const struct seen_task *seen = reading_seen(reading, task);
    for (size_t i = 0; i < seen->context_count; i++) {
        uint64_t context = reading->contexts.items[seen->first_context + i];
        if (!python_is_instance(&reading->reader, context, "TaskGroup"))
            continue;
        u64_vec members =
            python_members(&reading->reader, python_attribute(&reading->reader, context, "_tasks"));
        vec_each(member, &members)
            mark_as_timed(reading, *member, timed);
        vec_free(&members);
    }
}

static void mark_timed_tasks(struct task_reading *reading)
{
    u32_vec timed = {0};
    vec_each(task, &reading->list.tasks) {
        if (is_inside_timeout(reading, task))
            task->flags |= TASK_TIMED;
        if (task->flags & TASK_TIMED)
            vec_push(&timed, (uint32_t)(task - reading->list.tasks.items));
    }
    mark_tasks_of_timers(reading, &timed);
    struct map done = {0};
    /* The vector grows during this loop. */
    for (size_t i = 0; i < timed.count; i++)
        mark_tasks_cancelled_with(reading, &reading->list.tasks.items[timed.items[i]], &timed, &done);
    map_free(&done);
    vec_free(&timed);
}

void reading_explain_waits(struct task_reading *reading)
{
    vec_each(task, &reading->list.tasks)
        if (task->wait == TASK_WAIT_FUTURE)
            explain_task(&(struct waiter){reading, &reading->reader, task});
    mark_timed_tasks(reading);
}
