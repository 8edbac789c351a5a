#include "fleet/memory_cgroup.h"

#include <unistd.h>

#include "base/files.h"

#define MAX_FILE_SIZE 65536
/* Version 1 has no word for "none", and shows a number near 2^63. */
#define LEAST_UNLIMITED (1ULL << 62)

/* What differs between the versions. */
struct cgroup_version {
    const char *before_path; /* in a line of /proc/PID/cgroup */
    const char *mount;
    const char *limit_file, *usage_file;
    const char *page_cache_lines[2]; /* of memory.stat */
};

/* A host that has both has the memory controller in version 1. */
static const struct cgroup_version versions[] = {
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"\ntotal_active_file ", "\ntotal_inactive_file "}},
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", {"\nactive_file ", "\ninactive_file "}},
};

static char *read_text(const char *directory, const char *name)
{
    char *path = must_format("%s/%s", directory, name);
    char *text = file_read(path, MAX_FILE_SIZE, NULL);
    free(path);
    return text;
}

/* 0 if the file is missing, or has a word such as "max". */
static uint64_t read_number(const char *directory, const char *name)
{
    char *text = read_text(directory, name);
    uint64_t number = text ? strtoull(text, NULL, 10) : 0;
    free(text);
    return number;
}

static uint64_t read_use(const struct cgroup_version *version, const char *directory)
{
    uint64_t usage = read_number(directory, version->usage_file);
    char *statistics = read_text(directory, "memory.stat");
    for (size_t i = 0; statistics && i < COUNT_OF(version->page_cache_lines); i++) {
        const char *name = version->page_cache_lines[i], *line = strstr(statistics, name);
        uint64_t cached = line ? strtoull(line + strlen(name), NULL, 10) : 0;
        usage -= MIN(usage, cached);
    }
    free(statistics);
    return usage;
}

/* Cuts `directory` back to the nearest one with a limit, and returns that limit, or 0. A directory that is
 * missing is passed over too, since a container may have its own cgroup mounted as the root. */
static uint64_t climb_to_limit(const struct cgroup_version *version, char *directory)
{
    for (;;) {
        uint64_t limit = read_number(directory, version->limit_file);
        if (limit > 0 && limit < LEAST_UNLIMITED)
            return limit;
        if (strlen(directory) <= strlen(version->mount))
            return 0;
        *strrchr(directory, '/') = '\0';
    }
}

static bool read_in_version(const struct cgroup_version *version, const char *memberships,
                            struct memory_cgroup *cgroup)
{
    const char *line = strstr(memberships, version->before_path);
    if (!line)
        return false;
    const char *path = line + strlen(version->before_path);
    char *directory = must_format("%s%.*s", version->mount, (int)strcspn(path, "\n"), path);
    uint64_t limit = climb_to_limit(version, directory);
    if (!limit) {
        free(directory);
        return false;
    }
    *cgroup = (struct memory_cgroup){.directory = directory,
                                     .limit = limit,
                                     .in_use = read_use(version, directory),
                                     .kills_as_group = read_number(directory, "memory.oom.group") == 1};
    return true;
}

bool memory_cgroup_read(struct memory_cgroup *cgroup)
{
    char *memberships = proc_read((uint32_t)getpid(), "cgroup", NULL);
    bool is_found = false;
    for (size_t i = 0; memberships && !is_found && i < COUNT_OF(versions); i++)
        is_found = read_in_version(&versions[i], memberships, cgroup);
    free(memberships);
    return is_found;
}
