#include "allocators/glibc/live_blocks.h"

#include "allocators/glibc/chunk_walk.h"
#include "allocators/glibc/chunks.h"
#include "base/rounding.h"
#include "examine/memory/heap_walk.h"

/* A tcache is a block of its own, which has a count for each list and then each list's first link. */
struct tcache_layout {
    uint16_t chunk_size, links_offset;
};

static const struct tcache_layout tcache_layouts[] = {
    {0x250, 64},  /* up to 2.29 */
    {0x290, 128}, /* up to 2.41 */
    {0x300, 152}, /* later versions */
};

/* The header of a chunk in a tcache says that it is in use. A thread's pointer to its tcache is known only
 * while the thread lives, and only by a search. So a first walk finds the tcaches among the chunks. */
struct block_listing {
    struct heap_walk *walk;
    struct map cached_blocks;
    uint64_t key; /* what the blocks of the tcache at hand have in their second word, or 0 */
};

/* Whether this is a free block of the list's size. All blocks of one tcache have the same key, and malloc
 * clears it. That tells a tcache from a program's own table of pointers. */
static bool is_cached_block(struct block_listing *listing, uint64_t block, uint64_t bin)
{
    if (!block || block % CHUNK_ALIGNMENT)
        return false;
    uint64_t header = heap_walk_word(listing->walk, block - CHUNK_HEADER_SIZE);
    if (chunk_size_in(header) != chunk_size_of_bin(bin))
        return false;
    uint64_t key = heap_walk_word(listing->walk, block + HW_WORD);
    if (!listing->key)
        listing->key = key;
    return key && key == listing->key;
}

static void note_cached_list(struct block_listing *listing, uint64_t block, uint64_t bin)
{
    while (is_cached_block(listing, block, bin) && !map_get(&listing->cached_blocks, block)) {
        map_put(&listing->cached_blocks, block)->value = true;
        uint64_t stored = heap_walk_word(listing->walk, block);
        uint64_t unmangled = chunk_mangle_link(stored, block);
        block = is_cached_block(listing, unmangled, bin) ? unmangled : stored;
    }
}

/* `links` is where the first links would be. One list may be in the middle of a change. */
static bool looks_like_tcache(struct block_listing *listing, uint64_t links)
{
    int sound_lists = 0, bad_lists = 0;
    listing->key = 0;
    for (uint64_t bin = 0; bin < TCACHE_BINS && bad_lists <= 1; bin++) {
        uint64_t first = heap_walk_word(listing->walk, links + HW_WORD * bin);
        if (is_cached_block(listing, first, bin))
            sound_lists++;
        else if (first)
            bad_lists++;
    }
    return bad_lists <= 1 && sound_lists > bad_lists;
}

static void note_if_tcache(void *context, const struct glibc_chunk *chunk)
{
    struct block_listing *listing = context;
    for (size_t i = 0; !chunk->is_free && i < COUNT_OF(tcache_layouts); i++) {
        /* The chunk may have kept a remainder that was too small to split off. */
        bool has_size = chunk->size - tcache_layouts[i].chunk_size <= CHUNK_ALIGNMENT;
        uint64_t links = chunk->start + CHUNK_TO_BLOCK + tcache_layouts[i].links_offset;
        if (!has_size || !looks_like_tcache(listing, links))
            continue;
        for (uint64_t bin = 0; bin < TCACHE_BINS; bin++)
            note_cached_list(listing, heap_walk_word(listing->walk, links + HW_WORD * bin), bin);
    }
}

static void add_if_in_use(void *context, const struct glibc_chunk *chunk)
{
    struct block_listing *listing = context;
    uint64_t block = chunk->start + CHUNK_TO_BLOCK;
    if (!chunk->is_free && !map_get(&listing->cached_blocks, block))
        heap_walk_add_block(listing->walk, block, chunk->size - CHUNK_HEADER_SIZE);
}

/* memalign() leaves the header at the start of the mapping, and writes a second one before the aligned block.
 * That one has its distance from the first in place of a footer. */
static uint64_t find_chunk_in_mapping(const struct heap_walk *walk, uint64_t start)
{
    uint64_t size = chunk_size_in(heap_walk_word(walk, start + CHUNK_TO_HEADER));
    for (uint64_t alignment = CHUNK_MIN_SIZE; alignment < size; alignment *= 2) {
        uint64_t offset =
            round_up(start + CHUNK_TO_BLOCK + CHUNK_MIN_SIZE, alignment) - CHUNK_TO_BLOCK - start;
        if (heap_walk_word(walk, start + offset) == offset &&
            heap_walk_word(walk, start + offset + CHUNK_TO_HEADER) == ((size - offset) | CHUNK_MMAPPED))
            return start + offset;
    }
    return start;
}

static uint64_t add_if_mapped_block(void *context, uint64_t address)
{
    struct heap_walk *walk = context;
    const uint64_t *page = page_reader_page(walk->reader, address);
    uint64_t length = page ? glibc_mapped_block_length(page) : 0;
    if (!length || !heap_walk_add_span(walk, address, length))
        return 0;
    uint64_t block = find_chunk_in_mapping(walk, address) + CHUNK_TO_BLOCK;
    heap_walk_add_block(walk, block, address + length - block);
    return length;
}

void glibc_walk_heap(struct heap_walk *walk)
{
    struct chunk_walk chunks =
        chunk_walk_begin(&walk->process->image, walk->memory, walk->reader, walk->areas);
    struct block_listing listing = {.walk = walk};
    bool has_main_heap = false, is_whole = true;
    vec_each(heap, &chunks.heaps)
        chunk_walk_heap(&chunks, heap, note_if_tcache, &listing);
    vec_each(heap, &chunks.heaps) {
        has_main_heap |= heap->bins == chunks.arenas.bins.items[0];
        /* The heap may have grown since the areas were listed, so heap_walk_add_span() could refuse it. */
        vec_push(&walk->spans, (struct address_range){heap->start, heap->end});
        is_whole &= chunk_walk_heap(&chunks, heap, add_if_in_use, &listing);
    }
    if (chunks.arenas.bins.count) {
        heap_walk_search_pages(walk, HW_PAGE, add_if_mapped_block, walk);
        if (!has_main_heap && heap_walk_word(walk, chunks.arenas.bins.items[0] + ARENA_SYSTEM_BYTES))
            is_whole = false;
    }
    if (!is_whole)
        walk->copy->problem = "a part of its heap kept changing, is swapped out or is damaged";
    map_free(&listing.cached_blocks);
    chunk_walk_end(&chunks);
}
