#include "examine/memory/resource_census.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "examine/memory/resource_groups.h"
#include "examine/threads/thread_stacks.h"
#include "target/descriptors.h"
#include "target/memory_files.h"
#include "target/page_reader.h"
#include "target/processes.h"
#include "target/thread_layout.h"

/* Each inventory drops the files that have gone. This bounds what can come between two. */
#define MAX_REMEMBERED_FILES (1 << 20)

/* The history. */

static uint32_t stack_in(const struct map *origins, uint64_t key)
{
    uint64_t value = map_get(origins, key);
    return value ? (uint32_t)value - 1 : 0;
}

void resource_history_add_descriptor(struct resource_history *history,
                                     const struct new_descriptor *descriptor)
{
    uint64_t stack_plus_one = descriptor->stack + 1ULL;
    map_put(&history->descriptor_origins, descriptor->number + 1ULL)->value =
        descriptor->inode << 32 | stack_plus_one;
    if (!descriptor->is_in_memory || history->opened_files.count >= MAX_REMEMBERED_FILES)
        return;
    /* A file is often opened or duplicated again, but the first stack is the one that wanted it. */
    uint64_t key = memory_file_key(descriptor->device, descriptor->inode);
    if (stack_in(&history->opened_files, key))
        return;
    map_put(&history->opened_files, key)->value = stack_plus_one;
    if (descriptor->is_created && !map_get(&history->made_files, key)) {
        map_put(&history->made_files, key)->value = stack_plus_one;
        map_put(&history->made_devices, descriptor->device)->value = true;
    }
}

void resource_history_add_thread(struct resource_history *history, uint32_t tid, uint32_t stack)
{
    map_put(&history->thread_origins, tid)->value = stack + 1ULL;
}

void resource_history_end_thread(struct resource_history *history, uint32_t tid, uint64_t thread_pointer)
{
    if (thread_pointer)
        map_put(&history->ended_threads, thread_pointer)->value =
            stack_in(&history->thread_origins, tid) + 1ULL;
    map_remove(&history->thread_origins, tid);
}

void resource_history_inherit_files(struct resource_history *parent, const struct resource_history *child)
{
    map_each(file, &child->made_files)
        map_put(&parent->made_files, file->key)->value = file->value;
    map_each(device, &child->made_devices)
        map_put(&parent->made_devices, device->key)->value = true;
}

void resource_history_free(struct resource_history *history)
{
    struct map *maps[] = {&history->descriptor_origins, &history->opened_files,   &history->made_files,
                          &history->made_devices,       &history->thread_origins, &history->ended_threads,
                          &history->first_descriptors,  &history->first_threads,  &history->first_files};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        map_free(maps[i]);
}

/* Removes the entries whose keys are not in `kept`. */
static void keep_only(struct map *map, const struct map *kept)
{
    struct map left = {0};
    map_each(entry, map)
        if (map_get(kept, entry->key))
            map_put(&left, entry->key)->value = entry->value;
    map_free(map);
    *map = left;
}

/* One inventory. */

struct inventory_work {
    struct resource_census *census;
    struct resource_history *history; /* an empty one for a single look */
    bool is_watched;
    struct target *memory;
    struct memory_mounts mounts;
    struct map resident_of_file; /* by key */
    struct map files_found;      /* a set, with those that count for another process */
    uint64_t first_bytes_left;   /* of the files that it had at first */
    struct resource_groups groups;
};

/* Says whether a descriptor or a thread has come during the session, and fills the set of those that have
 * not. A new process's first inventory comes late, but by then we have seen what it has made. */
static bool is_added(const struct inventory_work *work, struct map *first, uint64_t key, bool was_seen_made)
{
    if (was_seen_made)
        return true;
    if (!work->history->has_baseline)
        map_put(first, key)->value = true;
    return !map_get(first, key);
}

/* Returns how large the file was before the session could have changed it. */
static uint64_t first_size_of(const struct inventory_work *work, const struct memory_file *file)
{
    struct resource_census *census = work->census;
    if (!work->is_watched)
        return file->bytes;
    if (file->born < census->started_at && !map_get(&census->first_sizes, file->key))
        map_put(&census->first_sizes, file->key)->value = file->bytes + 1;
    uint64_t size_plus_one = map_get(&census->first_sizes, file->key);
    return size_plus_one ? size_plus_one - 1 : 0;
}

static void add_file(struct inventory_work *work, const struct memory_file *file, const char *path,
                     enum resource_kind kind)
{
    struct resource_history *history = work->history;
    map_put(&work->files_found, file->key)->value = true;
    if (map_get(&work->census->counted, file->key))
        return;
    map_put(&work->census->counted, file->key)->value = true;

