#include "fleet/census.h"

#include <strings.h>

#include "base/files.h"
#include "target/labels.h"

/* A process may change its user or its cgroup. */
#define ROUNDS_BETWEEN_CHECKS 16

void census_free(struct census *census)
{
    map_free(&census->verdicts);
}

/* A verdict's low bit is the answer, and the rest tells whom it is about. */
void census_update(struct census *census, const struct filter *filter, process_figures_vec *processes)
{
    struct map verdicts = {0};
    size_t kept = 0;
    census->rounds++;
    vec_each(process, processes) {
        uint64_t who = hash_bytes(process->name, strnlen(process->name, sizeof(process->name)),
                                  process->start_time)
                           << 2 |
                       2,
                 verdict = map_get(&census->verdicts, process->pid);
        bool is_due = filter_is_set(filter) && (process->pid + census->rounds) % ROUNDS_BETWEEN_CHECKS == 0;
        if ((verdict & ~1ULL) != who || is_due)
            verdict = who | (process->start_time && filter_accepts(filter, process->pid));
        map_put(&verdicts, process->pid)->value = verdict;
        if (verdict & 1)
            processes->items[kept++] = *process;
    }
    processes->count = kept;
    census_free(census);
    census->verdicts = verdicts;
}

/* A dead process can no longer be asked, so with a filter it must have been counted before. */
bool census_watches(const struct census *census, const struct filter *filter, uint32_t pid)
{
    return map_get(&census->verdicts, pid) & 1 || filter_accepts(filter, pid);
}

bool environment_opts_out(const char *environment, size_t size)
{
    static const char *const refusals[] = {"off", "0", "no", "false"};
    const char *value = environment_find(environment, size, "HEAPWARDEN_TRACE");
    for (size_t i = 0; value && i < COUNT_OF(refusals); i++)
        if (!strcasecmp(value, refusals[i]))
            return true;
    return false;
}

bool process_opts_out(uint32_t pid)
{
    size_t size = 0;
    char *environment = proc_read(pid, "environ", &size);
    bool opts_out = environment_opts_out(environment, size);
    free(environment);
    return opts_out;
}
