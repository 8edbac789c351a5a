#include "target/sharers.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/text.h"
#include "target/live.h"
#include "target/processes.h"

/* The kernel's PROC_PID_INIT_INO. From that namespace every process can be seen. */
#define HOST_PID_NAMESPACE 0xeffffffcU

/* Returns 0 if it cannot be read. */
static uint64_t namespace_at(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

bool area_is_anonymous_shared(const struct memory_area *area)
{
    return text_starts_with(area->path, "/dev/zero");
}

bool process_shares_area(uint32_t pid, const struct memory_area *area)
{
    struct target process = live_target(pid, process_any_thread(pid), NULL);
    struct area_list list = live_target_bare_areas(&process);
    bool is_shared = false;
    vec_each(other, &list.areas)
        if (other->is_shared && other->device == area->device && other->inode == area->inode)
            is_shared = true;
    area_list_free(&list);
    target_close(&process);
    return is_shared;
}

u32_vec processes_sharing_area(const struct memory_area *area)
{
    u32_vec pids = processes_all();
    size_t kept = 0;
    vec_each(pid, &pids)
        if (process_shares_area(*pid, area))
            pids.items[kept++] = *pid;
    pids.count = kept;
    return pids;
}

/* Whether it is in another namespace, or has inherited its memory from a process that we cannot see. */
static bool leads_out_of_namespace(uint32_t pid, uint64_t our_namespace)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/ns/pid", pid);
    if (namespace_at(path) != our_namespace)
        return true;
    struct process_status status;
    return process_read_status(pid, &status) && status.is_forked && !status.parent;
}

bool are_all_sharers_in_our_namespace(const struct memory_area *area)
{
    uint64_t our_namespace = namespace_at("/proc/self/ns/pid");
    /* A process that we cannot see may have opened the file. */
    if (our_namespace != HOST_PID_NAMESPACE && !area_is_anonymous_shared(area))
        return false;
    u32_vec pids = processes_all();
    bool has_outsider = false;
    for (size_t i = 0; i < pids.count && !has_outsider; i++)
        has_outsider =
            leads_out_of_namespace(pids.items[i], our_namespace) && process_shares_area(pids.items[i], area);
    vec_free(&pids);
    return !has_outsider;
}
