#include "model/own_mappings.h"

/* The kernel's default limit. */
#define MAX_MAPPINGS 65536

/* Returns the index of the first mapping that ends after `address`, or the count. */
static size_t first_after(const struct own_mappings *mappings, uint64_t address)
{
    return vec_count_up_to(&mappings->sorted, end, address);
}

bool own_mappings_overlap(const struct own_mappings *mappings, uint64_t start, uint64_t size)
{
    size_t at = first_after(mappings, start);
    return at < mappings->sorted.count && mappings->sorted.items[at].start < start + MAX(size, 1);
}

/* Puts back a part of a mapping that was removed whole. The part may be empty. */
static void keep_rest(struct own_mappings *mappings, struct profile *profile, struct own_mapping rest)
{
    if (rest.start >= rest.end)
        return;
    vec_insert(&mappings->sorted, first_after(mappings, rest.start), rest);
    profile_restore(profile, rest.stack, rest.end - rest.start, BLOCK_FREED);
    mappings->bytes += rest.end - rest.start;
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
        profile_remove(profile, hit.stack, hit.end - hit.start, BLOCK_FREED);
        mappings->bytes -= hit.end - hit.start;
        keep_rest(mappings, profile,
                  (struct own_mapping){.start = hit.start, .end = start, .stack = hit.stack});
        if (size)
            keep_rest(mappings, profile,
                      (struct own_mapping){.start = start + size, .end = hit.end, .stack = hit.stack});
    }
}

void own_mappings_add(struct own_mappings *mappings, struct profile *profile, const struct event *event)
{
    struct own_mapping added = {event->map.start, event->map.start + event->map.size, event->stack};
    if (added.end <= added.start)
        return;
    own_mappings_remove(mappings, profile, added.start, event->map.size);
    if (mappings->sorted.count >= MAX_MAPPINGS)
        return;
    vec_insert(&mappings->sorted, first_after(mappings, added.start), added);
    profile_add(profile, added.stack, event->map.size, event->time);
    mappings->bytes += event->map.size;
}

void own_mappings_close(struct own_mappings *mappings, struct profile *profile, enum block_end end)
{
    vec_each(mapping, &mappings->sorted)
        profile_remove(profile, mapping->stack, mapping->end - mapping->start, end);
    vec_free(&mappings->sorted);
    mappings->bytes = 0;
}
