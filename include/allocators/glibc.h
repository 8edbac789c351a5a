/* The layout of glibc's heap on 64-bit processors, as far as both BPF and userspace need it.
 *
 * glibc keeps each block in a "chunk". Chunks lie side by side, and each is a multiple of 16 bytes long:
 *
 *                in use                        free, in a bin
 *    chunk +  0  (last word of the block       (the same)
 *                 below)
 *          +  8  header: size | flags          header: size | flags
 *    block = 16  the program's bytes           forward link
 *          + 24  ...                           back link
 *          + 32  ...                           two more links, in a large bin only
 *                ...                           ...
 *    + size      last word of the block        footer: the size again
 *    + size + 8  next header, PREVIOUS_IN_USE  next header, without that flag
 *
 * A freed chunk goes to one of three kinds of list. Each thread has a "tcache", and each arena has "fast
 * bins". Both link chunks through the first word only, and leave them marked as in use. The tcache also puts
 * a random key into the second word. The arena's other bins are doubly linked, and merge free neighbours.
 *
 * Functions that judge a pointer take an `address_limit`, which is the first address that user space cannot
 * have on the target's processor. */
#pragma once

#include "arch.h"
#include "freed.h"

#define CHUNK_ALIGNMENT 16
#define CHUNK_HEADER_SIZE 8
#define CHUNK_TO_HEADER 8
#define CHUNK_TO_BLOCK 16
#define CHUNK_MIN_SIZE 32
/* This is no limit of glibc's. A larger size is taken for damage. */
#define CHUNK_MAX_SIZE (1ULL << 44)
/* A chunk may be so much larger than its block needs. A remainder that is too small to be a chunk of its own
 * stays with the block, and an aligned block can have another. */
#define CHUNK_MAX_SLACK 48
/* By default, smaller blocks never get a mapping of their own. */
#define CHUNK_MMAP_THRESHOLD (128 << 10)

/* The flags in a header. */
#define CHUNK_PREVIOUS_IN_USE 1ULL
#define CHUNK_MMAPPED 2ULL
#define CHUNK_IN_OTHER_ARENA 4ULL
#define CHUNK_FLAGS 7ULL

/* The tcache has a list for each of the 64 smallest chunk sizes. The largest block in it is 1,032 bytes,
 * which glibc's malloc.c calls MAX_TCACHE_SIZE. */
#define TCACHE_BINS 64
#define TCACHE_LARGEST_BLOCK (CHUNK_MIN_SIZE + (TCACHE_BINS - 1) * CHUNK_ALIGNMENT - CHUNK_HEADER_SIZE)

HW_SHARED __u64 chunk_size_in(__u64 header)
{
    return header & ~CHUNK_FLAGS;
}

/* The size of the smallest chunk that holds a block of this size. */
HW_SHARED __u64 chunk_size_for(__u64 block_size)
{
    if (block_size <= CHUNK_MIN_SIZE - CHUNK_HEADER_SIZE)
        return CHUNK_MIN_SIZE;
    return (block_size + CHUNK_HEADER_SIZE + CHUNK_ALIGNMENT - 1) & ~(CHUNK_ALIGNMENT - 1ULL);
}

/* How many bytes that chunk has room for. */
HW_SHARED __u64 chunk_usable_size(__u64 block_size)
{
    return chunk_size_for(block_size) - CHUNK_HEADER_SIZE;
}

/* This also allows the tiny "fencepost" chunks that end a heap. */
HW_SHARED int chunk_has_possible_size(__u64 header)
{
    return chunk_size_in(header) % CHUNK_ALIGNMENT == 0 && header < CHUNK_MAX_SIZE;
}

/* Whether the word could be the header of a real chunk in an arena. */
HW_SHARED int chunk_is_arena_header(__u64 word)
{
    return chunk_has_possible_size(word) && word >= CHUNK_MIN_SIZE && !(word & CHUNK_MMAPPED);
}

/* Whether the word could be the header that follows a block in use. */
HW_SHARED int chunk_may_follow_live_block(__u64 header)
{
    return chunk_has_possible_size(header) && !(header & CHUNK_MMAPPED) && header & CHUNK_PREVIOUS_IN_USE;
}

/* A chunk with a mapping of its own ends with its last page or, from glibc 2.43, 16 bytes before. */
HW_SHARED int chunk_ends_with_page(__u64 block, __u64 header)
{
    return (block + chunk_size_in(header)) % HW_PAGE <= CHUNK_TO_BLOCK;
}

/* From glibc 2.32, the links in the tcache and the fast bins are "mangled": combined with the page number of
 * the place where they are stored. The same function undoes that. */
HW_SHARED __u64 chunk_mangle_link(__u64 link, __u64 place)
{
    return link ^ (place >> 12);
}

/* Whether the first word of the block, read as a mangled link, ends its list or has a chunk's alignment. */
HW_SHARED int chunk_may_have_mangled_link(__u64 first_word, __u64 block, __u64 address_limit)
{
    return hw_is_link(chunk_mangle_link(first_word, block), CHUNK_ALIGNMENT, address_limit);
}

/* One overwritten link in sixteen is aligned by chance, but it then seldom points where a heap could be. That
 * is in the block's own 4 GiB, among the mappings high in the address space, or in the first 4 GiB, where a
 * program that is not position-independent has its heap. A block that lies low may link to anywhere. */
HW_SHARED int chunk_may_link_to(__u64 block, __u64 target)
{
    int is_near_block = target >> 32 == block >> 32;
    int is_among_mappings = target >> 40 != 0;
    int is_in_low_heap = target >> 32 == 0;
    int is_block_low = block >> 40 == 0;
    return is_near_block || is_among_mappings || is_in_low_heap || is_block_low;
}

/* Whether a link leaves the block's own 4 GiB, which only a process with several heaps or a vast one needs.
 */
HW_SHARED int chunk_is_far_link(__u64 block, __u64 target)
{
    return target && target >> 32 != block >> 32;
}

/* Whether a block's second word shows that it has been in a tcache. The word then holds the key, or zero if
 * malloc has already cleared it. `size` is how many of the block's bytes are known. */
HW_SHARED int tcache_key_was_written(__u64 second_word, __u64 second_word_at_free, __u64 size,
                                     __u64 address_limit)
{
    if (size <= HW_WORD)
        return 0;
    if (!second_word)
        return 1;
    return second_word != second_word_at_free && !hw_is_link(second_word, HW_WORD, address_limit);
}

/* For a block that is being handed out in a process whose links are mangled: whether its first word must be
 * such a link. `has_key` is the answer of tcache_key_was_written(). */
HW_SHARED int tcache_must_have_linked(__u64 first_word, __u64 block_size, int has_key)
{
    return block_size <= TCACHE_LARGEST_BLOCK && (!first_word || has_key);
}

/* The rule for a bad link: whether the first word of a freed block is nothing that glibc would store there.
 * `must_be_mangled` is the answer of tcache_must_have_linked(). */
HW_SHARED int chunk_has_bad_link(__u64 first_word, __u64 block, int must_be_mangled, __u64 address_limit)
{
    if (chunk_may_have_mangled_link(first_word, block, address_limit) &&
        chunk_may_link_to(block, chunk_mangle_link(first_word, block)))
        return 0;
    /* A plain link may point at a bin inside the arena, which need not be aligned as a chunk is. */
    return must_be_mangled || !hw_is_link(first_word, HW_WORD, address_limit) ||
           !chunk_may_link_to(block, first_word);
}
