#include "model/task_graph.h"

struct object_state {
    const struct awaited_object *object;
    size_t needed;                   /* how many more of its linked tasks must go on to end the waits */
    u32_vec waiters;                 /* indices of tasks */
    const struct task_view *blocker; /* once that is known */
};

struct task_state {
    bool can_go_on;
    VEC(struct object_state *) linked_from;
};

struct solver {
    const struct task_list *list;
    struct task_state *tasks;
    struct map objects; /* by address: a struct object_state */
    u32_vec released;   /* the tasks that can go on, in the order in which that was found */
};

static uint32_t index_of(const struct task_list *list, const struct task_view *task)
{
    return (uint32_t)(task - list->tasks.items);
}

static void release_task(struct solver *solver, uint32_t index)
{
    if (solver->tasks[index].can_go_on)
        return;
    solver->tasks[index].can_go_on = true;
    vec_push(&solver->released, index);
}

static void note_linked_task_released(struct solver *solver, struct object_state *state)
{
    if (state->needed == 0)
        return;
    state->needed--;
    if (state->needed == 0)
        vec_each(waiter, &state->waiters)
            release_task(solver, *waiter);
}

static bool may_be_stuck(const struct task_list *list, const struct task_view *task, uint64_t least_stall)
{
    /* The tasks of a loop that nobody runs are not waiting for each other, but for that. */
    if (!task->tid || task->flags & TASK_TIMED || task->stalled < least_stall)
        return false;
    const struct awaited_object *object = task_list_awaited(list, task);
    return object && object->tasks.count > 0;
}

static void add_waiter(struct solver *solver, const struct task_view *task)
{
    struct map_entry *entry = map_put(&solver->objects, task->awaited);
    struct object_state *state = entry->pointer;
    if (!state) {
        state = must_alloc(sizeof(*state));
        state->object = task_list_awaited(solver->list, task);
        state->needed = task->flags & TASK_NEEDS_ALL ? state->object->tasks.count : 1;
        entry->pointer = state;
    }
    vec_push(&state->waiters, index_of(solver->list, task));
}

static void add_links(struct solver *solver, struct object_state *state)
{
    vec_each(address, &state->object->tasks) {
        const struct task_view *task = task_list_find(solver->list, *address);
        if (task)
            vec_push(&solver->tasks[index_of(solver->list, task)].linked_from, state);
        else
            note_linked_task_released(solver, state);
    }
}

static const struct task_view *find_blocker(const struct solver *solver, const struct task_view *waiter)
{
    struct object_state *state = map_get_pointer(&solver->objects, waiter->awaited);
    for (size_t i = 0; i < state->object->tasks.count && !state->blocker; i++) {
        const struct task_view *task = task_list_find(solver->list, state->object->tasks.items[i]);
        if (task && !solver->tasks[index_of(solver->list, task)].can_go_on)
            state->blocker = task;
    }
    assert(state->blocker);
    return state->blocker;
}

/* Follows blockers from one task that is stuck, until it meets a task that this or an earlier walk has had.
 */
static void find_cycle(const struct task_list *list, struct task_node *nodes, const struct task_view *start)
{
    u32_vec path = {0};
    const struct task_view *at = start;
    while (!nodes[index_of(list, at)].cycle) {
        /* No earlier walk has left this mark, since none has had `start`. */
        nodes[index_of(list, at)].cycle = start;
        vec_push(&path, index_of(list, at));
        at = nodes[index_of(list, at)].blocker;
    }
    const struct task_view *cycle = nodes[index_of(list, at)].cycle;
    if (cycle == start) {
        cycle = at;
        for (; !nodes[index_of(list, at)].is_in_cycle; at = nodes[index_of(list, at)].blocker)
            nodes[index_of(list, at)].is_in_cycle = true;
    }
    vec_each(index, &path)
        nodes[*index].cycle = cycle;
    vec_free(&path);
}

static void solver_free(struct solver *solver)
{
    for (size_t i = 0; i < solver->list->tasks.count; i++)
        vec_free(&solver->tasks[i].linked_from);
    free(solver->tasks);
    map_each(entry, &solver->objects) {
        struct object_state *state = entry->pointer;
        vec_free(&state->waiters);
    }
    map_free_with_values(&solver->objects);
    vec_free(&solver->released);
}

struct task_node *task_graph_solve(const struct task_list *list, uint64_t least_stall)
{
    size_t count = list->tasks.count;
    struct solver solver = {.list = list, .tasks = must_alloc((count + 1) * sizeof(struct task_state))};
    vec_each(task, &list->tasks) {
        if (may_be_stuck(list, task, least_stall))
            add_waiter(&solver, task);
        else
            release_task(&solver, index_of(list, task));
    }
    map_each(entry, &solver.objects)
        add_links(&solver, entry->pointer);
    /* The vector grows during this loop. */
    for (size_t i = 0; i < solver.released.count; i++)
        vec_each(state, &solver.tasks[solver.released.items[i]].linked_from)
            note_linked_task_released(&solver, *state);

    struct task_node *nodes = must_alloc((count + 1) * sizeof(*nodes));
    for (size_t i = 0; i < count; i++)
        if (!solver.tasks[i].can_go_on)
            nodes[i].blocker = find_blocker(&solver, &list->tasks.items[i]);
    for (size_t i = 0; i < count; i++)
        if (nodes[i].blocker && !nodes[i].cycle)
            find_cycle(list, nodes, &list->tasks.items[i]);
    solver_free(&solver);
    return nodes;
}
