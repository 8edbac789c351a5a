#include "output/threads.h"

#include <assert.h>

#include "base/text.h"
#include "detect/common_facts.h"
#include "output/json/json_report.h"
#include "output/json/json_waits.h"
#include "output/locals.h"
#include "output/text/text_stack.h"
#include "output/words/names.h"
#include "output/words/thread_label.h"

#define RANK_LABEL "rank="
#define TREE_LINES 8
#define IDS_NAMED 4
#define OWN_STACK_LINES 12
#define OTHER_STACK_LINES 3

typedef VEC(const struct process *) process_list;

static int by_pid(const void *left, const void *right)
{
    const struct process *a = *(const struct process *const *)left,
                         *b = *(const struct process *const *)right;
    return COMPARE(a->pid, b->pid);
}

static bool has_snapshot(const struct process *process)
{
    return process && process->family_snapshot.threads.count;
}

static process_list list_processes(const struct model *model)
{
    process_list list = {0};
    map_each(entry, &model->processes)
        if (has_snapshot(entry->pointer))
            vec_push(&list, entry->pointer);
    vec_sort(&list, by_pid);
    return list;
}

/* Its number in a distributed job, or NULL. */
static const char *rank_of(const struct catalog *catalog, const struct process *process)
{
    vec_each(label, &process->labels) {
        const char *text = catalog_text(catalog, *label);
        if (text_starts_with(text, RANK_LABEL))
            return text + strlen(RANK_LABEL);
    }
    return NULL;
}

/* What the thread waits for, from malloc. */
static char *words_of(struct analysis *analysis, const struct thread_view *thread)
{
    const struct process *process = model_find_process(analysis->model, thread->pid);
    uint32_t lock_variable = lock_variable_of(analysis->catalog, process, thread);
    return wait_phrase(analysis->catalog, thread, &process->family_snapshot.links, lock_variable);
}

/* The threads, or else the processes, that could end the wait. */
static void add_awaited(json_object *record, const struct process *process, const struct thread_view *thread)
{
    json_object *awaited = json_add_array(record, "waits_on");
    for (uint32_t i = 0; i < thread->links; i++) {
        struct thread_id to = process->family_snapshot.links.items[thread->first_link + i].link.to;
        json_object_array_add(awaited, json_object_new_uint64(to.tid ? to.tid : to.pid));
    }
}

static json_object *thread_record(struct analysis *analysis, const struct process *process,
                                  const struct thread_view *thread)
{
    json_object *record = json_record("thread");
    char *words = words_of(analysis, thread);
    if (thread->links)
        add_awaited(record, process, thread);
    json_add_text(record, "process", catalog_text(analysis->catalog, process->name));
    json_add_text(record, "script", catalog_text(analysis->catalog, process->script));
    json_add_number(record, "parent", process->parent);
    json_add_text(record, "rank", rank_of(analysis->catalog, process));
    json_add_text(record, "message", words);
    json_add_thread(record, analysis->catalog, thread);
    json_add_thread_details(record, analysis->catalog, thread, &process->family_snapshot.links);
    json_add_locals(record, analysis->catalog, process, thread->tid);
    free(words);
    return record;
}

void json_put_threads(FILE *out, struct analysis *analysis)
{
    process_list list = list_processes(analysis->model);
    vec_each(process, &list)
        vec_each(thread, &(*process)->family_snapshot.threads)
            json_put_line(out, thread_record(analysis, *process, thread));
    fflush(out);
    vec_free(&list);
}

/* Prints a process and, indented, its descendants. `lines` counts those of the whole tree. */
static void put_branch(const struct text_report *report, const struct catalog *catalog,
                       const process_list *list, const struct process *process, int depth, size_t *lines)
{
    (*lines)++;
    if (*lines > TREE_LINES && !report->has_full_stacks)
        return;
    const char *rank = rank_of(catalog, process);
    size_t threads = process->family_snapshot.threads.count;
    text_put(report, STYLE_PLAIN, "%*s%u %s", 2 * depth, "", process->pid,
             catalog_text(catalog, process_title(process)));
    if (rank)
        text_put(report, STYLE_PLAIN, ", rank %s", rank);
    text_put_line(report, STYLE_PLAIN, ", %zu thread%s", threads, text_plural(threads));
    /* In a damaged recording, processes can be their own ancestors. */
    if ((size_t)depth >= list->count)
        return;
    vec_each(child, list)
        if ((*child)->parent == process->pid && *child != process)
            put_branch(report, catalog, list, *child, depth + 1, lines);
}

static void put_tree(const struct text_report *report, const struct model *model, const process_list *list)
{
    size_t lines = 0;
    vec_each(process, list)
        if (!has_snapshot(model_find_process(model, (*process)->parent)))
            put_branch(report, model->catalog, list, *process, 0, &lines);
    if (list->count > TREE_LINES && !report->has_full_stacks)
        text_put_line(report, STYLE_FAINT, "  and %zu more processes", list->count - TREE_LINES);
}

/* Threads that wait in the same way, with the same stack. Either all are main threads, or none is. */
struct wait_group {
    const struct thread_view *first;
    VEC(const struct thread_view *) threads; /* in the order of their processes */
    size_t processes;
    bool is_in_own_code, are_main_threads;
};

typedef VEC(struct wait_group) wait_groups;

static bool is_main_thread(const struct thread_view *thread)
{
    return thread->tid == thread->pid;
}

static uint64_t group_key(struct catalog *catalog, const struct thread_view *thread)
{
    uint64_t place = stack_fingerprint(catalog, thread->stack, SIZE_MAX);
    return hash_combine(hash_combine(place, thread->wait), is_main_thread(thread)) | 1;
}

