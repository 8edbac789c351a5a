#include "examine/glibc_census.h"

#include "examine/glibc_chunks.h"

#define FORWARD 16
#define BITMAP_SPAN 1024
#define FENCEPOST 16
#define MAX_RESUMPTIONS 64
#define SOUND_CHUNKS_TO_RESUME 8
#define RESUMPTION_REACH (16 << 20)

static uint64_t size_at(struct page_reader *reader, uint64_t chunk)
{
    uint64_t header = chunk % 16 ? 0 : page_reader_word(reader, chunk + CHUNK_HEADER);
    return is_chunk_header(header) ? header & ~CHUNK_FLAGS : 0;
}

static uint64_t bit_of(uint64_t chunk)
{
    return 1ULL << chunk % BITMAP_SPAN / 16;
}

/* These look as if they were in use. */
static void note_fast_bin(struct glibc_census *census, uint64_t chunk, uint64_t size)
{
    while (size_at(census->reader, chunk) == size) {
        struct map_entry *entry = map_put(&census->fast_chunks, chunk / BITMAP_SPAN + 1);
        if (entry->value & bit_of(chunk))
            return;
        entry->value |= bit_of(chunk);
        uint64_t stored = page_reader_word(census->reader, chunk + FORWARD),
                 mangled = mangled_link(stored, chunk + FORWARD);
        chunk = size_at(census->reader, mangled) == size ? mangled : stored;
    }
}

struct glibc_census glibc_census_begin(const struct image *image, struct target *memory,
                                       struct page_reader *reader, const struct area_list *areas)
{
    struct glibc_census census = {reader, .arenas = glibc_find_arenas(image, memory)};
    census.heaps = glibc_list_heaps(memory, &census.arenas, areas);
    vec_each(bins, &census.arenas.bins)
        for (uint64_t bin = 0; census.arenas.have_fast_bins && bin < ARENA_FAST_BINS; bin++)
            note_fast_bin(&census, target_word(memory, *bins + ARENA_FIRST_FAST_BIN + 8 * bin),
                          MIN_CHUNK + 16 * bin);
    return census;
}

void glibc_census_end(struct glibc_census *census)
{
    vec_free(&census->arenas.bins);
    vec_free(&census->heaps);
    map_free(&census->fast_chunks);
}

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

/* Chunks merge and split under a walk, which then stands in the middle of one. */
static uint64_t resume_after(struct page_reader *reader, uint64_t chunk, uint64_t end)
{
    page_reader_forget(reader);
    for (uint64_t limit = MIN(end, chunk + RESUMPTION_REACH); chunk < limit; chunk += 16)
        if (starts_sound_chunks(reader, chunk, end))
            return chunk;
    return 0;
}

uint64_t glibc_census_walk(struct glibc_census *census, const struct glibc_heap *heap, chunk_visitor *visit,
                           void *context)
{
    struct page_reader *reader = census->reader;
    uint64_t at = heap->first_chunk, top = page_reader_word(reader, heap->bins + ARENA_TOP);
    for (int resumptions = 0; at + 2 * MIN_CHUNK <= heap->end || at == top;) {
        uint64_t size = size_at(reader, at);
        /* A heap that grows meanwhile ends with whatever has been cut from its top. */
        if (size && (at == top || size >= heap->end - at) && size <= heap->end - at + RESUMPTION_REACH) {
            visit(context, &(struct glibc_chunk){at, heap->end - at, true, true});
            break;
        }
        if (!size || size >= heap->end - at) {
            uint64_t next = resumptions++ < MAX_RESUMPTIONS ? resume_after(reader, at, heap->end) : 0;
            if (!next)
                return at;
            if (next > at)
                visit(context, &(struct glibc_chunk){at, next - at, false, false});
            at = next;
            continue;
        }
        bool is_free = !(page_reader_word(reader, at + size + CHUNK_HEADER) & CHUNK_PREVIOUS_IN_USE)
                           ? page_reader_word(reader, at + size) == size
                           : size <= MIN_CHUNK + 16 * ARENA_FAST_BINS &&
                                 map_get(&census->fast_chunks, at / BITMAP_SPAN + 1) & bit_of(at);
        visit(context, &(struct glibc_chunk){at, size, is_free, false});
        at += size;
    }
    return heap->end;
}

/* From 2.43 its size is 16 less. */
uint64_t glibc_mapped_chunk(const uint64_t *page)
{
    uint64_t size = page[1] & ~CHUNK_FLAGS;
    bool is_mapped = (page[1] & (8 | CHUNK_FLAGS)) == CHUNK_MMAPPED && !page[0] && size < MAX_CHUNK &&
                     (size + FENCEPOST) % HW_PAGE <= FENCEPOST;
    return is_mapped ? (size + FENCEPOST) / HW_PAGE * HW_PAGE : 0;
}
