/* possible-hang in asyncio: tasks that wait for each other, and an event loop that one callback has blocked.
 *
 * Neither is ever a proof. Any code that knows a task can cancel it, and a callback may yet return. */
#include "base/text.h"
#include "detect/common_facts.h"
#include "detect/detector.h"
#include "model/origin.h"
#include "model/task_graph.h"

/* A finding lists so many tasks of its cycle, and then of those right behind it one for each of so many
 * stacks. */
#define MEMBERS_LISTED 32
#define STACKS_BEHIND_LISTED 4

/* Tasks that wait for each other. */

struct task_check {
    struct analysis *analysis;
    struct process *process;
    const struct task_list *list;
    struct task_node *nodes;
};

static const struct task_node *node_of(const struct task_check *check, const struct task_view *task)
{
    return &check->nodes[task - check->list->tasks.items];
}

static void add_blocked_task(const struct task_check *check, struct finding *finding,
                             const struct task_view *task)
{
    task_list_add(&finding->blocked_tasks, *task);
    struct awaited_object *copy = task_list_object(&finding->blocked_tasks, task->awaited);
    if (!copy->tasks.count)
        vec_append(&copy->tasks, &task_list_awaited(check->list, task)->tasks);
}

static void add_tasks_behind(const struct task_check *check, struct finding *finding, const u32_vec *stuck)
{
    u64_vec stacks = {0};
    vec_each(index, stuck) {
        const struct task_view *task = &check->list->tasks.items[*index];
        const struct task_node *node = &check->nodes[*index];
        bool is_right_behind = !node->is_in_cycle && node_of(check, node->blocker)->is_in_cycle;
        if (!is_right_behind || stacks.count == STACKS_BEHIND_LISTED ||
            u64_vec_contains(&stacks, task->stack))
            continue;
        vec_push(&stacks, task->stack);
        add_blocked_task(check, finding, task);
    }
    vec_free(&stacks);
}

/* `stuck` has the indices of the tasks that are in one cycle or behind it. */
static void report_cycle(const struct task_check *check, const u32_vec *stuck)
{
    /* The line that takes a lock is where the mistake shows best, so such a task comes first. */
    const struct task_view *first = NULL;
    uint64_t identity = 0;
    size_t length = 0;
    vec_each(index, stuck) {
        const struct task_view *task = &check->list->tasks.items[*index];
        if (!check->nodes[*index].is_in_cycle)
            continue;
        identity += analysis_identity_of_stack(check->analysis, task->stack);
        length++;
        if (!first || (task_wait_is_for_lock(task->wait) && !task_wait_is_for_lock(first->wait)))
            first = task;
    }
    assert(first);
    struct finding *finding = finding_begin(check->analysis, check->process, FINDING_POSSIBLE_HANG, identity);
    if (!finding)
        return;
    finding->tid = first->tid;
    finding->stacks[STACK_MAIN].stack = first->stack;
    finding->facts.task_cycle =
        (struct task_cycle_facts){.cycle_length = length, .stuck_tasks = stuck->count};
    const struct task_view *member = first;
    for (size_t i = 0; i < MIN(length, MEMBERS_LISTED); i++, member = node_of(check, member)->blocker)
        add_blocked_task(check, finding, member);
    add_tasks_behind(check, finding, stuck);
    finding_publish(check->analysis, finding, FACTS_TASK_CYCLE);
}

void detect_task_cycles(struct analysis *analysis, struct process *process, const struct event *closing)
{
    const struct task_list *list = &process->tasks;
    struct task_check check = {analysis, process, list,
                               task_graph_solve(list, closing->snapshot.hang_timeout)};
    /* By the index of the member that stands for a cycle. */
    u32_vec *stuck = must_alloc((list->tasks.count + 1) * sizeof(*stuck));
    for (uint32_t i = 0; i < list->tasks.count; i++)
        if (check.nodes[i].cycle)
            vec_push(&stuck[check.nodes[i].cycle - list->tasks.items], i);
    for (size_t i = 0; i < list->tasks.count; i++) {
        if (stuck[i].count)
            report_cycle(&check, &stuck[i]);
        vec_free(&stuck[i]);
    }
    free(stuck);
    free(check.nodes);
}

/* Blocked loops. */

/* A callback that computes is found at another line each time, so its identity is only a function: the
 * innermost in a file of the user's. */
static uint64_t identity_of_callback(struct analysis *analysis, uint32_t stack)
{
    struct catalog *catalog = analysis->catalog;
    for (uint32_t at = stack; at; at = stack_caller(catalog, at)) {
        uint32_t frame = stack_frame_id(catalog, at);
        if (!(catalog_frame(catalog, frame)->roles & FRAME_PYTHON) || !frame_is_in_own_file(catalog, frame))
            continue;
        size_t count;
        const struct symbol *symbol = catalog_known_symbols(catalog, frame, &count);
        if (count)
            return hash_combine(hash_string(text_basename(catalog_text(catalog, symbol->file))),
                                hash_string(catalog_text(catalog, symbol->function)));
    }
    return analysis_identity_of_stack(analysis, stack);
}

void detect_blocked_loop(struct analysis *analysis, struct process *process, const struct event *snapshot)
{
    const struct thread_view *thread = NULL;
    vec_each(view, &process->snapshot)
        if (view->tid == snapshot->tid)
            thread = view;
    /* A deadlock that has the loop's thread in it says more. */
    if (!thread || process_thread(process, thread->tid)->is_hang_reported)
        return;
    struct finding *finding = finding_begin(analysis, process, FINDING_POSSIBLE_HANG,
                                            identity_of_callback(analysis, thread->stack));
    if (!finding)
        return;
    finding->stacks[STACK_MAIN].stack = thread->stack;
    finding->facts.blocked_loop = (struct blocked_loop_facts){
        .running_task = snapshot->snapshot.running_task, .waiting_tasks = snapshot->snapshot.waiting_tasks};
    finding_add_waiter(analysis, finding, process, thread, &process->links);
    vec_each(view, &process->snapshot)
        if (view->tid == thread->owner.tid && view != thread)
            finding_add_waiter(analysis, finding, process, view, &process->links);
    finding_publish(analysis, finding, FACTS_BLOCKED_LOOP);
}
