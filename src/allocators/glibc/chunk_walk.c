#include "allocators/glibc/chunk_walk.h"

#include <assert.h>

#include "allocators/glibc/chunks.h"

/* The addresses whose chunks share one word of `fast_chunks`. */
#define BITMAP_SPAN (64 * CHUNK_ALIGNMENT)
/* How often a walk of one heap may lose its way, and how far it then searches for a header. */
#define MAX_RESUMPTIONS 64
#define RESUMPTION_REACH (16 << 20)
#define SOUND_CHUNKS_TO_RESUME 8
/* How much a heap may plausibly have grown since its end was read. */
#define MAX_GROWTH (16 << 20)

/* 0 if no chunk of an arena can start there. */
static uint64_t size_at(struct page_reader *reader, uint64_t chunk)
{
    if (chunk % CHUNK_ALIGNMENT)
        return 0;
    uint64_t header = page_reader_word(reader, chunk + CHUNK_TO_HEADER);
    return chunk_is_arena_header(header) ? chunk_size_in(header) : 0;
}

static uint64_t bitmap_key(uint64_t chunk)
{
    return chunk / BITMAP_SPAN + 1;
}

static uint64_t bitmap_bit(uint64_t chunk)
{
    return 1ULL << (chunk % BITMAP_SPAN / CHUNK_ALIGNMENT);
}

static bool is_in_fast_bin(const struct chunk_walk *walk, uint64_t chunk)
{
    return map_get(&walk->fast_chunks, bitmap_key(chunk)) & bitmap_bit(chunk);
}

/* The chunks of a fast bin are free, but their headers say that they are in use. So they are listed first. */
static void note_fast_bin(struct chunk_walk *walk, uint64_t chunk, uint64_t size)
{
    /* A chunk that is known already means that the list runs in a circle. */
    while (size_at(walk->reader, chunk) == size && !is_in_fast_bin(walk, chunk)) {
        map_put(&walk->fast_chunks, bitmap_key(chunk))->value |= bitmap_bit(chunk);
        uint64_t place = chunk + CHUNK_TO_FORWARD_LINK;
        uint64_t stored = page_reader_word(walk->reader, place);
        uint64_t unmangled = chunk_mangle_link(stored, place);
        chunk = size_at(walk->reader, unmangled) == size ? unmangled : stored;
    }
}

struct chunk_walk chunk_walk_begin(const struct image *image, struct target *memory,
                                   struct page_reader *reader, const struct area_list *areas)
{
    struct chunk_walk walk = {.reader = reader, .arenas = glibc_find_arenas(image, memory)};
    walk.heaps = glibc_list_heaps(memory, &walk.arenas, areas);
    if (!walk.arenas.have_fast_bins)
        return walk;
    vec_each(bins, &walk.arenas.bins)
        for (uint64_t bin = 0; bin < ARENA_FAST_BINS; bin++)
            note_fast_bin(&walk, arena_read_fast_bin(memory, *bins, bin), chunk_size_of_bin(bin));
    return walk;
}

void chunk_walk_end(struct chunk_walk *walk)
{
    vec_free(&walk->arenas.bins);
    vec_free(&walk->heaps);
    map_free(&walk->fast_chunks);
}

/* Whether several chunks in a row start here, or all that are left before `end`. */
static bool starts_sound_chunks(struct page_reader *reader, uint64_t chunk, uint64_t end)
{
    for (int i = 0; i < SOUND_CHUNKS_TO_RESUME && chunk != end; i++) {
        uint64_t size = size_at(reader, chunk);
        if (!size || size > end - chunk)
            return false;
        chunk += size;
    }
    return true;
}

/* For a walk that finds no header where it expects one. Reads the memory afresh, and returns the next chunk
 * from `lost_at` on; or 0. */
static uint64_t find_chunk_to_resume_at(struct page_reader *reader, uint64_t lost_at, uint64_t end)
{
    page_reader_forget(reader);
    uint64_t limit = MIN(end, lost_at + RESUMPTION_REACH);
    for (uint64_t chunk = lost_at; chunk < limit; chunk += CHUNK_ALIGNMENT)
        if (starts_sound_chunks(reader, chunk, end))
            return chunk;
    return 0;
}

static bool is_free(const struct chunk_walk *walk, uint64_t chunk, uint64_t size)
{
    uint64_t next = chunk + size;
    bool is_marked_in_use = page_reader_word(walk->reader, next + CHUNK_TO_HEADER) & CHUNK_PREVIOUS_IN_USE;
    if (is_marked_in_use)
        return size <= chunk_size_of_bin(ARENA_FAST_BINS) && is_in_fast_bin(walk, chunk);
    /* A page that cannot be read looks like a cleared flag too, so the footer has to agree. */
    uint64_t footer = page_reader_word(walk->reader, next);
    return footer == size;
}

bool chunk_walk_heap(struct chunk_walk *walk, const struct glibc_heap *heap, chunk_visitor *visit,
                     void *context)
{
    assert(heap->first_chunk);
    uint64_t top = page_reader_word(walk->reader, heap->bins + ARENA_TOP);
    uint64_t chunk = heap->first_chunk;
    int resumptions = 0;
    /* The last bytes of a heap without the top chunk hold only fenceposts. */
    while (chunk + 2 * CHUNK_MIN_SIZE <= heap->end || chunk == top) {
        uint64_t size = size_at(walk->reader, chunk);
        uint64_t bytes_left = heap->end - chunk;
        /* If the heap has grown meanwhile, the chunk across its old end stands for the top. */
        bool is_last = chunk == top || size >= bytes_left;
        if (size && is_last && size <= bytes_left + MAX_GROWTH) {
            visit(context,
                  &(struct glibc_chunk){.start = chunk, .size = bytes_left, .is_free = true, .is_top = true});
            return true;
        }
        if (size && size < bytes_left) {
            visit(context,
                  &(struct glibc_chunk){.start = chunk, .size = size, .is_free = is_free(walk, chunk, size)});
            chunk += size;
            continue;
        }

        uint64_t next =
            resumptions < MAX_RESUMPTIONS ? find_chunk_to_resume_at(walk->reader, chunk, heap->end) : 0;
        if (!next)
            return chunk >= heap->end;
        resumptions++;
        if (next > chunk)
            visit(context, &(struct glibc_chunk){.start = chunk, .size = next - chunk});
        chunk = next;
    }
    return true;
}

uint64_t glibc_mapped_block_length(const uint64_t *page)
{
    uint64_t offset_in_mapping = page[0];
    uint64_t header = page[1];
    bool is_mapped_chunk = (header & CHUNK_FLAGS) == CHUNK_MMAPPED && chunk_has_possible_size(header);
    if (offset_in_mapping || !is_mapped_chunk || !chunk_ends_with_page(CHUNK_TO_BLOCK, header))
        return 0;
    return (chunk_size_in(header) + CHUNK_TO_BLOCK) / HW_PAGE * HW_PAGE;
}
