/* Every function here that starts with check_ or blame_ returns whether it has found damage.
 *
 * A *link* is a pointer from one free chunk to another, and its *place* is the address at which it is stored.
 * From glibc 2.32 the links of singly linked lists are *mangled* with their place ("safe-linking"), so both
 * readings are tried. A free chunk's *footer* is the copy of its size in the next chunk's `prev_size`. */
#include "allocators/glibc/free_lists.h"

#include "allocators/glibc/arenas.h"
#include "allocators/glibc/chunks.h"
#include "arch/processor.h"
#include "examine/heap/blame.h"
#include "examine/heap/link_origin.h"

/* A damaged list may run in a circle. */
#define MAX_LINKS (1 << 22)
/* How many bytes of a thread's local variables are searched for the pointer to its tcache. */
#define THREAD_LOCALS_SEARCHED 32768
/* A block in which more lists than this are bad is not a damaged tcache, but something else. */
#define MAX_BAD_LISTS 2
#define LEAST_LARGE_BIN_CHUNK 1024

/* A singly linked list, in which all chunks have one size. */
struct single_list {
    uint64_t first_link;
    uint64_t chunk_size;
    /* Where in a chunk its links point: a fast bin's at the start, a tcache's at the block. */
    uint64_t link_offset;
};

static uint64_t word_at(const struct heap_exam *exam, uint64_t address)
{
    return target_word(exam->memory, address);
}

/* `place` is where the bad link is stored. */
static bool blame_link(struct heap_exam *exam, uint64_t place)
{
    struct located_block freed = find_freed_block(exam, place);
    /* The second link of a block of eight bytes or less lies behind its end. */
    bool is_second_link = place % CHUNK_ALIGNMENT;
    if (!freed.block && is_second_link)
        freed = find_freed_block(exam, place - HW_WORD);
    return blame_free_memory(exam, place, freed, EVIDENCE_FREE_LIST);
}

static bool blame_header_of_free_chunk(struct heap_exam *exam, uint64_t chunk)
{
    uint64_t header = chunk + CHUNK_TO_HEADER;
    return blame_header(exam, header, header, find_lower_neighbour(exam, header), (struct located_block){0});
}

static bool leads_to_member(const struct heap_exam *exam, const struct single_list *list, uint64_t link)
{
    return read_chunk_size(exam->memory, link - list->link_offset) == list->chunk_size;
}

/* Whether the ledger has a freed block of the list's size where this link leads. */
static bool leads_to_freed_block(const struct heap_exam *exam, const struct single_list *list, uint64_t link)
{
    const struct block *block = ledger_find(exam->ledger, link - list->link_offset + CHUNK_TO_BLOCK);
    return block && block->is_freed && chunk_size_for(block->size) == list->chunk_size;
}

/* For the link at `place`, when neither reading of it leads to a chunk of the right size. */
static bool blame_broken_list(struct heap_exam *exam, const struct single_list *list, uint64_t place)
{
    uint64_t stored = word_at(exam, place);
    uint64_t unmangled = chunk_mangle_link(stored, place);
    /* If it leads to a freed block, the link is sound and that block's header is not. */
    if (leads_to_freed_block(exam, list, stored))
        return blame_header_of_free_chunk(exam, stored - list->link_offset);
    if (leads_to_freed_block(exam, list, unmangled))
        return blame_header_of_free_chunk(exam, unmangled - list->link_offset);
    /* glibc may have copied the bad link here from another block. Then that one was written to. */
    if (link_origin_blame_odd_link(exam, unmangled) || link_origin_blame_odd_link(exam, stored))
        return true;
    const struct block *holder = find_freed_block(exam, place).block;
    const struct lifetime *freed = holder ? heap_find_lifetime(exam->history, holder->lifetime) : NULL;
    return !(freed && link_origin_may_be_inherited(exam, freed)) && blame_link(exam, place);
}

static bool check_single_list(struct heap_exam *exam, const struct single_list *list)
{
    uint64_t link = list->first_link;
    if (!link)
        return false;
    /* A list that starts with a bad link got it from a block that has been handed out. */
    if (!leads_to_member(exam, list, link))
        return link_origin_blame_odd_link(exam, link);

    for (uint64_t count = 0; count < MAX_LINKS && heap_exam_has_time(exam); count++) {
        uint64_t place = link - list->link_offset + CHUNK_TO_FORWARD_LINK;
        uint64_t stored = word_at(exam, place);
        uint64_t unmangled = chunk_mangle_link(stored, place);
        if (!stored || !unmangled)
            return false;
        if (leads_to_member(exam, list, unmangled))
            link = unmangled;
        else if (leads_to_member(exam, list, stored))
            link = stored;
        else
            return blame_broken_list(exam, list, place);
    }
    return false;
}

