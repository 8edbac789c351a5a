#include "trace/probing/sent_code.h"

#include "probe/record_tails.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/files.h"
#include "target/live.h"
#include "target/processes.h"

#define MINOR_BITS 20

char *sent_path(const char *parts, size_t length)
{
    char *path = must_copy("");
    for (size_t at = 0, part; at < length; at += part + 1) {
        part = strnlen(parts + at, length - at);
        char *longer = must_format("/%.*s%s", (int)part, parts + at, path);
        free(path);
        path = longer;
    }
    return path;
}

void sent_areas_add(sent_area_vec *areas, const struct hw_record *record)
{
    const struct hw_code_area *area = record_code_area(record);
    vec_push(areas,
             (struct sent_area){record->code_area.start, *area,
                                sent_path(area->path, MIN(record->code_area.path_size, sizeof(area->path)))});
}

void sent_areas_free(sent_area_vec *areas)
{
    vec_each(sent, areas)
        free(sent->path);
    vec_free(areas);
}

/* They came from the top down. */
static struct area_list list_areas(const struct target *target)
{
    const sent_area_vec *areas = target->source;
    struct area_list list = {0};
    for (size_t i = areas->count; i--;) {
        const struct sent_area *sent = &areas->items[i];
        const struct hw_code_area *area = &sent->area;
        vec_push(&list.areas,
                 (struct memory_area){sent->start, area->end, area->offset,
                                      makedev(area->device >> MINOR_BITS, area->device % (1U << MINOR_BITS)),
                                      area->inode, .is_code = area->kind == HW_AREA_OF_CODE,
                                      .path = area->kind == HW_AREA_OF_STACK ? "[stack]" : sent->path});
    }
    return list;
}

static hw_thread_vec list_threads(const struct target *target)
{
    (void)target;
    return (hw_thread_vec){0};
}

/* One that is gone most likely had ours. */
static int open_root(const struct target *target)
{
    int root = process_open_root(target->tid);
    return root < 0 ? process_open_root((uint32_t)getpid()) : root;
}

/* Takes the descriptor. An overlay may give a file another inode number than its mapping has. */
static int keep_if_same(int fd, const struct hw_code_area *area, bool needs_inode)
{
    struct stat status;
    if (fd >= 0 && !fstat(fd, &status) && (uint64_t)status.st_size == area->file_size &&
        (!needs_inode || status.st_ino == area->inode))
        return fd;
    file_close(fd);
    return -1;
}

static int open_area(const struct target *target, const struct memory_area *area)
{
    const sent_area_vec *areas = target->source;
    int fd = -1, root = open_root(target);
    vec_each(sent, areas) {
        if (sent->start != area->start || fd >= 0)
            continue;
        fd = keep_if_same(live_backend.open_area(target, area), &sent->area, false);
        if (fd < 0 && root >= 0)
            fd = keep_if_same(file_open_regular(root, sent->path), &sent->area, true);
    }
    file_close(root);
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