    uint64_t old_bytes = MIN(first_size_of(work, file), file->bytes);
    if (!history->has_baseline) {
        map_put(&history->first_files, file->key)->value = true;
        history->first_file_bytes += old_bytes;
    }
    if (map_get(&history->first_files, file->key))
        work->first_bytes_left += old_bytes;
    uint32_t stack = stack_in(&history->made_files, file->key);
    struct resource resource = {.kind = kind,
                                .stack = stack ? stack : stack_in(&history->opened_files, file->key),
                                .name = path,
                                .bytes = file->bytes,
                                .grown = file->bytes - old_bytes,
                                .resident = MIN(map_get(&work->resident_of_file, file->key), file->bytes),
                                .is_added = work->is_watched && file->born >= work->census->started_at};
    resource_groups_add(&work->groups, &resource);
}

static void add_held_file(struct inventory_work *work, const struct memory_file *file, const char *path)
{
    add_file(work, file, path, file->has_name ? RESOURCE_NAMED_MEMORY : RESOURCE_NAMELESS_MEMORY);
}

static void add_left_file(void *work, const struct memory_file *file, const char *path)
{
    add_file(work, file, path, RESOURCE_LEFT_MEMORY);
}

static enum resource_kind kind_of_descriptor(enum descriptor_kind kind)
{
    switch (kind) {
    case DESCRIPTOR_FILE:
        return RESOURCE_FILE;
    case DESCRIPTOR_SOCKET:
        return RESOURCE_SOCKET;
    case DESCRIPTOR_PIPE:
        return RESOURCE_PIPE;
    default:
        return RESOURCE_OTHER_DESCRIPTOR;
    }
}

