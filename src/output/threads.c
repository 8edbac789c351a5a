#include "output/threads.h"

#include "base/text.h"
#include "detect/common_facts.h"
#include "output/json_report.h"
#include "output/text_stack.h"
#include "output/words/names.h"

#define TREE_LINES 8
#define IDS_NAMED 4
#define OWN_STACK_LINES 12
#define OTHER_STACK_LINES 3

typedef VEC(const struct process *) process_list;

static int by_pid(const void *a, const void *b)
{
    return COMPARE((*(const struct process *const *)a)->pid, (*(const struct process *const *)b)->pid);
}

static process_list list_processes(const struct model *model)
{
    process_list list = {0};
    map_each(entry, &model->processes)
        if (((const struct process *)entry->pointer)->standing.threads.count)
            vec_push(&list, entry->pointer);
    vec_sort(&list, by_pid);
    return list;
}

static const char *rank_of(const struct catalog *catalog, const struct process *process)
{
    vec_each(label, &process->labels)
        if (text_starts_with(catalog_text(catalog, *label), "rank="))
            return catalog_text(catalog, *label) + strlen("rank=");
    return NULL;
}

static char *words_of(struct analysis *analysis, const struct thread_view *thread)
{
    const struct process *process = model_find_process(analysis->model, thread->pid);
    uint32_t lock_variable = lock_variable_of(analysis->catalog, process, thread);
    return wait_phrase(analysis->catalog, thread, &process->standing.links, lock_variable);
}

void json_put_threads(FILE *out, struct analysis *analysis)
{
    process_list list = list_processes(analysis->model);
    vec_each(process, &list) {
        vec_each(thread, &(*process)->standing.threads) {
            json_object *record = json_record("thread"),
                        *awaited = thread->links ? json_add_array(record, "waits_on") : NULL;
            char *words = words_of(analysis, thread);
            json_add_text(record, "process", catalog_text(analysis->catalog, (*process)->name));
            json_add_number(record, "parent", (*process)->parent);
            json_add_text(record, "rank", rank_of(analysis->catalog, *process));
            json_add_text(record, "message", words);
            for (uint32_t i = 0; i < thread->links; i++) {
                struct thread_id to = (*process)->standing.links.items[thread->first_link + i].link.to;
                json_object_array_add(awaited, json_object_new_uint64(to.tid ? to.tid : to.pid));
            }
            json_add_thread(record, analysis->catalog, thread);
            json_put_line(out, record);
            free(words);
        }
    }
    fflush(out);
    vec_free(&list);
}

/* Stops after so many lines, which also bounds the depth. */
static void put_branch(const struct text_report *report, const struct catalog *catalog,
                       const process_list *list, const struct process *process, int depth, size_t *lines)
{
    if (++*lines > TREE_LINES && !report->has_full_stacks)
        return;
    const char *rank = rank_of(catalog, process);
    text_put_line(report, STYLE_PLAIN, "%*s%u %s%s%s, %zu thread%s", 2 * depth, "", process->pid,
                  catalog_text(catalog, process->name), rank ? ", rank " : "", rank ? rank : "",
                  process->standing.threads.count, text_plural(process->standing.threads.count));
    vec_each(child, list)
        if ((*child)->parent == process->pid && *child != process && (size_t)depth < list->count)
            put_branch(report, catalog, list, *child, depth + 1, lines);
}

static void put_tree(const struct text_report *report, const struct model *model, const process_list *list)
{
    size_t lines = 0;
    vec_each(process, list) {
        const struct process *parent = model_find_process(model, (*process)->parent);
        if (!parent || !parent->standing.threads.count)
            put_branch(report, model->catalog, list, *process, 0, &lines);
    }
    if (list->count > TREE_LINES && !report->has_full_stacks)
        text_put_line(report, STYLE_FAINT, "  and %zu more processes", list->count - TREE_LINES);
}

/* Threads that wait in the same way, in the same place. */
struct alike {
    const struct thread_view *first;
    VEC(const struct thread_view *) threads;
    size_t processes;
    bool is_own, has_first_thread;
};

