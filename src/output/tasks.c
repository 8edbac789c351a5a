#include "output/tasks.h"

#include "base/text.h"
#include "output/json/json_report.h"
#include "output/json/json_tasks.h"
#include "output/locals.h"
#include "output/text/text_stack.h"
#include "output/words/task_words.h"

#define GROUPS_SHOWN 20
#define TASKS_NAMED 4
#define OWN_STACK_LINES 12
#define OTHER_STACK_LINES 4

/* Returns the pids of the processes that have tasks, in order. */
static u64_vec list_processes(const struct model *model)
{
    u64_vec pids = {0};
    map_each(entry, &model->processes) {
        const struct process *process = entry->pointer;
        if (process->tasks.tasks.count)
            vec_push(&pids, process->pid);
    }
    vec_sort(&pids, compare_u64);
    return pids;
}

/* Thousands of tasks have the same stack, so its JSON is made once. `known` has that, by the stack plus one.
 */
static void add_shared_stack(json_object *record, struct catalog *catalog, uint32_t stack, struct map *known)
{
    struct map_entry *entry = map_put(known, stack + 1ULL);
    if (!entry->pointer) {
        entry->pointer = json_object_new_object();
        json_add_stack(entry->pointer, catalog, stack);
    }
    json_object_object_foreach(entry->pointer, key, value)
        json_object_object_add(record, key, json_object_get(value));
}

void json_put_tasks(FILE *out, struct analysis *analysis)
{
    struct map stacks = {0};
    u64_vec pids = list_processes(analysis->model);
    vec_each(pid, &pids) {
        const struct process *process = model_find_process(analysis->model, (uint32_t)*pid);
        vec_each(task, &process->tasks.tasks) {
            json_object *record = json_record("task");
            json_add_task(record, analysis->catalog, &process->tasks, task, process->pid);
            add_shared_stack(record, analysis->catalog, task->stack, &stacks);
            json_add_locals(record, analysis->catalog, process, task->address);
            json_put_line(out, record);
        }
    }
    fflush(out);
    map_each(entry, &stacks)
        json_object_put(entry->pointer);
    map_free(&stacks);
    vec_free(&pids);
}

struct group_member {
    const struct process *process;
    const struct task_view *task;
};

/* Tasks that wait in the same way, with the same stack. */
struct task_group {
    struct group_member named[TASKS_NAMED]; /* the first ones */
    size_t count, processes;
    uint32_t latest_pid;
    bool is_in_own_code;
    bool are_for_one_object;
    size_t number; /* in the order in which they were found */
};

typedef VEC(struct task_group) task_groups;

static uint64_t group_key(const struct task_view *task)
{
    uint64_t wait = hash_combine(hash_combine(task->wait, task->flags), task->tid != 0);
    return hash_combine(wait, task->stack) | 1;
}

static void add_to_group(struct task_group *group, const struct process *process,
                         const struct task_view *task)
{
    assert(group);
    if (group->count < TASKS_NAMED)
        group->named[group->count] = (struct group_member){process, task};
    group->count++;
    if (group->latest_pid != process->pid)
        group->processes++;
    group->latest_pid = process->pid;
    if (group->processes > 1 || task->awaited != group->named[0].task->awaited)
        group->are_for_one_object = false;
}

static task_groups group_tasks(struct analysis *analysis, const u64_vec *pids)
{
    task_groups groups = {0};
    struct map numbers = {0}; /* of the groups, from 1, by their keys */
    vec_each(pid, pids) {
        const struct process *process = model_find_process(analysis->model, (uint32_t)*pid);
        vec_each(task, &process->tasks.tasks) {
            struct map_entry *number = map_put(&numbers, group_key(task));
            if (!number->value) {
                number->value = groups.count + 1;
                vec_push(&groups, (struct task_group){.is_in_own_code =
                                                          stack_from_own_code(analysis->catalog, task->stack),
                                                      .are_for_one_object = true,
                                                      .number = number->value});
            }
            add_to_group(&groups.items[number->value - 1], process, task);
        }
    }
    map_free(&numbers);
    return groups;
}

/* A task that runs may be keeping all the others waiting. One that waits for other tasks only points at the
 * cause, and one that sleeps or waits for clients is most likely fine. */
