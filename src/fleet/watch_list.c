#include "fleet/watch_list.h"

/* A process may change its user or its cgroup, so the filter is asked again now and then. */
#define UPDATES_BETWEEN_CHECKS 16

/* A value in the map has these flags in its low bits, and above them a hash that tells the process from a
 * later one with its PID, and from itself after an exec. */
enum {
    ANSWER_WATCHED = 1 << 0,
    ANSWER_PRESENT = 1 << 1, /* so that no value is 0 */
    ANSWER_FLAG_BITS = 2,
};

void watch_list_free(struct watch_list *list)
{
    map_free(&list->answers);
}

/* The answer for this process, without ANSWER_WATCHED. */
static uint64_t tag_of(const struct hw_process_figures *process)
{
    size_t name_length = strnlen(process->name, sizeof(process->name));
    return hash_bytes(process->name, name_length, process->start_time) << ANSWER_FLAG_BITS | ANSWER_PRESENT;
}

static uint64_t find_answer(const struct watch_list *list, const struct filter *filter,
                            const struct hw_process_figures *process)
{
    uint64_t tag = tag_of(process);
    uint64_t cached = map_get(&list->answers, process->pid);
    bool is_same_process = (cached & ~(uint64_t)ANSWER_WATCHED) == tag;
    /* Adding the PID spreads the checks over the updates. */
    bool is_check_due = filter_is_set(filter) && (process->pid + list->updates) % UPDATES_BETWEEN_CHECKS == 0;
    if (is_same_process && !is_check_due)
        return cached;
    if (process->start_time && filter_accepts(filter, process->pid))
        return tag | ANSWER_WATCHED;
    return tag;
}

void watch_list_update(struct watch_list *list, const struct filter *filter, process_figures_vec *processes)
{
    struct map answers = {0};
    size_t kept = 0;
    list->updates++;
    vec_each(process, processes) {
        uint64_t answer = find_answer(list, filter, process);
        map_put(&answers, process->pid)->value = answer;
        if (answer & ANSWER_WATCHED)
            processes->items[kept++] = *process;
    }
    processes->count = kept;
    map_free(&list->answers);
    list->answers = answers;
}

/* The filter cannot look at a process that has died, so for one of those only the cache can say yes. */
bool watch_list_has(const struct watch_list *list, const struct filter *filter, uint32_t pid)
{
    return (map_get(&list->answers, pid) & ANSWER_WATCHED) || filter_accepts(filter, pid);
}
