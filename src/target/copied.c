#include "target/copied.h"

#include "target/live.h"

static const uint8_t *find_chunk(struct target *target, uint64_t start)
{
    const struct hw_chunk *copies = target->copies;
    /* A stack's chunks lie in order, so the last one found tells where to look first. */
    size_t guess =
        target->copy_count
            ? target->last_copy + (size_t)((int64_t)(start - copies[target->last_copy].address) / HW_CHUNK)
            : 0;
    if (guess < target->copy_count && copies[guess].address == start)
        return copies[target->last_copy = guess].bytes;
    for (size_t i = 0; i < target->copy_count; i++)
        if (copies[i].address == start)
            return copies[target->last_copy = i].bytes;
    return target->tid ? live_backend.chunk(target, start) : NULL;
}

static struct area_list list_areas(const struct target *target)
{
    return target->tid ? live_backend.areas(target) : (struct area_list){0};
}

static hw_thread_vec list_threads(const struct target *target)
{
    return live_backend.threads(target);
}

static int open_area(const struct target *target, const struct memory_area *area)
{
    return target->tid ? live_backend.open_area(target, area) : -1;
}

static int open_root(const struct target *target)
{
    return target->tid ? live_backend.open_root(target) : -1;
}

struct target copied_target(const struct hw_chunk *copies, size_t count, const struct target *live)
{
    static const struct target_backend backend = {find_chunk, list_areas, list_threads, open_area,
                                                  .open_root = open_root};
    struct target target = live ? *live : (struct target){0};
    target.backend = &backend;
    target.copies = copies;
    target.copy_count = count;
    target.cache = NULL;
    return target;
}