static uint64_t number_after(const char *text, const char *label)
{
    const char *line = text ? strstr(text, label) : NULL;
    return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

/* Returns the file's inode, or 0 before Linux 5.14. */
static uint64_t look_at_open_file(struct inventory_work *work, uint64_t number, const char *path)
{
    char *info = descriptor_read_info(work->memory->tid, number);
    struct memory_file file;
    if (info && memory_file_of_descriptor(&work->mounts, number, number_after(info, "\nmnt_id:"), &file))
        add_held_file(work, &file, path);
    uint64_t inode = number_after(info, "\nino:");
    free(info);
    return inode;
}

static void add_descriptor(struct inventory_work *work, const struct descriptor *descriptor)
{
    struct resource resource = {.kind = kind_of_descriptor(descriptor->kind)};
    uint64_t inode = descriptor->inode;
    char link[64], path[PATH_MAX] = "";
    if (resource.kind == RESOURCE_FILE || resource.kind == RESOURCE_OTHER_DESCRIPTOR) {
        snprintf(link, sizeof(link), "/proc/%u/fd/%" PRIu64, work->memory->tid, descriptor->number);
        if (readlink(link, path, sizeof(path) - 1) < 0)
            return;
        path_strip_deleted(path);
        resource.name = path;
    }
    if (resource.kind == RESOURCE_FILE)
        inode = look_at_open_file(work, descriptor->number, path);

    /* Some descriptors are made in ways that we do not see, such as by io_uring, and may reuse a number. */
    uint64_t origin = map_get(&work->history->descriptor_origins, descriptor->number + 1);
    bool was_seen_made = origin && (!inode || origin >> 32 == (uint32_t)inode);
    if (was_seen_made)
        resource.stack = (uint32_t)origin - 1;
    uint64_t key = hash_combine(descriptor->number, inode) | 1;
    resource.is_added = is_added(work, &work->history->first_descriptors, key, was_seen_made);
    resource_groups_add(&work->groups, &resource);
}

/* Measuring the areas walks the page tables, so that is done only for a process that maps such files. */
static struct area_list list_areas(struct inventory_work *work)
{
    struct area_list areas = target_areas(work->memory);
    bool maps_any = false;
    struct memory_file file;
    for (size_t i = 0; !maps_any && i < areas.areas.count; i++)
        maps_any = memory_file_of_area(&work->mounts, &areas.areas.items[i], &file);
    area_list_free(&areas);
    if (!maps_any)
        return (struct area_list){0};
    areas = target_measure_areas(work->memory);
    vec_each(area, &areas.areas)
        if (area->is_shared)
            map_put(&work->resident_of_file, memory_file_key(area->device, area->inode))->value +=
                area->resident;
    return areas;
}

static void add_mapped_files(struct inventory_work *work, const struct area_list *areas)
{
    vec_each(area, &areas->areas) {
        struct memory_file file;
        bool is_known = map_get(&work->files_found, memory_file_key(area->device, area->inode));
        if (is_known || !memory_file_of_area(&work->mounts, area, &file))
            continue;
        /* Without root, only the pages that it has touched can be seen. */
        if (!file.bytes)
            file.bytes = map_get(&work->resident_of_file, file.key);
        add_held_file(work, &file, area->path);
    }
}

static void add_left_files(struct inventory_work *work)
{
    struct resource_history *history = work->history;
    struct map closed = {0};
    map_each(file, &history->made_files)
        if (!map_get(&work->files_found, file->key))
            map_put(&closed, file->key)->value = true;
    bool is_whole = !closed.count ||
                    memory_files_find(&work->mounts, &history->made_devices, &closed, add_left_file, work);
    map_free(&closed);
    if (!target_has_memory(work->memory))
        return;
    if (!is_whole)
        emit_blind_spot(work->census->emitter,
                        "files that were made on a tmpfs and then closed may be missing, "
                        "because its directories could not all be searched");
    if (is_whole || history->made_files.count >= MAX_REMEMBERED_FILES)
        keep_only(&history->made_files, &work->files_found);
    keep_only(&history->opened_files, &work->files_found);
}

static void add_running_threads(struct inventory_work *work)
{
    struct resource_history *history = work->history;
    u32_vec tids = process_thread_ids(work->memory->pid);
    vec_each(tid, &tids) {
        bool was_seen_made = map_get(&history->thread_origins, *tid);
        resource_groups_add(
            &work->groups,
            &(struct resource){.kind = RESOURCE_THREAD,
                               .stack = stack_in(&history->thread_origins, *tid),
                               .is_added = is_added(work, &history->first_threads, *tid, was_seen_made)});
    }
    vec_free(&tids);
}

static void add_unjoined_threads(struct inventory_work *work)
{
    struct map *ended = &work->history->ended_threads;
    struct map unjoined = {0};
    struct page_reader *reader = page_reader_open(work->memory, /*reads_swap=*/false);
    map_each(thread, ended) {
        uint64_t control_block = thread_control_block(work->memory, thread->key);
        struct address_range stack = thread_stack_of(reader, control_block);
        if (!stack.end || glibc_thread_fate(reader, control_block) != THREAD_UNJOINED)
            continue;
        map_put(&unjoined, thread->key)->value = true;
        resource_groups_add(&work->groups, &(struct resource){.kind = RESOURCE_UNJOINED_THREAD,
                                                              .stack = stack_in(ended, thread->key),
                                                              .bytes = stack.end - stack.start,
                                                              .is_added = true});
    }
    page_reader_close(reader);
    keep_only(ended, &unjoined);
    map_free(&unjoined);
}

static uint64_t read_descriptor_limit(uint32_t pid)
{
    char *limits = proc_read(pid, "limits", NULL);
    uint64_t limit = number_after(limits, "\nMax open files");
    free(limits);
    return limit;
}

static void send_inventory(struct inventory_work *work)
{
    struct resource_history *history = work->history;
    uint32_t pid = work->memory->pid;
    /* A process that replaces its files by others of the same size has not grown. */
    uint64_t released = history->first_file_bytes - MIN(history->first_file_bytes, work->first_bytes_left);
    resource_groups_lessen_growth(&work->groups, released);
    uint64_t hash = resource_groups_hash(&work->groups);
    if (hash == history->latest_hash)
        return;
    history->latest_hash = hash;
    struct event closing = {.type = EVENT_INVENTORY,
                            .pid = pid,
                            .tid = pid,
                            .flags = work->is_watched ? INVENTORY_WATCHED : 0,
                            .inventory = {.descriptor_limit = read_descriptor_limit(pid),
                                          .descriptors_before = history->first_descriptors.count,
                                          .threads_before = history->first_threads.count}};
    resource_groups_emit(&work->groups, work->census->emitter, pid);
    emit(work->census->emitter, closing);
}

void resource_census_take(struct resource_census *census, struct target *memory,
                          struct resource_history *history)
{
    struct resource_history none = {0};
    struct inventory_work work = {.census = census,
                                  .history = history ? history : &none,
                                  .is_watched = history != NULL,
                                  .memory = memory,
                                  .mounts = memory_mounts_read(memory->tid)};
    /* A program maps a file before it closes it. In this order, such a file is in one list or the other. */
    descriptor_vec descriptors = descriptors_list(memory->tid);
    struct area_list areas = list_areas(&work);
    vec_each(descriptor, &descriptors)
        add_descriptor(&work, descriptor);
    add_mapped_files(&work, &areas);
    add_left_files(&work);
    add_running_threads(&work);
    add_unjoined_threads(&work);
    if (target_has_memory(memory))
        send_inventory(&work);
    work.history->has_baseline = true;

    vec_free(&descriptors);
    area_list_free(&areas);
    memory_mounts_free(&work.mounts);
    map_free(&work.resident_of_file);
    map_free(&work.files_found);
    resource_groups_free(&work.groups);
    resource_history_free(&none);
}

void resource_census_end_round(struct resource_census *census)
{
    keep_only(&census->first_sizes, &census->counted);
    map_free(&census->counted);
}

void resource_census_free(struct resource_census *census)
{
    map_free(&census->first_sizes);
    map_free(&census->counted);
}
