#include "target/copied.h"

#include <assert.h>

#include "target/live.h"

static bool has_live_thread(const struct target *target)
{
    return target->tid != 0;
}

/* Returns the index of the copy of the chunk at `start`, or `copy_count` if there is none. */
static size_t find_copy(const struct target *target, uint64_t start)
{
    if (target->copy_count == 0)
        return 0;
    /* A stack's chunks lie in order, so the last one that was read tells where to look first. */
    int64_t chunks_away = (int64_t)(start - target->copies[target->last_copy].address) / HW_CHUNK;
    size_t guess = target->last_copy + (size_t)chunks_away;
    if (guess < target->copy_count && target->copies[guess].address == start)
        return guess;
    size_t index = 0;
    while (index < target->copy_count && target->copies[index].address != start)
        index++;
    return index;
}

static const uint8_t *read_chunk(struct target *target, uint64_t start)
{
    size_t index = find_copy(target, start);
    if (index < target->copy_count) {
        target->last_copy = index;
        return target->copies[index].bytes;
    }
    return has_live_thread(target) ? live_backend.chunk(target, start) : NULL;
}

static struct area_list list_areas(const struct target *target)
{
    return has_live_thread(target) ? live_backend.areas(target) : (struct area_list){0};
}

static hw_thread_vec list_threads(const struct target *target)
{
    return live_backend.threads(target);
}

static int open_area(const struct target *target, const struct memory_area *area)
{
    return has_live_thread(target) ? live_backend.open_area(target, area) : -1;
}

static int open_root(const struct target *target)
{
    return has_live_thread(target) ? live_backend.open_root(target) : -1;
}

struct target copied_target(const struct hw_chunk *copies, size_t count, const struct target *live)
{
    static const struct target_backend backend = {
        .chunk = read_chunk,
        .areas = list_areas,
        .threads = list_threads,
        .open_area = open_area,
        .open_root = open_root,
    };
    struct target target = live ? *live : (struct target){0};
    target.backend = &backend;
    target.copies = copies;
    target.copy_count = count;
    target.last_copy = 0;
    target.cache = NULL;
    return target;
}

struct target excerpt_target(struct hw_chunk room[EXCERPT_CHUNKS], uint64_t start, const void *bytes,
                             size_t size, struct target *live)
{
    uint64_t end = start + size;
    size_t count = 0;
    for (uint64_t at = start - start % HW_CHUNK; at < end; at += HW_CHUNK) {
        assert(count < EXCERPT_CHUNKS);
        struct hw_chunk *chunk = &room[count++];
        *chunk = (struct hw_chunk){.address = at};
        uint64_t from = MAX(start, at);
        memcpy(chunk->bytes + (from - at), (const char *)bytes + (from - start),
               MIN(end, at + HW_CHUNK) - from);
    }
    assert(count > 0);
    target_close(live);
    struct target target = copied_target(room, count, live);
    target.is_whole = false;
    target.excerpt_start = start;
    target.excerpt_end = end;
    return target;
}
