#include "target/silent_areas.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file_systems.h"
#include "base/files.h"
#include "base/rounding.h"
#include "target/pagemap.h"

struct silent_area {
    uint32_t pid;
    uint64_t start, end;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(struct silent_area) silent_areas;
static _Atomic bool has_silent_areas; /* spares nearly every read the lock */

bool area_file_answers(uint32_t tid, const struct memory_area *area)
{
    if (!area->inode || !device_may_be_remote(area->device))
        return true;
    /* map_files also leads into a mount that has been detached, but only root may use it. */
    char path[PATH_MAX];
    if (geteuid() == 0)
        snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, area->start, area->end);
    else
        snprintf(path, sizeof(path), "/proc/%u/root%s", tid, area->path);
    return file_system_answers(area->device, -1, path);
}

static void forget_process_and_ended_ones(uint32_t pid)
{
    for (size_t i = silent_areas.count; i--;) {
        struct silent_area *area = &silent_areas.items[i];
        if (area->pid == pid || getpgid((pid_t)area->pid) < 0)
            vec_remove(&silent_areas, area);
    }
}

void silent_areas_note(uint32_t pid, uint32_t tid, const struct area_list *list)
{
    pthread_mutex_lock(&lock);
    forget_process_and_ended_ones(pid);
    vec_each(area, &list->areas)
        if (!area_file_answers(tid, area))
            vec_push(&silent_areas, (struct silent_area){pid, area->start, area->end});
    has_silent_areas = silent_areas.count > 0;
    pthread_mutex_unlock(&lock);
}

static bool is_in_silent_area(uint32_t pid, uint64_t address)
{
    bool is_inside = false;
    pthread_mutex_lock(&lock);
    vec_each(area, &silent_areas)
        if (area->pid == pid && address >= area->start && address < area->end)
            is_inside = true;
    pthread_mutex_unlock(&lock);
    return is_inside;
}

bool silent_areas_would_block(uint32_t pid, uint32_t tid, uint64_t address)
{
    if (!has_silent_areas || !is_in_silent_area(pid, address))
        return false;
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/pagemap", tid);
    int page_map = descriptor_checked(open(path, O_RDONLY | O_CLOEXEC));
    uint8_t state = 0;
    if (page_map >= 0)
        pagemap_read_states(page_map, round_down(address, HW_PAGE), 1, &state);
    file_close(page_map);
    return !state;
}
