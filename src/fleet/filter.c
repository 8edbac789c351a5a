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
    if (!filter->user)
        return true;
    bool is_number = text_parse_integer(filter->user, 0, UINT32_MAX - 1, &filter->user_id);
    if (is_number)
        return true;
    const struct passwd *account = getpwnam(filter->user);
    if (!account) {
        log_error("there is no user %s; give --only-user a number, or a name from /etc/passwd", filter->user);
        return false;
    }
    filter->user_id = account->pw_uid;
    return true;
}

static bool has_name(uint32_t pid, const char *pattern)
{
    char *name = proc_read(pid, "comm", NULL);
    if (!name)
        return false;
    if (text_ends_with(name, "\n"))
        name[strlen(name) - 1] = '\0';
    bool matches = text_matches(name, pattern);
    free(name);
    return matches;
}

/* The file has a line "ID:CONTROLLERS:/PATH" for each hierarchy, and the path of any may match. */
static bool is_in_cgroup(uint32_t pid, const char *pattern)
{
    char *text = proc_read(pid, "cgroup", NULL);
    char *rest = text;
    bool matches = false;
    for (const char *line; !matches && (line = strsep(&rest, "\n"));) {
        const char *path = strchr(line, '/');
        matches = path && text_matches(path, pattern);
    }
    free(text);
    return matches;
}

static bool runs_executable(uint32_t pid, const char *pattern)
{
    char link[40], path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/%u/exe", pid);
    return readlink(link, path, sizeof(path) - 1) > 0 && text_matches(path, pattern);
}

/* By its real user ID, which is the first on the line. */
static bool runs_as(uint32_t pid, long user_id)
{
    static const char label[] = "\nUid:";
    char *status = proc_read(pid, "status", NULL);
    const char *line = status ? strstr(status, label) : NULL;
    bool matches = line && strtol(line + strlen(label), NULL, 10) == user_id;
    free(status);
    return matches;
}

bool filter_is_set(const struct filter *filter)
{
    return filter->name || filter->executable || filter->user || filter->cgroup;
}

bool filter_accepts(const struct filter *filter, uint32_t pid)
{
    /* Two tracers that paused each other's threads would both wait. */
    if (pid == (uint32_t)getpid() || has_name(pid, "^heapwarden"))
        return false;
    if (filter->name && !has_name(pid, filter->name))
        return false;
    if (filter->executable && !runs_executable(pid, filter->executable))
        return false;
    if (filter->user && !runs_as(pid, filter->user_id))
        return false;
    return !filter->cgroup || is_in_cgroup(pid, filter->cgroup);
}

u32_vec filter_list(const struct filter *filter, const char *cgroup)
{
    u32_vec pids = {0};
    if (cgroup)
        processes_in_cgroup(cgroup, &pids);
    else
        pids = processes_all();
    size_t kept = 0;
    vec_each(pid, &pids)
        if (filter_accepts(filter, *pid))
            pids.items[kept++] = *pid;
    pids.count = kept;
    return pids;
}
