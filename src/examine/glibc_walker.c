/* The headers of glibc's chunks. */
#include "examine/blame.h"
#include "examine/glibc_arenas.h"
#include "examine/glibc_chunks.h"
#include "examine/glibc_lists.h"

/* A remainder too small to be a chunk stays with the block, as does an aligned block's. */
#define MAX_SLACK 48

static bool is_possible(const struct heap_exam *exam, uint64_t address, uint64_t header)
{
    uint64_t size = header & ~CHUNK_FLAGS;
    bool ends_in_memory =
        !exam->memory->is_whole || !size || heap_exam_can_read(exam, address - 2 * CHUNK_HEADER + size - 1);
    return size % 16 == 0 && size < MAX_CHUNK && ends_in_memory;
}

/* A block that was freed, or is being freed by a thread that still runs, may have merged with the next. */
static bool is_header_damaged(const struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint64_t header, least = least_chunk(block->size);
    if (!target_read(exam->memory, address - CHUNK_HEADER, &header, sizeof(header)))
        return false;
    uint64_t size = header & ~CHUNK_FLAGS;
    if (header & CHUNK_MMAPPED)
        return size < block->size || size - block->size > block->size + (4 << 20) ||
               (address + size) % HW_PAGE > 2 * CHUNK_HEADER;
    if (!is_possible(exam, address, header))
        return true;
    /* Arenas other than the main one lie at multiples of their largest size. */
    if (header & 4 && exam->memory->is_whole && !heap_exam_can_read(exam, address & ~((64ULL << 20) - 1)))
        return true;
    if (block->is_freed)
        return size < (address == exam->focus ? least : MIN_CHUNK);
    return size < least || (size > least + MAX_SLACK && (address == exam->focus || !block->is_unsure));
}

static bool ends_at(const struct heap_exam *exam, struct located_block found, uint64_t address)
{
    if (!heap_exam_is_from(exam, found.block, "glibc"))
        return false;
    if (address - found.address - least_chunk(found.block->size) <= 16)
        return true;
    uint64_t header = target_word(exam->memory, found.address - CHUNK_HEADER);
    return !is_header_damaged(exam, found.address, found.block) &&
           found.address + (header & ~CHUNK_FLAGS) == address;
}

/* The ledger also has the blocks that used to lie here, so a live one goes first. */
static struct located_block find_neighbour(const struct heap_exam *exam, uint64_t address)
{
    struct located_block found = ledger_find_before(exam->ledger, address, true);
    if (!found.block)
        found = ledger_find_container(exam->ledger, address - MAX_SLACK - MIN_CHUNK);
    if (ends_at(exam, found, address))
        return found;
    uint64_t floor = found.address;
    for (found.address = address;
         (found = ledger_find_before(exam->ledger, found.address, false)).block && found.address > floor;)
        if (ends_at(exam, found, address))
            return found;
    return (struct located_block){0};
}

static uint64_t first_wrong_byte(const struct heap_exam *exam, struct located_block upper)
{
    uint64_t at = upper.address - CHUNK_HEADER, header = target_word(exam->memory, at);
    for (uint64_t slack = 0; upper.block && !upper.block->is_freed && slack <= 16; slack += 16) {
        uint64_t difference = (header ^ (least_chunk(upper.block->size) + slack)) & ~5ULL;
        if (difference && !(difference & 0xff))
            return at + (uint64_t)__builtin_ctzll(difference) / 8;
    }
    return at;
}

/* An overflow may run over several blocks. It began in the last one whose own header is whole. */
static bool blame_header_of(struct heap_exam *exam, uint64_t address)
{
    struct located_block lower;
    while ((lower = find_neighbour(exam, address)).block &&
           is_header_damaged(exam, lower.address, lower.block))
        address = lower.address;
    struct located_block upper = {address, ledger_find(exam->ledger, address)};
    return blame_header(exam, address - CHUNK_HEADER, first_wrong_byte(exam, upper), lower, upper);
}

/* After a fault there may be only copies, which have a block's end and not its header. It has one of two
 * sizes. */
static bool check_end_alone(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint64_t next = address + least_chunk(block->size);
    if (block->is_freed || is_possible(exam, next, target_word(exam->memory, next - CHUNK_HEADER)) ||
        is_possible(exam, next + 16, target_word(exam->memory, next + 16 - CHUNK_HEADER)))
        return false;
    exam->damage = (struct damage){.address = next - CHUNK_HEADER, .block = address};
    return true;
}

static bool check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint64_t header = target_word(exam->memory, address - CHUNK_HEADER),
             next = address + (header & ~CHUNK_FLAGS), next_header;
    if (!exam->memory->is_whole && !header)
        return check_end_alone(exam, address, block);
    if (is_header_damaged(exam, address, block))
        return blame_header_of(exam, address);
    if (!header || header & CHUNK_MMAPPED ||
        !target_read(exam->memory, next - CHUNK_HEADER, &next_header, sizeof(next_header)))
        return false;
    /* Once the free has begun, glibc itself may have marked the block as unused. */
    if (is_possible(exam, next, next_header) && !(next_header & CHUNK_MMAPPED) &&
        (next_header & CHUNK_PREVIOUS_IN_USE || (block->is_freed && next_header)))
        return false;
    struct located_block upper = {next, ledger_find(exam->ledger, next)};
    return blame_header(exam, next - CHUNK_HEADER, first_wrong_byte(exam, upper),
                        (struct located_block){address, block}, upper);
}

/* A heap ends with its top chunk, or with two chunks that are too small to be real. */
static bool walk_heap(struct heap_exam *exam, uint64_t first, uint64_t top, uint64_t end)
{
    for (uint64_t chunk = first, size; chunk + MIN_CHUNK <= end && clock_now() < exam->deadline;
         chunk += size) {
        uint64_t header = target_word(exam->memory, chunk + CHUNK_HEADER);
        size = header & ~CHUNK_FLAGS;
        if (is_chunk_header(header) && size <= end - chunk) {
            if (chunk == top)
                return false;
            continue;
        }
        return chunk != first && size != 16 && blame_header_of(exam, chunk + 2 * CHUNK_HEADER);
    }
    return false;
}

static bool walk_blocks(struct heap_exam *exam)
{
    struct arenas arenas = glibc_find_arenas(exam->image, exam->memory);
    struct area_list list = target_areas(exam->memory);
    glibc_heap_vec heaps = glibc_list_heaps(exam->memory, &arenas, &list);
    bool is_found = false;
    vec_each(heap, &heaps)
        is_found = is_found || walk_heap(exam, heap->first_chunk,
                                         target_word(exam->memory, heap->bins + ARENA_TOP), heap->end);
    vec_free(&heaps);
    area_list_free(&list);
    vec_free(&arenas.bins);
    return is_found;
}

const struct heap_walker glibc_walker = {"glibc",     16,          CHUNK_HEADER,
                                         check_block, walk_blocks, glibc_check_free_lists};
