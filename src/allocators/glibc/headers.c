#include "allocators/glibc/headers.h"

#include "allocators/glibc/arenas.h"
#include "allocators/glibc/chunks.h"
#include "arch/processor.h"
#include "examine/heap/blame.h"

/* A mapped chunk may be twice the size of its block and so much more, for alignment and huge pages. */
#define MAX_MAPPING_EXCESS (4 << 20)
/* The slack that a plain malloc can leave: a remainder that is too small to be a chunk. */
#define USUAL_SLACK CHUNK_ALIGNMENT

bool glibc_has_valid_header(struct target *memory, uint64_t address)
{
    return chunk_is_arena_header(read_block_header(memory, address));
}

/* Whether a block at this address could have this header, whatever its size. */
static bool is_possible_header(const struct heap_exam *exam, uint64_t address, uint64_t header)
{
    if (!chunk_has_possible_size(header))
        return false;
    uint64_t size = chunk_size_in(header);
    if (!size || !exam->memory->is_whole)
        return true;
    uint64_t last_byte = address - CHUNK_TO_BLOCK + size - 1;
    return heap_exam_can_read(exam, last_byte);
}

static bool fits_mapped_block(uint64_t header, struct located_block found)
{
    uint64_t size = chunk_size_in(header);
    uint64_t least = found.block->size;
    return size >= least && size <= 2 * least + MAX_MAPPING_EXCESS &&
           chunk_ends_with_page(found.address, header);
}

/* Whether the header says that the block is in another arena, although the live chunk just below it is in the
 * main one. Where such an arena's heaps start depends on the version and on the size of huge pages, so a
 * sound neighbour has to show that the flag is wrong. That is not enough among threads: a chunk loses the
 * flag while it is free, and another thread may have freed the neighbour since the ledger's last call. */
static bool names_wrong_arena(const struct heap_exam *exam, uint64_t address, uint64_t header)
{
    if (!(header & CHUNK_IN_OTHER_ARENA) || !exam->memory->is_whole)
        return false;
    struct located_block lower = ledger_find_before(exam->ledger, address, true);
    if (heap_exam_kind_of(exam, lower.block) != &glibc_allocator || lower.block->is_unsure)
        return false;
    uint64_t lower_header = read_block_header(exam->memory, lower.address);
    bool is_adjacent =
        chunk_is_arena_header(lower_header) && lower.address + chunk_size_in(lower_header) == address;
    if (!is_adjacent || lower_header & CHUNK_IN_OTHER_ARENA)
        return false;
    return !glibc_may_be_in_other_arena(exam->memory, address);
}

/* Whether the chunk's size suits the block that the ledger has there. */
static bool fits_block(const struct heap_exam *exam, uint64_t size, struct located_block found)
{
    uint64_t least = chunk_size_for(found.block->size);
    bool is_focus = found.address == exam->focus;
    /* A freed chunk may have merged with the next. If its free is over, it may have been split as well. */
    if (found.block->is_freed)
        return size >= (is_focus ? least : CHUNK_MIN_SIZE);
    /* An unsure block may have been freed, or have grown, in a call that we saw only half of. */
    bool may_have_grown = found.block->is_unsure && !is_focus;
    return size >= least && (size <= least + CHUNK_MAX_SLACK || may_have_grown);
}

static bool is_header_damaged(const struct heap_exam *exam, struct located_block found)
{
    uint64_t header;
    if (!target_read(exam->memory, found.address - CHUNK_HEADER_SIZE, &header, sizeof(header)))
        return false;
    if (header & CHUNK_MMAPPED)
        return !fits_mapped_block(header, found);
    if (!is_possible_header(exam, found.address, header) || names_wrong_arena(exam, found.address, header))
        return true;
    return !fits_block(exam, chunk_size_in(header), found);
}

/* Whether the candidate's chunk is directly followed by that of the block at `address`. */
static bool lies_just_below(const struct heap_exam *exam, struct located_block candidate, uint64_t address)
{
    if (heap_exam_kind_of(exam, candidate.block) != &glibc_allocator)
        return false;
    uint64_t distance = address - candidate.address;
    uint64_t least = chunk_size_for(candidate.block->size);
    if (distance >= least && distance <= least + USUAL_SLACK)
        return true;
    return !is_header_damaged(exam, candidate) &&
           chunk_size_in(read_block_header(exam->memory, candidate.address)) == distance;
}