static int rank_of_wait(enum task_wait wait)
{
    if (wait == TASK_WAIT_NOTHING)
        return 0;
    if (task_wait_is_for_lock(wait))
        return 1;
    if (wait == TASK_WAIT_TASK)
        return 3;
    return wait == TASK_WAIT_TIMER || wait == TASK_WAIT_CLIENTS ? 4 : 2;
}

/* Where tasks pile up is where a service is stuck, so larger groups come before smaller ones. */
static int most_telling_first(const void *left, const void *right)
{
    const struct task_group *a = left, *b = right;
    int a_rank = rank_of_wait(a->named[0].task->wait), b_rank = rank_of_wait(b->named[0].task->wait);
    if (a->is_in_own_code != b->is_in_own_code)
        return COMPARE(b->is_in_own_code, a->is_in_own_code);
    if (a_rank != b_rank)
        return COMPARE(a_rank, b_rank);
    if (a->count != b->count)
        return COMPARE(b->count, a->count);
    return COMPARE(a->number, b->number);
}

/* `Task "Task-1" of process 7`, or `3 tasks (Task-2, Task-3, Task-4) of 2 processes` */
static void put_members(const struct text_report *report, const struct catalog *catalog,
                        const struct task_group *group)
{
    if (group->count == 1) {
        text_put(report, STYLE_STRONG, "Task \"%s\"", task_name(catalog, group->named[0].task));
    } else {
        text_put(report, STYLE_STRONG, "%zu tasks (", group->count);
        for (size_t i = 0; i < MIN(group->count, TASKS_NAMED); i++)
            text_put(report, STYLE_STRONG, "%s%s", i ? ", " : "", task_name(catalog, group->named[i].task));
        text_put(report, STYLE_STRONG, "%s)", group->count > TASKS_NAMED ? ", ..." : "");
    }
    if (group->processes > 1)
        text_put(report, STYLE_STRONG, " of %zu processes", group->processes);
    else
        text_put(report, STYLE_STRONG, " of process %u", group->latest_pid);
}

/* The words are those of the first task. If they name whom it waits for, they may not hold for the others. */
static const char *subject_of_words(const struct task_group *group)
{
    if (group->count == 1)
        return "";
    bool names_another = task_list_awaited(&group->named[0].process->tasks, group->named[0].task) != NULL;
    return names_another && !group->are_for_one_object ? "; the first" : "; each";
}

static void put_group(const struct text_report *report, struct catalog *catalog,
                      const struct task_group *group)
{
    const struct group_member *first = &group->named[0];
    char *words = task_wait_phrase(catalog, &first->process->tasks, first->task);
    text_end_line(report);
    put_members(report, catalog, group);
    text_put_line(report, STYLE_PLAIN, "%s %s%s", subject_of_words(group), words,
                  first->task->stack ? ":" : ".");
    free(words);
    text_put_stack(report, catalog, first->task->stack,
                   group->is_in_own_code ? OWN_STACK_LINES : OTHER_STACK_LINES);
    for (size_t i = 0; i < MIN(group->count, TASKS_NAMED); i++) {
        const struct group_member *member = &group->named[i];
        text_put_locals(report, catalog, member->process, member->task->address,
                        group->count > 1 ? task_name(catalog, member->task) : NULL);
    }
}

void text_put_tasks(const struct text_report *report, struct analysis *analysis)
{
    u64_vec pids = list_processes(analysis->model);
    task_groups groups = group_tasks(analysis, &pids);
    vec_free(&pids);
    if (!groups.count)
        return;
    vec_sort(&groups, most_telling_first);
    size_t tasks = 0;
    vec_each(group, &groups)
        tasks += group->count;
    text_put_line(report, STYLE_STRONG, "asyncio has %zu task%s:", tasks, text_plural(tasks));
    size_t shown = report->has_full_stacks ? groups.count : MIN(groups.count, GROUPS_SHOWN);
    for (size_t i = 0; i < shown; i++) {
        put_group(report, analysis->catalog, &groups.items[i]);
        tasks -= groups.items[i].count;
    }
    text_end_line(report);
    if (tasks) {
        text_put_line(report, STYLE_FAINT, "and %zu more task%s in other places; --full-stacks shows all",
                      tasks, text_plural(tasks));
        text_end_line(report);
    }
    fflush(report->out);
    vec_free(&groups);
}
