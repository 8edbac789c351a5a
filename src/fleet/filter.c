#include "fleet/filter.h"

#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "target/processes.h"

bool filter_prepare(struct filter *filter)
{
    if (!filter->user || text_parse_integer(filter->user, 0, UINT32_MAX - 1, &filter->user_id))
        return true;
    const struct passwd *account = getpwnam(filter->user);
    if (account)
        filter->user_id = account->pw_uid;
    else
        log_error("there is no user %s; give --only-user a number, or a name from /etc/passwd", filter->user);
    return account;
}

static bool has_name(uint32_t pid, const char *pattern)
{
    char *name = proc_read(pid, "comm", NULL);
    if (name && text_ends_with(name, "\n"))
        name[strlen(name) - 1] = 0;
    bool matches = name && text_matches(name, pattern);
    free(name);
    return matches;
}

static bool is_in_cgroup(uint32_t pid, const char *pattern)
{
    char *text = proc_read(pid, "cgroup", NULL), *rest = text;
    bool found = false;
    for (char *line; (line = strsep(&rest, "\n"));)
        found |= strchr(line, '/') && text_matches(strchr(line, '/'), pattern);
    free(text);
    return found;
}

static bool runs_executable(uint32_t pid, const char *pattern)
{
    char link[40], path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/%u/exe", pid);
    return readlink(link, path, sizeof(path) - 1) > 0 && text_matches(path, pattern);
}

static bool runs_as(uint32_t pid, long user_id)
{
    char *text = proc_read(pid, "status", NULL), *line = text ? strstr(text, "\nUid:") : NULL;
    bool matches = line && strtol(line + strlen("\nUid:"), NULL, 10) == user_id;
    free(text);
    return matches;
}

bool filter_is_set(const struct filter *filter)
{
    return filter->name || filter->executable || filter->user || filter->cgroup;
}

/* Tracers that paused each other's threads would both wait. */
bool filter_accepts(const struct filter *filter, uint32_t pid)
{
    return pid != (uint32_t)getpid() && !has_name(pid, "^heapwarden") &&
           (!filter->name || has_name(pid, filter->name)) &&
           (!filter->executable || runs_executable(pid, filter->executable)) &&
           (!filter->user || runs_as(pid, filter->user_id)) &&
           (!filter->cgroup || is_in_cgroup(pid, filter->cgroup));
}

u32_vec filter_list(const struct filter *filter, const char *cgroup)
{
    u32_vec pids = cgroup ? (u32_vec){0} : processes_all();
    size_t kept = 0;
    if (cgroup)
        processes_in_cgroup(cgroup, &pids);
    vec_each(pid, &pids)
        if (filter_accepts(filter, *pid))
            pids.items[kept++] = *pid;
    pids.count = kept;
    return pids;
}