/* The block whose chunk ends where that of `address` starts, if the ledger has one. The ledger also has all
 * the freed blocks that used to lie there, so a live one goes first. */
static struct located_block find_block_just_below(const struct heap_exam *exam, uint64_t address)
{
    struct located_block live = ledger_find_before(exam->ledger, address, true);
    /* A very large block starts too far back for that search. */
    if (!live.block)
        live = ledger_find_container(exam->ledger, address - CHUNK_MAX_SLACK - CHUNK_MIN_SIZE);
    if (lies_just_below(exam, live, address))
        return live;
    struct located_block freed = ledger_find_before(exam->ledger, address, false);
    for (; freed.block && freed.address > live.address;
         freed = ledger_find_before(exam->ledger, freed.address, false))
        if (lies_just_below(exam, freed, address))
            return freed;
    return (struct located_block){0};
}

/* The first byte of a block's header that differs from what it should be. That is known only for a live
 * block, and otherwise the header's first byte is returned. */
static uint64_t find_first_wrong_byte(const struct heap_exam *exam, struct located_block upper)
{
    uint64_t place = upper.address - CHUNK_HEADER_SIZE;
    if (!upper.block || upper.block->is_freed)
        return place;
    uint64_t found = target_word(exam->memory, place) & ~(CHUNK_PREVIOUS_IN_USE | CHUNK_IN_OTHER_ARENA);
    for (uint64_t slack = 0; slack <= USUAL_SLACK; slack += CHUNK_ALIGNMENT) {
        uint64_t difference = found ^ (chunk_size_for(upper.block->size) + slack);
        bool is_lowest_byte_right = !(uint8_t)difference;
        if (difference && is_lowest_byte_right)
            return place + (uint64_t)__builtin_ctzll(difference) / 8;
    }
    return place;
}

/* For the damaged header between `lower` and the block at `address`. */
static bool blame_header_between(struct heap_exam *exam, struct located_block lower, uint64_t address)
{
    struct located_block upper = {address, ledger_find(exam->ledger, address)};
    return blame_header(exam, address - CHUNK_HEADER_SIZE, find_first_wrong_byte(exam, upper), lower, upper);
}

/* glibc gives the end of a heap back to the kernel before it corrects the top chunk's size. So while another
 * thread does that, the top chunk ends with a page that is no longer there. */
static bool may_be_top_during_trim(const struct heap_exam *exam, uint64_t address, uint64_t header)
{
    uint64_t end = address - CHUNK_TO_BLOCK + chunk_size_in(header);
    return exam->space->has_had_threads && chunk_may_follow_live_block(header) && end % HW_PAGE == 0;
}

/* `next` is the block that follows `found`. */
static bool is_next_header_damaged(const struct heap_exam *exam, struct located_block found, uint64_t next)
{
    uint64_t header;
    if (!target_read(exam->memory, next - CHUNK_HEADER_SIZE, &header, sizeof(header)))
        return false;
    if (may_be_top_during_trim(exam, next, header))
        return false;
    if (!is_possible_header(exam, next, header) || header & CHUNK_MMAPPED)
        return true;
    /* Once the free has begun, glibc itself may have cleared the flag. */
    if (found.block->is_freed)
        return header == 0;
    return !(header & CHUNK_PREVIOUS_IN_USE);
}

/* The nearest live block below `address`, if it is glibc's and surely live. */
static struct located_block find_live_block_below(const struct heap_exam *exam, uint64_t address)
{
    struct located_block live = ledger_find_before(exam->ledger, address, true);
    if (heap_exam_kind_of(exam, live.block) != &glibc_allocator || live.block->is_unsure)
        return (struct located_block){0};
    return live;
}

/* The block that follows one with a sound header, if the header between them is damaged. Otherwise 0. */
static uint64_t find_damaged_successor(const struct heap_exam *exam, struct located_block found)
{
    uint64_t header = read_block_header(exam->memory, found.address);
    if (!header || header & CHUNK_MMAPPED)
        return 0;
    uint64_t next = found.address + chunk_size_in(header);
    return is_next_header_damaged(exam, found, next) ? next : 0;
}

