#include "cli/target_options.h"

#include <assert.h>

#include "base/log.h"
#include "base/text.h"
#include "target/labels.h"
#include "target/processes.h"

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

bool options_find_pids(const struct options *options, u32_vec *pids)
{
    assert(pids->count == 0);
    if (options->container)
        return find_container(options->container, pids);
    vec_each(operand, &options->operands) {
        long id;
        if (!text_parse_integer(*operand, 1, INT32_MAX, &id)) {
            log_error("`%s` is not a PID; find one with pgrep or ps", *operand);
            return false;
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
