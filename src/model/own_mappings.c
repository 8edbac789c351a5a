#include "model/own_mappings.h"

/* The kernel's default limit. */
#define MAX_MAPPINGS 65536

/* Returns the index of the first mapping that ends after `address`, or the count. */
static size_t first_after(const struct own_mappings *mappings, uint64_t address)
{
    return vec_count_up_to(&mappings->sorted, end, address);
}

const struct own_mapping *own_mappings_find(const struct own_mappings *mappings, uint64_t start,
                                            uint64_t size)
{
    size_t at = first_after(mappings, start);
    bool overlaps = at < mappings->sorted.count && mappings->sorted.items[at].start < start + MAX(size, 1);
    return overlaps ? &mappings->sorted.items[at] : NULL;
}

bool own_mappings_overlap(const struct own_mappings *mappings, uint64_t start, uint64_t size)
{
    return own_mappings_find(mappings, start, size) != NULL;
}

/* Puts back a part of a mapping that was removed whole. The part may be empty. */
static void keep_rest(struct own_mappings *mappings, struct profile *profile, const struct own_mapping *whole,
                      uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    struct own_mapping rest = *whole;
    rest.start = start;
    rest.end = end;
    rest.bytes = end - start;
    rest.has_measurement = false;
    /* Until the next measurement, the used pages are taken to be spread evenly. */
    if (whole->is_measured)
        rest.bytes =
            (uint64_t)((double)whole->bytes / (double)(whole->end - whole->start) * (double)rest.bytes);
    vec_insert(&mappings->sorted, first_after(mappings, rest.start), rest);
    profile_restore(profile, rest.stack, rest.bytes, BLOCK_FREED);
    mappings->bytes += rest.bytes;
}

void own_mappings_remove(struct own_mappings *mappings, struct profile *profile, uint64_t start,
                         uint64_t size)
{
    bool wraps_around = start + size < start;
    if (wraps_around)
        return;
    while (own_mappings_overlap(mappings, start, size)) {
        size_t at = first_after(mappings, start);
        struct own_mapping hit = mappings->sorted.items[at];
        vec_remove_at(&mappings->sorted, at);
        profile_remove(profile, hit.stack, hit.bytes, BLOCK_FREED);
        mappings->bytes -= hit.bytes;
        keep_rest(mappings, profile, &hit, hit.start, start);
        if (size)
            keep_rest(mappings, profile, &hit, start + size, hit.end);
    }
}

void own_mappings_add(struct own_mappings *mappings, struct profile *profile, const struct event *event)
{
    struct own_mapping added = {.start = event->map.start,
                                .end = event->map.start + event->map.size,
                                .stack = event->stack,
                                .is_measured = event->flags & MMAP_MEASURED};
    added.bytes = added.is_measured ? 0 : event->map.size;
    if (added.end <= added.start)
        return;
    own_mappings_remove(mappings, profile, added.start, event->map.size);
    if (mappings->sorted.count >= MAX_MAPPINGS)
        return;
    vec_insert(&mappings->sorted, first_after(mappings, added.start), added);
    profile_add(profile, added.stack, added.bytes, event->time);
    mappings->bytes += added.bytes;
}

void own_mappings_set_use(struct own_mappings *mappings, struct profile *profile, const struct event *event)
{
    if (!own_mappings_overlap(mappings, event->map.start, 0))
        return;
    struct own_mapping *mapping = &mappings->sorted.items[first_after(mappings, event->map.start)];
    profile_remove(profile, mapping->stack, mapping->bytes, BLOCK_NEVER_WAS);
    mappings->bytes -= mapping->bytes;
    mapping->bytes = MIN(event->map.size, mapping->end - mapping->start);
    mapping->has_measurement = true;
    profile_add(profile, mapping->stack, mapping->bytes, event->time);
    mappings->bytes += mapping->bytes;
}

void own_mappings_close(struct own_mappings *mappings, struct profile *profile, enum block_end end)
{
    vec_each(mapping, &mappings->sorted)
        profile_remove(profile, mapping->stack, mapping->bytes, end);
    vec_free(&mappings->sorted);
    mappings->bytes = 0;
}