/* The one that differs comes first. */
static int most_telling_first(const void *left, const void *right)
{
    const struct alike *a = left, *b = right;
    if (a->is_own != b->is_own || a->has_first_thread != b->has_first_thread)
        return a->is_own != b->is_own ? COMPARE(b->is_own, a->is_own)
                                      : COMPARE(b->has_first_thread, a->has_first_thread);
    /* One that waits for another process only points at the cause. */
    if (!a->first->links != !b->first->links)
        return a->first->links ? 1 : -1;
    return a->threads.count != b->threads.count ? COMPARE(a->threads.count, b->threads.count)
                                                : COMPARE(a->first->tid, b->first->tid);
}

static void put_members(const struct text_report *report, const struct model *model,
                        const struct alike *group)
{
    bool are_processes = group->threads.count == group->processes && group->has_first_thread;
    if (group->threads.count > 1)
        text_put(report, STYLE_STRONG, "%zu %s (", group->threads.count,
                 are_processes ? "processes" : "threads");
    else
        text_put(report, STYLE_STRONG, are_processes ? "Process " : "Thread ");
    for (size_t i = 0; i < MIN(group->threads.count, IDS_NAMED); i++) {
        const char *rank =
            are_processes ? rank_of(model->catalog, model_find_process(model, group->threads.items[i]->pid))
                          : NULL;
        text_put(report, STYLE_STRONG, "%s%u", i ? ", " : "", group->threads.items[i]->tid);
        if (rank)
            text_put(report, STYLE_STRONG, " [rank %s]", rank);
    }
    if (group->threads.count > 1)
        text_put(report, STYLE_STRONG, "%s)", group->threads.count > IDS_NAMED ? ", ..." : "");
    if (!are_processes && group->processes > 1)
        text_put(report, STYLE_STRONG, " of %zu processes", group->processes);
    else if (!are_processes)
        text_put(report, STYLE_STRONG, " of process %u", group->first->pid);
}

static void put_group(const struct text_report *report, struct analysis *analysis, const struct alike *group)
{
    char *words = words_of(analysis, group->first);
    uint32_t stack = group->first->stack, beyond_runtime = stack_skip_runtime(analysis->catalog, stack);
    text_end_line(report);
    put_members(report, analysis->model, group);
    text_put_line(report, STYLE_PLAIN, "%s %s:",
                  group->threads.count == 1                        ? ""
                  : group->first->links || group->first->owner.tid ? "; the first"
                                                                   : "; each",
                  words);
    text_put_stack(report, analysis->catalog,
                   beyond_runtime && !group->is_own && !report->has_full_stacks
                       ? stack_culprit_frame(analysis->catalog, stack)
                       : stack,
                   group->is_own ? OWN_STACK_LINES : OTHER_STACK_LINES);
    free(words);
}

void text_put_threads(const struct text_report *report, struct analysis *analysis)
{
    process_list list = list_processes(analysis->model);
    VEC(struct alike) groups = {0};
    struct map index_of_place = {0};
    put_tree(report, analysis->model, &list);
    vec_each(process, &list) {
        vec_each(thread, &(*process)->standing.threads) {
            struct map_entry *entry = map_put(
                &index_of_place, hash_combine(stack_fingerprint(analysis->catalog, thread->stack, SIZE_MAX),
                                              2ULL * thread->wait + (thread->tid == thread->pid)) |
                                     1);
            if (!entry->value || !groups.count) {
                vec_push(&groups, (struct alike){.first = thread,
                                                 .is_own = stack_own_frame(analysis->catalog, thread->stack),
                                                 .has_first_thread = thread->tid == thread->pid});
                entry->value = groups.count;
            }
            struct alike *group = &groups.items[entry->value - 1];
            group->processes +=
                !group->threads.count || group->threads.items[group->threads.count - 1]->pid != thread->pid;
            vec_push(&group->threads, thread);
        }
    }
    vec_sort(&groups, most_telling_first);
    vec_each(group, &groups) {
        put_group(report, analysis, group);
        vec_free(&group->threads);
    }
    text_end_line(report);
    fflush(report->out);
    vec_free(&groups);
    map_free(&index_of_place);
    vec_free(&list);
}
