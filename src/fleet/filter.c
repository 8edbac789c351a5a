#include "fleet/filter.h"

#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "capture/processes.h"

/* -1 if there is no such user. */
static long user_id(const char *user)
{
    long id;
    if (text_parse_integer(user, 0, UINT32_MAX - 1, &id))
        return id;
    const struct passwd *account = getpwnam(user);
    return account ? (long)account->pw_uid : -1;
}

bool filter_check(const struct filter *filter)
{
    bool ok = !filter->user || user_id(filter->user) >= 0;
    if (!ok)
        log_error("there is no user %s; give --only-user a name that `id` knows, or a number", filter->user);
    return ok;
}

static bool any_line_matches(uint32_t pid, const char *file, const char *pattern)
{
    char *text = proc_read(pid, file, NULL), *rest = text;
    bool found = false;
    for (char *line; (line = strsep(&rest, "\n"));)
        found |=
            *line &&
            text_matches(!strcmp(file, "cgroup") && strchr(line, '/') ? strchr(line, '/') : line, pattern);
    free(text);
    return found;
}

static bool runs_executable(uint32_t pid, const char *pattern)
{
    char link[40], path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/%u/exe", pid);
    return readlink(link, path, sizeof(path) - 1) > 0 && text_matches(path, pattern);
}

static bool runs_as(uint32_t pid, const char *user)
{
    char *pattern = must_format("^Uid:\t%ld\t", user_id(user));
    bool matches = any_line_matches(pid, "status", pattern);
    free(pattern);
    return matches;
}

bool filter_accepts(const struct filter *filter, uint32_t pid)
{
    return (!filter->name || any_line_matches(pid, "comm", filter->name)) &&
           (!filter->executable || runs_executable(pid, filter->executable)) &&
           (!filter->user || runs_as(pid, filter->user)) &&
           (!filter->cgroup || any_line_matches(pid, "cgroup", filter->cgroup));
}

u32_vec filter_list(const struct filter *filter, const char *cgroup)
{
    u32_vec pids = cgroup ? (u32_vec){0} : processes_all();
    size_t kept = 0;
    if (cgroup)
        processes_in_cgroup(cgroup, &pids);
    /* Tracers that held each other's threads would both wait. */
    vec_each(pid, &pids)
        if (*pid != (uint32_t)getpid() && filter_accepts(filter, *pid) &&
            !any_line_matches(*pid, "comm", "^heapwarden"))
            pids.items[kept++] = *pid;
    pids.count = kept;
    return pids;
}