/* An overflow may run over several chunks. It began in the highest block whose own header is sound.
 *
 * The ledger does not have every chunk on the way: an aligned allocation leaves free ones on both sides of
 * its block, and a split leaves a remainder. The search goes on below those if the damage does. */
static bool blame_lowest_damaged_header(struct heap_exam *exam, uint64_t address)
{
    for (;;) {
        struct located_block lower = find_block_just_below(exam, address);
        if (lower.block && is_header_damaged(exam, lower)) {
            address = lower.address;
            continue;
        }
        struct located_block live = {0};
        if (!lower.block)
            live = find_live_block_below(exam, address);
        if (live.block && is_header_damaged(exam, live)) {
            address = live.address;
            continue;
        }
        uint64_t successor = live.block ? find_damaged_successor(exam, live) : 0;
        if (successor)
            return blame_header_between(exam, live, successor);
        return blame_header_between(exam, lower, address);
    }
}

static bool has_possible_header(const struct heap_exam *exam, uint64_t address)
{
    return is_possible_header(exam, address, read_block_header(exam->memory, address));
}

/* The bytes that BPF copied at a fault may have a block's end but not its header. The next header is then in
 * one of two places, and if neither has one the block has overflowed. */
static bool check_end_without_header(struct heap_exam *exam, struct located_block found)
{
    uint64_t next = found.address + chunk_size_for(found.block->size);
    if (found.block->is_freed || has_possible_header(exam, next) ||
        has_possible_header(exam, next + USUAL_SLACK))
        return false;
    exam->damage =
        (struct damage){.address = next - CHUNK_HEADER_SIZE, .block = found.address, .cause = CAUSE_OVERFLOW};
    return true;
}

bool glibc_check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    struct located_block found = {address, block};
    uint64_t header = read_block_header(exam->memory, address);
    if (!header && !exam->memory->is_whole)
        return check_end_without_header(exam, found);
    if (is_header_damaged(exam, found))
        return blame_lowest_damaged_header(exam, address);
    uint64_t successor = find_damaged_successor(exam, found);
    return successor && blame_header_between(exam, found, successor);
}

bool glibc_check_before_free(struct heap_exam *exam, const struct block *block)
{
    /* Versions and settings size mapped chunks differently, so one that is about right is left to glibc. */
    uint64_t header = read_block_header(exam->memory, exam->focus);
    uint64_t excess = chunk_size_in(header) - block->size;
    if (header & CHUNK_MMAPPED && excess < 2 * page_size())
        return false;
    return glibc_check_block(exam, exam->focus, block);
}

/* Follows the sizes from chunk to chunk, up to the top chunk or a fencepost. */
static bool check_headers_of_heap(struct heap_exam *exam, const struct glibc_heap *heap)
{
    uint64_t top = arena_read_top(exam->memory, heap->bins);
    uint64_t chunk = heap->first_chunk;
    while (chunk + CHUNK_MIN_SIZE <= heap->end && heap_exam_has_time(exam)) {
        uint64_t header = read_chunk_header(exam->memory, chunk);
        uint64_t size = chunk_size_in(header);
        if (!chunk_is_arena_header(header) || size > heap->end - chunk) {
            /* A bad first chunk only means that we have mistaken where the heap starts. */
            if (chunk == heap->first_chunk || size == FENCEPOST_SIZE)
                return false;
            return blame_lowest_damaged_header(exam, chunk + CHUNK_TO_BLOCK);
        }
        if (chunk == top)
            return false;
        chunk += size;
    }
    return false;
}

bool glibc_check_all_headers(struct heap_exam *exam)
{
    struct arenas arenas = glibc_find_arenas(exam->image, exam->memory);
    struct area_list areas = target_areas(exam->memory);
    glibc_heap_vec heaps = glibc_list_heaps(exam->memory, &arenas, &areas);
    bool is_found = false;
    for (size_t i = 0; i < heaps.count && !is_found; i++)
        is_found = check_headers_of_heap(exam, &heaps.items[i]);
    vec_free(&heaps);
    area_list_free(&areas);
    vec_free(&arenas.bins);
    return is_found;
}
