#include "model/growth_lines.h"

/* A line must owe at least one part in so many of its bytes to more than a first write. */
#define LEAST_PROVED_SHARE 4

void entries_add_growth(entry_vec *entries, const struct catalog *catalog, const growth_vec *growth)
{
    vec_each(item, growth) {
        if (!item->bytes)
            continue;
        struct entry entry = {.value = item->bytes, .stack = item->stack, .copied = item->copied};
        uint32_t roles = stack_frame(catalog, item->stack)->roles;
        /* A copy is caused by the write itself, whoever has allocated the block. */
        if (roles & FRAME_FIRST_WRITE)
            entry.first_written = item->bytes - MIN(item->copied, item->bytes);
        if (roles & FRAME_KEPT)
            entry.kept = item->bytes;
        vec_push(entries, entry);
    }
}

bool line_is_unproved(uint64_t bytes, uint64_t first_written)
{
    return bytes - first_written < bytes / LEAST_PROVED_SHARE;
}
