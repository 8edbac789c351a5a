#include "examine/surroundings.h"

#include "examine/glibc_chunks.h"

#define NEIGHBOURS_TRIED 16
#define SEARCHED_AT_FIRST (1 << 24)
#define SEARCHED_FOR_EACH_FREE 32
/* Where a page of one size class may have served another, anything nearby may have written to the block. */
#define PAGE_OF_A_CLASS (64 << 10)

static bool has_been_live_since(const struct block *live, const struct lifetime *freed)
{
    return (int32_t)(live->tick - freed->free_tick) < 0;
}

bool surroundings_have_been_in_use(const struct heap_exam *exam, const struct freed_change *change,
                                   uint64_t start)
{
    const struct lifetime *freed = heap_find_lifetime(exam->history, change->block->lifetime);
    struct located_block near = {change->address, NULL};
    for (int i = 0;
         i < NEIGHBOURS_TRIED && (near = ledger_find_before(exam->ledger, near.address, true)).block &&
         near.address + near.block->size > start;
         i++)
        if (near.block->allocator == change->block->allocator && !near.block->is_unsure &&
            has_been_live_since(near.block, freed))
            return true;
    return false;
}

static void note_later_block(struct surroundings *around, uint64_t address, uint64_t size)
{
    size = around->is_glibc ? least_chunk(size) - CHUNK_HEADER : size;
    around->is_touched |= address < around->end && address + MAX(size, 1) > around->start;
}

static bool find_witness(const struct heap_exam *exam, const struct freed_change *change,
                         const struct lifetime *lifetime)
{
    uint64_t page = change->address / HW_PAGE * HW_PAGE;
    for (struct located_block near = {page + HW_PAGE, NULL};
         (near = ledger_find_before(exam->ledger, near.address, true)).block && near.address >= page;)
        if (near.block->allocator == change->block->allocator && has_been_live_since(near.block, lifetime))
            return true;
    return false;
}

struct surroundings surroundings_survey(const struct heap_exam *exam, const struct freed_change *change,
                                        const struct lifetime *lifetime, uint64_t *searched)
{
    uint64_t size = change->block->size;
    struct surroundings around = {.is_glibc = is_of_glibc(change),
                                  .start = change->address - change->walker->header_size,
                                  .end = change->address + (is_of_glibc(change) ? least_chunk(size) : size)};
    around.end = MIN(around.end, change->address + change->size + 2 * MIN_CHUNK);
    around.has_witness = is_of_glibc(change) || find_witness(exam, change, lifetime);
    struct located_block near = {around.end, NULL};
    for (int i = 0; i < NEIGHBOURS_TRIED && !around.is_touched &&
                    (near = ledger_find_before(exam->ledger, near.address, false)).block;
         i++)
        if (!near.block->is_freed || (int32_t)(near.block->lifetime - lifetime->number) > 0)
            note_later_block(&around, near.address, near.block->size);
    if (!around.is_touched && ledger_find_container(exam->ledger, change->address).block)
        return (struct surroundings){.is_touched = true};
    if (!around.is_touched && (near = ledger_find_before(exam->ledger, around.end, true)).block)
        note_later_block(&around, near.address, near.block->size);
    if (!around.has_witness) {
        around.start -= PAGE_OF_A_CLASS;
        around.end += PAGE_OF_A_CLASS;
    }
    around.is_touched |=
        *searched > SEARCHED_AT_FIRST + SEARCHED_FOR_EACH_FREE * exam->history->allocation_count;
    for (const struct lifetime *later = NULL;
         !around.is_touched &&
         (later = heap_older_lifetime(&exam->space->heap, exam->history, later)) != lifetime;
         ++*searched) {
        if (!later)
            return (struct surroundings){.is_touched = true};

        bool is_same_class =
            !around.has_witness && later->block.size == size &&
            (later->address >= change->address + size || later->address + size <= change->address);
        if (!is_same_class)
            note_later_block(&around, later->address, later->block.size);
    }
    return around;
}

/* If the new chunk that a realloc takes lies just behind the old one, glibc joins them and frees the excess.
 * So a block that has grown in place may have reached as far as both sizes together. */
static bool has_reached(const struct heap_exam *exam, uint64_t address, const struct block *block,
                        const struct lifetime *freed)
{
    const struct lifetime *before = heap_find_lifetime(exam->history, block->lifetime);
    return before && (int32_t)(before->number - freed->number) > 0 && before->free_stack == block->stack &&
           before->block.size < block->size &&
           freed->address - address < least_chunk(before->block.size) + least_chunk(block->size) + MIN_CHUNK;
}

bool surroundings_have_grown_into(const struct heap_exam *exam, const struct lifetime *freed)
{
    for (const struct lifetime *later = NULL;
         (later = heap_older_lifetime(&exam->space->heap, exam->history, later)) && later != freed;) {
        const struct block *latest = ledger_find(exam->ledger, later->address);
        if (has_reached(exam, later->address, &later->block, freed) ||
            (latest && !latest->is_freed && has_reached(exam, later->address, latest, freed)))
            return true;
    }
    return false;
}
