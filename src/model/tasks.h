/* The asyncio tasks of a process at one moment. They arrive as a series of events:
 *
 *     TASK  TASK  ...  TASK_LINK  TASK_LINK  ...  TASK_LIST
 *
 * A task is known by its address. What it waits for is an *awaited object*: a lock, another task, the future
 * of a gather. Links lead from that object to the tasks that could end the wait. Thousands of tasks may wait
 * for one semaphore that thousands hold, so the links belong to the object, and not to each waiter:
 *
 *     task --+                +--> task that holds it
 *     task --+--> semaphore --+--> task that holds it
 *
 * A list that is to be shown is kept until the next EVENT_FAMILY. Any other is dropped once it is closed. */
#pragma once

#include "base/map.h"
#include "model/event.h"

/* The fields are those of its EVENT_TASK. */
struct task_view {
    uint64_t address;
    uint64_t awaited; /* an address, or 0 */
    uint64_t stalled;
    uint32_t name;
    uint32_t stack; /* its chain of awaits */
    uint32_t tid;   /* the thread that runs its loop, or 0 if none does */
    uint16_t flags;
    enum task_wait wait;
};

struct awaited_object {
    u64_vec tasks; /* an address that is no listed task's stands for a party that is not known */
    uint32_t peer; /* a text: for a connection, the address of its other end */
};

/* A zeroed one is empty. */
struct task_list {
    VEC(struct task_view) tasks;
    struct map numbers; /* by address: the task's index plus one */
    struct map objects; /* by address: a struct awaited_object */
};

/* Leaves the list empty, and fit for use. */
void task_list_clear(struct task_list *list);

/* It ignores a task that has no address, or is there already. */
void task_list_add(struct task_list *list, struct task_view task);
/* Returns the object, after adding it if it is new. The address must not be 0. */
struct awaited_object *task_list_object(struct task_list *list, uint64_t address);
/* Applies an EVENT_TASK or an EVENT_TASK_LINK. */
void task_list_apply(struct task_list *list, const struct event *event);

/* These two return NULL if there is none. */
const struct task_view *task_list_find(const struct task_list *list, uint64_t address);
const struct awaited_object *task_list_awaited(const struct task_list *list, const struct task_view *task);

/* Returns the EVENT_TASK that would give this view. The caller fills in the pid. */
struct event task_view_to_event(const struct task_view *task);
/* As JSON has it. */
const char *task_wait_name(enum task_wait wait);

/* Whether the links of such a wait lead to holders, and not to tasks whose end is awaited. */
static inline bool task_wait_is_for_lock(enum task_wait wait)
{
    return wait == TASK_WAIT_LOCK || wait == TASK_WAIT_SEMAPHORE;
}
