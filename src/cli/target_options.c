#include "cli/target_options.h"

#include <assert.h>

#include "base/files.h"
#include "base/log.h"
#include "base/map.h"
#include "base/text.h"
#include "target/job_membership.h"
#include "target/labels.h"
#include "target/process_names.h"
#include "target/processes.h"

#define MATCHES_LISTED 20
#define COMMAND_LINE_SHOWN 100

static bool find_container(const char *given, u32_vec *pids)
{
    /* Kubernetes puts the runtime's name and :// before an id. */
    const char *last_slash = strrchr(given, '/');
    const char *id = last_slash ? last_slash + 1 : given;
    size_t containers;
    *pids = processes_of_container(id, &containers);
    if (containers > 1) {
        log_error("the ids of %zu containers start with `%s`; give more of it", containers, id);
        return false;
    }
    if (!pids->count) {
        log_error("no running container has the id `%s`; give the id, not the name, from `docker ps`, "
                  "`podman ps` or `crictl ps`",
                  id);
        return false;
    }
    return true;
}

/* Whether they are different ranks of one distributed job. */
static bool are_of_one_job(const u32_vec *pids)
{
    struct map ranks = {0};
    uint64_t job = job_membership_read(pids->items[0]).job;
    vec_each(pid, pids) {
        struct job_membership membership = job_membership_read(*pid);
        if (job && membership.job == job)
            map_put(&ranks, membership.rank + 1ULL)->value = true;
    }
    bool is_one_job = ranks.count == pids->count;
    map_free(&ranks);
    return is_one_job;
}

static void list_match(uint32_t pid)
{
    size_t size = 0;
    char *words = proc_read(pid, "cmdline", &size);
    for (size_t i = 0; words && i + 1 < size; i++)
        if (words[i] == '\0')
            words[i] = ' ';
    log_note("  %u %.*s", pid, COMMAND_LINE_SHOWN, words ? words : "");
    free(words);
}

static bool find_by_name(const char *name, u32_vec *pids)
{
    u32_vec found = processes_named(name);
    bool is_clear = found.count == 1 || (found.count > 1 && are_of_one_job(&found));
    if (is_clear) {
        vec_append(pids, &found);
    } else if (!found.count) {
        log_error("`%s` is not a PID, and no running program or script has that name; find one with ps",
                  name);
    } else {
        log_error("%zu unrelated processes are called `%s`; give the PID of one", found.count, name);
        for (size_t i = 0; i < MIN(found.count, MATCHES_LISTED); i++)
            list_match(found.items[i]);
    }
    vec_free(&found);
    return is_clear;
}

bool options_find_pids(const struct options *options, u32_vec *pids)
{
    assert(pids->count == 0);
    if (options->container)
        return find_container(options->container, pids);
    vec_each(operand, &options->operands) {
        long id;
        if (!text_parse_integer(*operand, 1, INT32_MAX, &id)) {
            if (!find_by_name(*operand, pids))
                return false;
            continue;
        }
        /* An ID that does not exist is kept, so that the command can say so in its own words. */
        uint32_t pid = process_of_thread((uint32_t)id);
        vec_push(pids, pid ? pid : (uint32_t)id);
    }
    return true;
}

char *options_find_cgroup(const struct options *options)
{
    assert(options->cgroup);
    char *directory = cgroup_directory(options->cgroup);
    if (!directory)
        log_error(
            "%s is not a cgroup; give a directory under /sys/fs/cgroup, or a name from /proc/PID/cgroup",
            options->cgroup);
    return directory;
}
