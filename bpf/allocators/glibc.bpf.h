/* The checks that BPF makes on the blocks of a site that has the flag for chunks. allocators/glibc.h draws
 * the layout. Each is only a cheap first look, which decides whether userspace gets to judge. */
#pragma once

#include "../calls.bpf.h"
#include "allocators/glibc.h"

#define ADDRESS_LIMIT (HIGHEST_USER_ADDRESS + 1)
/* One read of so many bytes takes in a small chunk's header and the next one. */
#define SMALL_CHUNK_READ 544
#define MAX_LINK_SCORE 16

/* `window` starts with the header of the block at `pointer`. */
static __always_inline bool chunk_has_bad_header(const struct hw_walk *window, __u64 pointer)
{
    __u64 header = hw_window_word(window, 0);
    __u64 size = chunk_size_in(header);
    if (!chunk_has_possible_size(header) || size < CHUNK_MIN_SIZE)
        return true;
    if (header & CHUNK_MMAPPED)
        return !chunk_ends_with_page(pointer, header);

    __u64 next_header;
    if (size < window->window_size)
        next_header = hw_window_word(window, size);
    else if (hw_read_memory(&next_header, sizeof(next_header), pointer - CHUNK_HEADER_SIZE + size))
        return false;
    return !chunk_may_follow_live_block(next_header);
}

/* Whether an arena's chunk with this header is too small or too large for a block of this size. */
static __always_inline bool chunk_has_wrong_size(__u64 header, __u64 block_size)
{
    /* A chunk that is too small makes the difference wrap around. */
    return !(header & CHUNK_MMAPPED) && chunk_size_in(header) - chunk_size_for(block_size) > CHUNK_MAX_SLACK;
}

/* Whether a live block has exactly the smallest chunk for its size, between two sound headers. */
static __always_inline bool chunk_is_sound(__u64 header, __u64 next_header, __u64 expected_size)
{
    return (header & ~(CHUNK_PREVIOUS_IN_USE | CHUNK_IN_OTHER_ARENA)) == expected_size &&
           chunk_may_follow_live_block(next_header);
}

/* Whether links are mangled depends on glibc's version, which BPF does not know. So it keeps a score for each
 * process, which rises for each reused block whose link looks mangled, and falls for each that looks plain.
 * No single block can decide, because what another block has left in the memory may look like either. */
static __always_inline bool has_mangled_links(const struct hw_process *process)
{
    return process->mangled_link_score > 0;
}

/* What one reused block adds to that score: 1, -1 or 0. A score that has reached its maximum stays there. */
static __always_inline int score_link(__s32 score, const __u64 *now, const __u64 *at_free, __u64 address)
{
    if (score >= MAX_LINK_SCORE || now[0] == at_free[0])
        return 0;
    __u64 mangled_null = chunk_mangle_link(0, address);
    bool is_unaligned = now[0] % HW_WORD;
    if (now[0] == mangled_null ||
        (is_unaligned && chunk_may_have_mangled_link(now[0], address, ADDRESS_LIMIT)))
        return 1;

    bool would_mangling_show = mangled_null % CHUNK_ALIGNMENT;
    /* A doubly linked bin has plain links in every version, and so says nothing. */
    bool has_back_link = now[1] && now[1] != at_free[1];
    bool looks_plain =
        would_mangling_show && hw_is_link(now[0], CHUNK_ALIGNMENT, ADDRESS_LIMIT) && !has_back_link;
    return looks_plain && score > -MAX_LINK_SCORE ? -1 : 0;
}

static __always_inline bool can_read_header_of(__u64 block)
{
    __u64 header;
    return !hw_read_memory(&header, sizeof(header), block - CHUNK_HEADER_SIZE);
}

/* For a block that is being handed out again. A first word that has not changed since the free counts only if
 * the tcache must have changed it. */
static __always_inline bool chunk_has_odd_link(const struct hw_process *process, const __u64 *now,
                                               const __u64 *at_free, __u64 address, __u64 size)
{
    /* Nearly every block passes here, and then needs no look at its second word. */
    bool looks_mangled = !chunk_has_bad_link(now[0], address, true, ADDRESS_LIMIT);
    if (looks_mangled && !chunk_is_far_link(address, chunk_mangle_link(now[0], address)))
        return false;
    bool has_key = tcache_key_was_written(now[1], at_free[1], size, ADDRESS_LIMIT);
    if (has_mangled_links(process) && tcache_must_have_linked(now[0], size, has_key))
        return !looks_mangled || !can_read_header_of(chunk_mangle_link(now[0], address));
    return now[0] != at_free[0] && chunk_has_bad_link(now[0], address, false, ADDRESS_LIMIT);
}
