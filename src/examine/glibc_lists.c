#include "examine/glibc_lists.h"

#include "arch/processor.h"
#include "examine/blame.h"
#include "examine/glibc_arenas.h"
#include "examine/glibc_chunks.h"

#define MAX_LINKS (1 << 22)
#define CACHE_BINS 64
#define LOCALS_SEARCHED 32768
#define LARGE_CHUNK 1024

enum {
    FORWARD = 16,
    BACK = 24,
    FORWARD_BY_SIZE = 32,
    BACK_BY_SIZE = 40
};

static uint64_t word_at(const struct heap_exam *exam, uint64_t address)
{
    return target_word(exam->memory, address);
}

static uint64_t size_of(const struct heap_exam *exam, uint64_t chunk)
{
    uint64_t header = chunk % 16 ? 0 : word_at(exam, chunk + CHUNK_HEADER);
    return is_chunk_header(header) ? header & ~CHUNK_FLAGS : 0;
}

static bool blame_link(struct heap_exam *exam, uint64_t link)
{
    struct located_block freed = find_freed_block(exam, link);
    /* A block of eight bytes or less still has room for two links. */
    if (!freed.block && link % 16)
        freed = find_freed_block(exam, link - 8);
    return blame_free_memory(exam, link, freed, EVIDENCE_FREE_LIST);
}

static bool blame_chunk_header(struct heap_exam *exam, uint64_t chunk)
{
    uint64_t header = chunk + CHUNK_HEADER;
    return blame_header(exam, header, header, find_lower_neighbour(exam, header), (struct located_block){0});
}

/* A cache's links point at blocks, and a fast bin's at chunks, which is `to_chunk` bytes less. */
static bool check_single_links(struct heap_exam *exam, uint64_t first, uint64_t to_chunk, uint64_t size)
{
    for (uint64_t chunk = first - to_chunk, count = 0; count < MAX_LINKS && clock_now() < exam->deadline;
         count++) {
        uint64_t stored = word_at(exam, chunk + FORWARD), mangled = mangled_link(stored, chunk + FORWARD);
        if (!stored || !mangled)
            return false;
        uint64_t next = size_of(exam, mangled - to_chunk) == size ? mangled : stored;
        if (size_of(exam, next - to_chunk) == size) {
            chunk = next - to_chunk;
            continue;
        }
        /* The link is sound if it leads to a freed block, whose header then is not. */
        for (int is_mangled = 0; is_mangled < 2; is_mangled++) {
            uint64_t other = (is_mangled ? mangled : stored) - to_chunk;
            const struct block *block = ledger_find(exam->ledger, other + FORWARD);
            if (block && block->is_freed && least_chunk(block->size) == size)
                return blame_chunk_header(exam, other);
        }
        return blame_first_holder(exam, mangled) || blame_first_holder(exam, stored) ||
               blame_link(exam, chunk + FORWARD);
    }
    return false;
}

/* A list that starts with a bad link got it from a block that has been handed out. */
static bool check_single_list(struct heap_exam *exam, uint64_t first, uint64_t to_chunk, uint64_t size)
{
    if (!first)
        return false;
    if (size_of(exam, first - to_chunk) == size)
        return check_single_links(exam, first, to_chunk, size);
    return blame_first_holder(exam, first);
}

/* Where the lists start in a thread's cache, which is a block of its own; 0 for any other block. */
static uint64_t find_cache_lists(const struct heap_exam *exam, uint64_t block)
{
    /* Up to 2.29, up to 2.41, and after. */
    static const struct {
        uint16_t chunk, lists;
    } layouts[] = {{0x250, 64}, {0x290, 128}, {0x300, 152}};
    uint64_t size = block > HW_PAGE && block < processor->user_addresses ? size_of(exam, block - FORWARD) : 0,
             lists = 0, strangers = 0;
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        lists = size - layouts[i].chunk <= 16 ? block + layouts[i].lists : lists;
    const struct block *known = lists ? ledger_find(exam->ledger, block) : NULL;
    for (uint64_t bin = 0; lists && bin < CACHE_BINS; bin++) {
        uint64_t first = word_at(exam, lists + 8 * bin);
        strangers += first && size_of(exam, first - FORWARD) != MIN_CHUNK + 16 * bin;
    }
    return strangers > 2 || (known && !known->is_freed) ? 0 : lists;
}

