#include "model/task_graph.h"
#include "support.h"

#define STALL 10
#define UNKNOWN_PARTY 9999
#define OBJECTS_START 100000

/* Adds a task whose address is its number, and which waits for an object. */
static void add_waiter(struct task_list *list, uint64_t number, uint64_t object, uint16_t flags)
{
    task_list_add(list, (struct task_view){.address = number,
                                           .awaited = object ? OBJECTS_START + object : 0,
                                           .stalled = STALL,
                                           .tid = 1,
                                           .flags = flags});
}

static void add_link(struct task_list *list, uint64_t object, uint64_t task)
{
    struct awaited_object *awaited = task_list_object(list, OBJECTS_START + object);
    vec_push(&awaited->tasks, task);
}

static size_t count_stuck(const struct task_list *list, uint64_t least_stall)
{
    struct task_node *nodes = task_graph_solve(list, least_stall);
    size_t count = 0;
    for (size_t i = 0; i < list->tasks.count; i++)
        count += nodes[i].blocker != NULL;
    free(nodes);
    return count;
}

TEST(a_cycle_of_tasks_is_told_from_those_behind_it)
{
    struct task_list list = {0};
    add_waiter(&list, 1, 1, 0);
    add_waiter(&list, 2, 2, 0);
    add_waiter(&list, 3, 1, 0);
    add_link(&list, 1, 2);
    add_link(&list, 2, 3);
    struct task_node *nodes = task_graph_solve(&list, STALL);
    assert_false(nodes[0].is_in_cycle);
    assert_true(nodes[1].is_in_cycle && nodes[2].is_in_cycle);
    assert_true(nodes[0].cycle == nodes[1].cycle && nodes[1].cycle == nodes[2].cycle);
    free(nodes);

    assert_int_equal(count_stuck(&list, STALL + 1), 0);
    list.tasks.items[1].flags = TASK_TIMED;
    assert_int_equal(count_stuck(&list, STALL), 0);
    task_list_clear(&list);
}

TEST(an_unknown_party_ends_a_wait_unless_all_are_needed)
{
    struct task_list list = {0};
    add_waiter(&list, 1, 1, 0);
    add_link(&list, 1, 1);
    add_link(&list, 1, UNKNOWN_PARTY);
    assert_int_equal(count_stuck(&list, STALL), 0);
    list.tasks.items[0].flags = TASK_NEEDS_ALL;
    assert_int_equal(count_stuck(&list, STALL), 1);
    task_list_clear(&list);
}

static bool can_go_on(const struct task_list *list, const struct task_view *task, const bool *is_free)
{
    const struct awaited_object *object = task_list_awaited(list, task);
    if (!object)
        return true;
    size_t free_links = 0;
    vec_each(link, &object->tasks)
        free_links += is_free[*link - 1];
    return task->flags & TASK_NEEDS_ALL ? free_links == object->tasks.count : free_links > 0;
}

TEST(stuck_tasks_are_those_that_a_plain_search_finds)
{
    enum {
        TASKS = 12,
        OBJECTS = 8
    };
    uint64_t seed = 1;
    size_t stuck = 0;
    for (int round = 0; round < 2000; round++) {
        struct task_list list = {0};
        for (uint64_t task = 1; task <= TASKS; task++) {
            uint64_t object = random_below(&seed, OBJECTS + 1);
            add_waiter(&list, task, object, object % 2 ? TASK_NEEDS_ALL : 0);
        }
        for (int i = 0; i < 2 * OBJECTS; i++)
            add_link(&list, 1 + random_below(&seed, OBJECTS), 1 + random_below(&seed, TASKS));
        bool is_free[TASKS] = {false};
        for (int pass = 0; pass < TASKS; pass++)
            for (size_t i = 0; i < TASKS; i++)
                is_free[i] = can_go_on(&list, &list.tasks.items[i], is_free);

        struct task_node *nodes = task_graph_solve(&list, STALL);
        for (size_t i = 0; i < TASKS; i++) {
            assert_int_equal(nodes[i].blocker == NULL, is_free[i]);
            if (is_free[i])
                continue;
            stuck++;
            assert_true(nodes[nodes[i].cycle - list.tasks.items].is_in_cycle);
            assert_ptr_equal(nodes[nodes[i].blocker - list.tasks.items].cycle, nodes[i].cycle);
        }
        free(nodes);
        task_list_clear(&list);
    }
    assert_true(stuck > 1000);
}
