#include "target/live.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include "base/files.h"
#include "base/text.h"
#include "target/processes.h"

static const uint8_t *read_chunk(struct target *target, uint64_t start)
{
    struct hw_chunk *chunk = target_cache_slot(target, start);
    struct iovec local = {chunk->bytes, HW_CHUNK}, remote = {(void *)start, HW_CHUNK};
    if (chunk->address == start)
        return chunk->bytes;
    bool is_read = target->memory_file
                       ? file_read_at(target->memory_file, chunk->bytes, HW_CHUNK, start)
                       : process_vm_readv((pid_t)target->tid, &local, 1, &remote, 1, 0) == HW_CHUNK;
    chunk->address = is_read ? start : 0;
    return chunk->address ? chunk->bytes : NULL;
}

/* Cuts up `*text` as it goes. */
static bool parse_next_area(char **text, struct memory_area *area)
{
    char *at = strsep(text, "\n");
    if (!at || !*at)
        return false;
    area->start = strtoull(at, &at, 16);
    area->end = strtoull(at + 1, &at, 16);
    area->is_writable = at[2] == 'w';
    area->is_code = at[3] == 'x';
    area->is_shared = at[4] == 's';
    area->offset = strtoull(at + 5, &at, 16);
    unsigned long major = strtoul(at, &at, 16), minor = strtoul(at + 1, &at, 16);
    area->device = makedev(major, minor);
    area->inode = strtoull(at, &at, 10);
    if (text_ends_with(at, DELETED_SUFFIX))
        at[strlen(at) - strlen(DELETED_SUFFIX)] = 0;
    area->path = at + strspn(at, " ");
    return true;
}

static struct area_list list_areas(const struct target *target)
{
    struct area_list list = {.text = proc_read(target->tid, "maps", NULL)};
    char *rest = list.text;
    for (struct memory_area area; parse_next_area(&rest, &area);)
        vec_push(&list.areas, area);
    return list;
}

static hw_thread_vec list_threads(const struct target *target)
{
    const struct thread_lister *lister = target->source;
    errno = ENOTSUP;
    return lister ? lister->list(lister->context, target->pid) : (hw_thread_vec){0};
}

/* This is the very file that is mapped, even if it has been deleted or replaced. */
static int open_area(const struct target *target, const struct memory_area *area)
{
    char path[80];
    snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, target->tid, area->start,
             area->end);
    return file_open_regular(-1, path);
}

static int open_root(const struct target *target)
{
    return process_open_root(target->tid);
}

const struct target_backend live_backend = {read_chunk, list_areas, list_threads, open_area, open_root};