static bool check_cache(struct heap_exam *exam, uint64_t thread_pointer)
{
    for (int64_t slot = processor->thread_local_step; thread_pointer && llabs(slot) < LOCALS_SEARCHED;
         slot += processor->thread_local_step) {
        uint64_t lists = find_cache_lists(exam, word_at(exam, thread_pointer + (uint64_t)slot));
        for (uint64_t bin = 0; lists && bin < CACHE_BINS; bin++)
            if (check_single_list(exam, word_at(exam, lists + 8 * bin), FORWARD, MIN_CHUNK + 16 * bin))
                return true;
    }
    return false;
}

/* A free chunk's size stands at its end too, two words before the next block. */
static bool check_free_chunk(struct heap_exam *exam, uint64_t chunk)
{
    uint64_t size = size_of(exam, chunk), larger = word_at(exam, chunk + FORWARD_BY_SIZE),
             smaller = word_at(exam, chunk + BACK_BY_SIZE);
    if (!size)
        return blame_chunk_header(exam, chunk);
    if (word_at(exam, chunk + size) != size) {
        struct located_block upper = {chunk + size + FORWARD,
                                      ledger_find(exam->ledger, chunk + size + FORWARD)};
        struct located_block freed = find_freed_block(exam, chunk + size);
        if (!upper.block || upper.block->is_freed)
            return blame_chunk_header(exam, chunk);
        if (!freed.block)
            return blame_header(exam, chunk + size, chunk + size, (struct located_block){0}, upper);
        blame_free_memory(exam, chunk + size, freed, EVIDENCE_FREE_LIST);
        exam->damage.other_block = upper.address;
        return true;
    }
    if (size < LARGE_CHUNK || !larger)
        return false;
    if (!size_of(exam, larger))
        return blame_link(exam, chunk + FORWARD_BY_SIZE);
    return !size_of(exam, smaller) && blame_link(exam, chunk + BACK_BY_SIZE);
}

/* Where two neighbours disagree, the one is right whose link the rest of the list bears out. */
static bool check_double_links(struct heap_exam *exam, uint64_t head)
{
    for (uint64_t at = head, count = 0; count < MAX_LINKS && clock_now() < exam->deadline; count++) {
        uint64_t next = word_at(exam, at + FORWARD), back = word_at(exam, next + BACK);
        if (next && back == at) {
            if (next == head || check_free_chunk(exam, next))
                return next != head;
            at = next;
            continue;
        }
        uint64_t size = size_of(exam, next);
        bool is_next_free =
            size && word_at(exam, next + size) == size && word_at(exam, back + FORWARD) != next;
        if (is_next_free)
            return blame_link(exam, next + BACK);
        /* The allocator may have died while it was copying a bad link into the bin itself. */
        return at != head && next != head && blame_link(exam, at + FORWARD);
    }
    return false;
}

static bool check_arena(struct heap_exam *exam, uint64_t bins, bool has_fast_bins)
{
    /* The top chunk ends with a page. */
    uint64_t top = word_at(exam, bins + ARENA_TOP), top_size = size_of(exam, top);
    if (top_size && (top + top_size) % HW_PAGE && top - (bins + ARENA_TOP) > ARENA_NEXT)
        return blame_chunk_header(exam, top);
    for (uint64_t bin = 0; has_fast_bins && bin < ARENA_FAST_BINS; bin++)
        if (check_single_list(exam, word_at(exam, bins + ARENA_FIRST_FAST_BIN + 8 * bin), 0,
                              MIN_CHUNK + 16 * bin))
            return true;
    for (uint64_t bin = 0; bin < ARENA_BINS; bin++)
        if (check_double_links(exam, bins + 16 * bin - FORWARD))
            return true;
    return false;
}

bool glibc_check_free_lists(struct heap_exam *exam)
{
    struct arenas arenas = glibc_find_arenas(exam->image, exam->memory);
    hw_thread_vec threads = target_threads(exam->memory);
    bool is_found = arenas.bins.count && check_cache(exam, exam->thread_pointer);
    vec_each(bins, &arenas.bins)
        is_found = is_found || check_arena(exam, *bins, arenas.have_fast_bins);
    vec_each(thread, &threads)
        is_found = is_found || (arenas.bins.count && thread->tid != exam->tid &&
                                clock_now() < exam->deadline && check_cache(exam, thread->thread_pointer));
    vec_free(&threads);
    vec_free(&arenas.bins);
    return is_found;
}
