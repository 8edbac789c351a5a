#include "trace/probing/sent_code.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/files.h"
#include "probe/record_tails.h"
#include "target/live.h"
#include "target/processes.h"

/* Inside the kernel, a device number has its minor part in so many low bits, and its major part above. */
#define MINOR_BITS 20

char *sent_path(const char *parts, size_t length)
{
    char *path = must_copy("");
    size_t at = 0;
    while (at < length) {
        size_t part_length = strnlen(parts + at, length - at);
        char *longer = must_format("/%.*s%s", (int)part_length, parts + at, path);
        free(path);
        path = longer;
        at += part_length + 1;
    }
    return path;
}

char *sent_area_path(const struct hw_record *record)
{
    const struct hw_code_area *area = record_code_area(record);
    return sent_path(area->path, MIN(record->code_area.path_size, sizeof(area->path)));
}

void sent_areas_add(sent_area_vec *areas, const struct hw_record *record)
{
    vec_push(areas,
             (struct sent_area){record->code_area.start, *record_code_area(record), sent_area_path(record)});
}

void sent_areas_free(sent_area_vec *areas)
{
    vec_each(sent, areas)
        free(sent->path);
    vec_free(areas);
}

static struct memory_area as_memory_area(const struct sent_area *sent)
{
    const struct hw_code_area *area = &sent->area;
    dev_t device = makedev(area->device >> MINOR_BITS, area->device % (1U << MINOR_BITS));
    return (struct memory_area){sent->start,
                                area->end,
                                area->offset,
                                device,
                                area->inode,
                                .is_code = area->kind == HW_AREA_OF_CODE,
                                .path = area->kind == HW_AREA_OF_STACK ? "[stack]" : sent->path};
}

static struct area_list list_areas(const struct target *target)
{
    const sent_area_vec *areas = target->source;
    struct area_list list = {0};
    /* BPF sends the highest address first, and the list must have the lowest first. */
    for (size_t i = areas->count; i--;)
        vec_push(&list.areas, as_memory_area(&areas->items[i]));
    return list;
}

static hw_thread_vec list_threads(const struct target *target)
{
    (void)target;
    return (hw_thread_vec){0};
}

/* A process that has ended most likely had the same root directory as we have. */
static int open_root(const struct target *target)
{
    int root = process_open_root(target->tid);
    return root >= 0 ? root : process_open_root((uint32_t)getpid());
}

/* Returns `fd` if that is the area's file. Otherwise closes it, and returns -1. */
static int keep_if_same_file(int fd, const struct hw_code_area *area, bool compares_inodes)
{
    struct stat status;
    bool has_same_size = fd >= 0 && !fstat(fd, &status) && (uint64_t)status.st_size == area->file_size;
    if (has_same_size && (!compares_inodes || status.st_ino == area->inode))
        return fd;
    file_close(fd);
    return -1;
}

static int open_sent_area(const struct target *target, const struct memory_area *area,
                          const struct sent_area *sent)
{
    /* An overlay may give the file of a live mapping another inode number than the mapping has. */
    int fd = keep_if_same_file(live_backend.open_area(target, area), &sent->area, /*compares_inodes=*/false);
    if (fd >= 0)
        return fd;
    int root = open_root(target);
    if (root >= 0)
        fd = keep_if_same_file(file_open_regular(root, sent->path), &sent->area, /*compares_inodes=*/true);
    file_close(root);
    return fd;
}

static int open_area(const struct target *target, const struct memory_area *area)
{
    const sent_area_vec *areas = target->source;
    int fd = -1;
    vec_each(sent, areas)
        if (fd < 0 && sent->start == area->start)
            fd = open_sent_area(target, area, sent);
    return fd;
}

static const uint8_t *read_chunk(struct target *target, uint64_t start)
{
    return live_backend.chunk(target, start);
}

struct target sent_areas_target(const sent_area_vec *areas, uint32_t pid, uint32_t tid)
{
    static const struct target_backend backend = {read_chunk, list_areas, list_threads, open_area,
                                                  .open_root = open_root};
    return (struct target){&backend, areas, pid, tid, .is_whole = false};
}