/* A tcache is a block of its own, which has a count for each list and then each list's first link. `links` is
 * the address of those. */
static struct single_list tcache_list(const struct heap_exam *exam, uint64_t links, uint64_t bin)
{
    return (struct single_list){
        .first_link = word_at(exam, links + HW_WORD * bin),
        .chunk_size = chunk_size_of_bin(bin),
        .link_offset = CHUNK_TO_BLOCK,
    };
}

/* The length of the counts in a tcache with a chunk of this size, or 0 if no version has that size. */
static uint64_t size_of_tcache_counts(uint64_t chunk_size)
{
    static const struct {
        uint16_t chunk_size, counts_size;
    } layouts[] = {
        {0x250, 64},  /* up to 2.29 */
        {0x290, 128}, /* up to 2.41 */
        {0x300, 152}, /* later versions */
    };
    /* The chunk may have kept a remainder that was too small to split off. */
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (chunk_size == layouts[i].chunk_size ||
            chunk_size == layouts[i].chunk_size + (uint64_t)CHUNK_ALIGNMENT)
            return layouts[i].counts_size;
    return 0;
}

/* If `block` is a tcache, the address of that cache's first links. Otherwise 0. */
static uint64_t find_tcache_links(const struct heap_exam *exam, uint64_t block)
{
    if (block <= HW_PAGE || block >= processor->user_addresses)
        return 0;
    uint64_t counts_size = size_of_tcache_counts(read_chunk_size(exam->memory, block - CHUNK_TO_BLOCK));
    if (!counts_size)
        return 0;
    /* glibc allocates a tcache with no call that a probe sees, so a live block in the ledger is the
     * program's. */
    const struct block *known = ledger_find(exam->ledger, block);
    if (known && !known->is_freed)
        return 0;

    uint64_t links = block + counts_size;
    int bad_lists = 0;
    for (uint64_t bin = 0; bin < TCACHE_BINS; bin++) {
        struct single_list list = tcache_list(exam, links, bin);
        if (list.first_link && !leads_to_member(exam, &list, list.first_link))
            bad_lists++;
    }
    return bad_lists > MAX_BAD_LISTS ? 0 : links;
}

/* The pointer to a thread's tcache has no symbol, so every thread-local word is tried. */
static bool check_tcache(struct heap_exam *exam, uint64_t thread_pointer)
{
    if (!thread_pointer)
        return false;
    int64_t step = processor->thread_local_step;
    for (int64_t offset = step; llabs(offset) < THREAD_LOCALS_SEARCHED; offset += step) {
        uint64_t links = find_tcache_links(exam, word_at(exam, thread_pointer + (uint64_t)offset));
        for (uint64_t bin = 0; links && bin < TCACHE_BINS; bin++) {
            struct single_list list = tcache_list(exam, links, bin);
            if (check_single_list(exam, &list))
                return true;
        }
    }
    return false;
}

/* For a free chunk whose footer differs from the size in its header. */
static bool blame_footer(struct heap_exam *exam, uint64_t chunk, uint64_t size)
{
    uint64_t footer = chunk + size;
    uint64_t next_block = footer + CHUNK_TO_BLOCK;
    struct located_block upper = {next_block, ledger_find(exam->ledger, next_block)};
    /* A free chunk is always followed by a live one. If the size leads to none, the size is wrong. */
    if (!upper.block || upper.block->is_freed)
        return blame_header_of_free_chunk(exam, chunk);
    struct located_block freed = find_freed_block(exam, footer);
    if (!freed.block)
        return blame_header(exam, footer, footer, (struct located_block){0}, upper);
    blame_free_memory(exam, footer, freed, EVIDENCE_FREE_LIST);
    exam->damage.other_block = upper.address;
    return true;
}