static void add_to_group(struct wait_group *group, const struct thread_view *thread)
{
    size_t count = group->threads.count;
    bool is_of_new_process = !count || group->threads.items[count - 1]->pid != thread->pid;
    if (is_of_new_process)
        group->processes++;
    vec_push(&group->threads, thread);
}

static wait_groups group_threads(struct catalog *catalog, const process_list *list)
{
    wait_groups groups = {0};
    struct map numbers = {0}; /* of the groups, from 1, by their keys */
    vec_each(process, list) {
        vec_each(thread, &(*process)->family_snapshot.threads) {
            struct map_entry *number = map_put(&numbers, group_key(catalog, thread));
            if (!number->value) {
                vec_push(&groups,
                         (struct wait_group){.first = thread,
                                             .is_in_own_code = stack_from_own_code(catalog, thread->stack),
                                             .are_main_threads = is_main_thread(thread)});
                number->value = groups.count;
            }
            assert(number->value <= groups.count);
            add_to_group(&groups.items[number->value - 1], thread);
        }
    }
    map_free(&numbers);
    return groups;
}

/* The group that most likely shows the cause comes first. That is one in the user's own code, and of main
 * threads. One that waits for another process only points at the cause. And when many ranks of a job wait in
 * one place and one is elsewhere, that one is the cause, so smaller groups come before larger ones. */
static int most_telling_first(const void *left, const void *right)
{
    const struct wait_group *a = left, *b = right;
    bool a_waits_for_others = a->first->links, b_waits_for_others = b->first->links;
    if (a->is_in_own_code != b->is_in_own_code)
        return COMPARE(b->is_in_own_code, a->is_in_own_code);
    if (a->are_main_threads != b->are_main_threads)
        return COMPARE(b->are_main_threads, a->are_main_threads);
    if (a_waits_for_others != b_waits_for_others)
        return COMPARE(a_waits_for_others, b_waits_for_others);
    if (a->threads.count != b->threads.count)
        return COMPARE(a->threads.count, b->threads.count);
    return COMPARE(a->first->tid, b->first->tid);
}

static void put_ids(const struct text_report *report, const struct model *model,
                    const struct wait_group *group, bool with_ranks)
{
    for (size_t i = 0; i < MIN(group->threads.count, IDS_NAMED); i++) {
        const struct thread_view *thread = group->threads.items[i];
        const char *rank =
            with_ranks ? rank_of(model->catalog, model_find_process(model, thread->pid)) : NULL;
        text_put(report, STYLE_STRONG, "%s%s", i ? ", " : "", thread_label(model->catalog, thread));
        if (rank)
            text_put(report, STYLE_STRONG, " [rank %s]", rank);
    }
}

/* "Process 7", "3 processes (7, 8, 9)", or "2 threads (10, 11) of process 7" */
static void put_members(const struct text_report *report, const struct model *model,
                        const struct wait_group *group)
{
    size_t count = group->threads.count;
    bool are_processes = group->are_main_threads && count == group->processes;
    if (count == 1) {
        text_put(report, STYLE_STRONG, "%s ", are_processes ? "Process" : "Thread");
        put_ids(report, model, group, are_processes);
    } else {
        text_put(report, STYLE_STRONG, "%zu %s (", count, are_processes ? "processes" : "threads");
        put_ids(report, model, group, are_processes);
        text_put(report, STYLE_STRONG, "%s)", count > IDS_NAMED ? ", ..." : "");
    }
    if (are_processes)
        return;
    if (group->processes > 1)
        text_put(report, STYLE_STRONG, " of %zu processes", group->processes);
    else
        text_put(report, STYLE_STRONG, " of process %u", group->first->pid);
}

/* The words are those of the first thread. If they name whom or what it waits for, they may not hold for
 * the others. */
static const char *subject_of_words(const struct wait_group *group)
{
    if (group->threads.count == 1)
        return "";
    bool names_another = group->first->links || group->first->details || group->first->owner.tid;
    return names_another ? "; the first" : "; each";
}

/* Threads with one stack may well differ in these, so each that is named has its own. */
static void put_locals(const struct text_report *report, struct analysis *analysis,
                       const struct wait_group *group)
{
    for (size_t i = 0; i < MIN(group->threads.count, IDS_NAMED); i++) {
        const struct thread_view *thread = group->threads.items[i];
        text_put_locals(report, analysis->catalog, model_find_process(analysis->model, thread->pid),
                        thread->tid,
                        group->threads.count > 1 ? thread_label(analysis->catalog, thread) : NULL);
    }
}

static void put_group(const struct text_report *report, struct analysis *analysis,
                      const struct wait_group *group)
{
    char *words = words_of(analysis, group->first);
    text_end_line(report);
    put_members(report, analysis->model, group);
    text_put_line(report, STYLE_PLAIN, "%s %s:", subject_of_words(group), words);
    free(words);
    /* A library's threads get only a few lines, which libc's frames would use up. */
    uint32_t stack = group->first->stack;
    bool is_brief = !group->is_in_own_code && !report->has_full_stacks;
    if (is_brief && stack_skip_runtime(analysis->catalog, stack))
        stack = stack_from_culprit(analysis->catalog, stack);
    text_put_stack(report, analysis->catalog, stack,
                   group->is_in_own_code ? OWN_STACK_LINES : OTHER_STACK_LINES);
    put_locals(report, analysis, group);
}

void text_put_threads(const struct text_report *report, struct analysis *analysis)
{
    process_list list = list_processes(analysis->model);
    put_tree(report, analysis->model, &list);
    wait_groups groups = group_threads(analysis->catalog, &list);
    vec_sort(&groups, most_telling_first);
    vec_each(group, &groups) {
        put_group(report, analysis, group);
        vec_free(&group->threads);
    }
    text_end_line(report);
    fflush(report->out);
    vec_free(&groups);
    vec_free(&list);
}
