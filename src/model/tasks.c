#include "model/tasks.h"

void task_list_clear(struct task_list *list)
{
    map_each(entry, &list->objects) {
        struct awaited_object *object = entry->pointer;
        vec_free(&object->tasks);
    }
    map_free_with_values(&list->objects);
    map_free(&list->numbers);
    vec_free(&list->tasks);
}

void task_list_add(struct task_list *list, struct task_view task)
{
    if (!task.address || map_get(&list->numbers, task.address))
        return;
    vec_push(&list->tasks, task);
    map_put(&list->numbers, task.address)->value = list->tasks.count;
}

struct awaited_object *task_list_object(struct task_list *list, uint64_t address)
{
    struct map_entry *entry = map_put(&list->objects, address);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct awaited_object));
    return entry->pointer;
}

void task_list_apply(struct task_list *list, const struct event *event)
{
    if (event->type == EVENT_TASK) {
        task_list_add(list, (struct task_view){.address = event->task.address,
                                               .awaited = event->task.awaited,
                                               .stalled = event->task.stalled,
                                               .name = event->task.name,
                                               .stack = event->stack,
                                               .tid = event->tid,
                                               .flags = event->flags,
                                               .wait = event->task.wait});
        return;
    }
    if (!event->task_link.awaited)
        return; /* only a damaged recording says so */
    struct awaited_object *object = task_list_object(list, event->task_link.awaited);
    if (event->task_link.peer)
        object->peer = event->task_link.peer;
    else
        vec_push(&object->tasks, event->task_link.task);
}

const struct task_view *task_list_find(const struct task_list *list, uint64_t address)
{
    size_t number = map_get(&list->numbers, address);
    return number ? &list->tasks.items[number - 1] : NULL;
}

const struct awaited_object *task_list_awaited(const struct task_list *list, const struct task_view *task)
{
    return map_get_pointer(&list->objects, task->awaited);
}

struct event task_view_to_event(const struct task_view *task)
{
    return (struct event){.type = EVENT_TASK,
                          .flags = task->flags,
                          .tid = task->tid,
                          .stack = task->stack,
                          .task = {.address = task->address,
                                   .awaited = task->awaited,
                                   .stalled = task->stalled,
                                   .name = task->name,
                                   .wait = (uint8_t)task->wait}};
}

const char *task_wait_name(enum task_wait wait)
{
    static const char *const names[TASK_WAITS] = {
        [TASK_WAIT_NOTHING] = "nothing",     [TASK_WAIT_TURN] = "turn",
        [TASK_WAIT_FUTURE] = "future",       [TASK_WAIT_TASK] = "task",
        [TASK_WAIT_LOCK] = "asyncio-lock",   [TASK_WAIT_SEMAPHORE] = "asyncio-semaphore",
        [TASK_WAIT_EVENT] = "asyncio-event", [TASK_WAIT_CONDITION] = "asyncio-condition",
        [TASK_WAIT_QUEUE] = "asyncio-queue", [TASK_WAIT_QUEUE_JOIN] = "asyncio-queue-join",
        [TASK_WAIT_TIMER] = "timer",         [TASK_WAIT_SOCKET] = "socket",
        [TASK_WAIT_CONNECT] = "connect",     [TASK_WAIT_CLIENTS] = "clients",
        [TASK_WAIT_PIPE] = "pipe",           [TASK_WAIT_CHILD] = "child",
        [TASK_WAIT_EXECUTOR] = "executor",
    };
    assert(wait < TASK_WAITS);
    return names[wait];
}
