/* glibc's chunks. */
#include "examine/heap_walker.h"

/* glibc puts a size word with three flags before each block. */
#define HEADER 8
#define PREVIOUS_IN_USE 1
#define MMAPPED 2
#define MIN_CHUNK 32
#define MAX_CHUNK (1ULL << 44)
/* A remainder too small to be a chunk stays with the block, as does an aligned block's. */
#define MAX_SLACK 48

static uint64_t least_chunk(const struct block *block)
{
    return MAX((block->size + HEADER + 15ULL) & ~15ULL, MIN_CHUNK);
}

static bool is_possible(const struct heap_exam *exam, uint64_t address, uint64_t header)
{
    uint64_t size = header & ~7ULL;
    uint8_t last;
    bool ends_in_memory = !exam->memory->is_whole || !size ||
                          target_read(exam->memory, address - 2 * HEADER + size - 1, &last, 1);
    return size % 16 == 0 && size < MAX_CHUNK && ends_in_memory;
}

/* A block that was freed, or is being freed by a thread that still runs, may have merged with the next. */
static bool is_header_damaged(const struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint64_t header;
    if (!target_read(exam->memory, address - HEADER, &header, sizeof(header)))
        return false;
    uint64_t size = header & ~7ULL;
    if (header & MMAPPED)
        return size < block->size || size >= MAX_CHUNK || (address + size) % HW_PAGE > 2 * HEADER;
    if (!is_possible(exam, address, header))
        return true;
    if (address == exam->focus)
        return size < least_chunk(block) || (size > least_chunk(block) + MAX_SLACK && !block->is_freed);
    return size < (block->is_freed ? MIN_CHUNK : least_chunk(block));
}

static bool ends_at(const struct heap_exam *exam, struct located_block found, uint64_t address)
{
    if (!heap_exam_is_from(exam, found.block, "glibc"))
        return false;
    if (is_header_damaged(exam, found.address, found.block))
        return address - found.address - least_chunk(found.block) <= 16;
    uint64_t header = target_word(exam->memory, found.address - HEADER);
    return found.address + (header ? header & ~7ULL : least_chunk(found.block)) == address;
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

/* An overflow may run over several blocks. It began in the last one whose own header is whole. */
static void blame_before(struct heap_exam *exam, uint64_t address)
{
    struct located_block before;
    while ((before = find_neighbour(exam, address)).block &&
           is_header_damaged(exam, before.address, before.block))
        address = before.address;
    exam->damaged = address - HEADER;
    exam->culprit = before.address;
}

/* After a fault there are only copies, which may have a block's end and not its header. It has one of two
 * sizes. */
static bool examine_end_alone(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint64_t next = address + least_chunk(block);
    if (block->is_freed || is_possible(exam, next, target_word(exam->memory, next - HEADER)) ||
        is_possible(exam, next + 16, target_word(exam->memory, next + 16 - HEADER)))
        return false;
    exam->damaged = next - HEADER;
    exam->culprit = address;
    return true;
}

static bool check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    if (!exam->memory->is_whole && !target_word(exam->memory, address - HEADER))
        return examine_end_alone(exam, address, block);
    if (is_header_damaged(exam, address, block)) {
        blame_before(exam, address);
        return true;
    }
    uint64_t header = target_word(exam->memory, address - HEADER), next = address + (header & ~7ULL),
             next_header;
    if (!header || header & MMAPPED ||
        !target_read(exam->memory, next - HEADER, &next_header, sizeof(next_header)))
        return false;
    /* Once the free has begun, glibc itself may have marked the block as unused. */
    if (!is_possible(exam, next, next_header) || next_header & MMAPPED ||
        (!(next_header & PREVIOUS_IN_USE) && (!block->is_freed || !next_header))) {
        exam->damaged = next - HEADER;
        exam->culprit = address;
    }
    return exam->damaged;
}

const struct heap_walker glibc_walker = {"glibc", check_block};
