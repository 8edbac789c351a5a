#include "output/json/json_tasks.h"

#include "output/words/task_words.h"

/* Each waiter of a semaphore would otherwise repeat all its holders. */
#define MOST_LINKS_LISTED 32

static void add_awaited_tasks(json_object *object, const struct catalog *catalog,
                              const struct task_list *list, const u64_vec *links)
{
    json_object *names = json_add_array(object, "waits_on");
    for (size_t i = 0; i < MIN(links->count, MOST_LINKS_LISTED); i++) {
        const struct task_view *linked = task_list_find(list, links->items[i]);
        if (linked)
            json_object_array_add(names, json_text(task_name(catalog, linked)));
    }
    json_add_number(object, "waits_on_count", links->count);
}

void json_add_task(json_object *object, const struct catalog *catalog, const struct task_list *list,
                   const struct task_view *task, uint32_t pid)
{
    json_add_number(object, "pid", pid);
    if (task->tid)
        json_add_number(object, "tid", task->tid);
    json_add_text(object, "name", task_name(catalog, task));
    json_add_address(object, "task", task->address);
    json_add_text(object, "waits_for", task_wait_name(task->wait));
    if (task->awaited)
        json_add_address(object, "address", task->awaited);
    const struct awaited_object *awaited = task_list_awaited(list, task);
    if (awaited && awaited->tasks.count)
        add_awaited_tasks(object, catalog, list, &awaited->tasks);
    if (awaited)
        json_add_text(object, "peer", catalog_text(catalog, awaited->peer));
    json_add_flag(object, "owner_uncertain", task->flags & TASK_HOLDER_UNSURE);
    json_add_flag(object, "timed", task->flags & TASK_TIMED);
    char *words = task_wait_phrase(catalog, list, task);
    json_add_text(object, "message", words);
    free(words);
}