/* Checks all but the two main links of a chunk in a doubly linked bin. */
static bool check_free_chunk(struct heap_exam *exam, uint64_t chunk)
{
    uint64_t size = read_chunk_size(exam->memory, chunk);
    if (!size)
        return blame_header_of_free_chunk(exam, chunk);
    if (word_at(exam, chunk + size) != size)
        return blame_footer(exam, chunk, size);

    /* In a large bin, only the first chunk of each size has the links to other sizes. */
    uint64_t forward = chunk + CHUNK_TO_FORWARD_SIZE_LINK;
    uint64_t back = chunk + CHUNK_TO_BACK_SIZE_LINK;
    if (size < LEAST_LARGE_BIN_CHUNK || !word_at(exam, forward))
        return false;
    if (!read_chunk_size(exam->memory, word_at(exam, forward)))
        return blame_link(exam, forward);
    if (!read_chunk_size(exam->memory, word_at(exam, back)))
        return blame_link(exam, back);
    return false;
}

/* `chunk` links forward to `next`, but that does not link back. One of the two links is wrong. */
static bool blame_mismatched_links(struct heap_exam *exam, uint64_t head, uint64_t chunk, uint64_t next)
{
    uint64_t size = read_chunk_size(exam->memory, next);
    bool is_next_free_chunk = size && word_at(exam, next + size) == size;
    uint64_t claimed_previous = word_at(exam, next + CHUNK_TO_BACK_LINK);
    bool is_back_link_confirmed = word_at(exam, claimed_previous + CHUNK_TO_FORWARD_LINK) == next;
    if (is_next_free_chunk && !is_back_link_confirmed)
        return blame_link(exam, next + CHUNK_TO_BACK_LINK);
    /* The allocator may have died while it was copying a bad link into the bin itself. */
    if (chunk == head || next == head)
        return false;
    return blame_link(exam, chunk + CHUNK_TO_FORWARD_LINK);
}

/* The list is a ring. `head` is the imaginary chunk whose links are the bin's. */
static bool check_double_list(struct heap_exam *exam, uint64_t head)
{
    uint64_t chunk = head;
    for (uint64_t count = 0; count < MAX_LINKS && heap_exam_has_time(exam); count++) {
        uint64_t next = word_at(exam, chunk + CHUNK_TO_FORWARD_LINK);
        if (!next || word_at(exam, next + CHUNK_TO_BACK_LINK) != chunk)
            return blame_mismatched_links(exam, head, chunk, next);
        if (next == head)
            return false;
        if (check_free_chunk(exam, next))
            return true;
        chunk = next;
    }
    return false;
}

/* A sound top chunk ends at a page boundary. */
static bool check_top(struct heap_exam *exam, uint64_t bins)
{
    uint64_t top = arena_read_top(exam->memory, bins);
    uint64_t size = read_chunk_size(exam->memory, top);
    if (!size || !arena_has_real_top(bins, top) || (top + size) % HW_PAGE == 0)
        return false;
    return blame_header_of_free_chunk(exam, top);
}

static bool check_arena(struct heap_exam *exam, uint64_t bins, bool has_fast_bins)
{
    if (check_top(exam, bins))
        return true;
    for (uint64_t bin = 0; has_fast_bins && bin < ARENA_FAST_BINS; bin++) {
        struct single_list list = {
            .first_link = arena_read_fast_bin(exam->memory, bins, bin),
            .chunk_size = chunk_size_of_bin(bin),
        };
        if (check_single_list(exam, &list))
            return true;
    }
    for (uint64_t bin = 0; bin < ARENA_BINS; bin++)
        if (check_double_list(exam, bins + ARENA_BIN_SIZE * bin - CHUNK_TO_FORWARD_LINK))
            return true;
    return false;
}

static bool check_arenas(struct heap_exam *exam, const struct arenas *arenas)
{
    vec_each(bins, &arenas->bins)
        if (check_arena(exam, *bins, arenas->have_fast_bins))
            return true;
    return false;
}

static bool check_other_threads(struct heap_exam *exam)
{
    hw_thread_vec threads = target_threads(exam->memory);
    bool is_found = false;
    vec_each(thread, &threads)
        if (!is_found && thread->tid != exam->tid && heap_exam_has_time(exam))
            is_found = check_tcache(exam, thread->thread_pointer);
    vec_free(&threads);
    return is_found;
}

bool glibc_check_free_lists(struct heap_exam *exam)
{
    struct arenas arenas = glibc_find_arenas(exam->image, exam->memory);
    bool is_found = false;
    /* The crashed thread's own cache goes first, as the likeliest cause of its crash. */
    if (arenas.bins.count)
        is_found = check_tcache(exam, exam->thread_pointer) || check_arenas(exam, &arenas) ||
                   check_other_threads(exam);
    vec_free(&arenas.bins);
    return is_found;
}
