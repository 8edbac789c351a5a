#include "examine/blame.h"

#include "examine/byte_runs.h"

#define RUN_REACH (1 << 20)
/* An index that is a little too large lands this far from the end. */
#define SKIP_REACH 96
#define LINKS_SIZE 32

static uint64_t end_of(struct located_block found)
{
    return found.address + found.block->size;
}

static bool blame(struct heap_exam *exam, enum damage_cause cause, struct located_block culprit,
                  struct located_block other)
{
    exam->damage.cause = cause;
    exam->damage.block = culprit.block ? culprit.address : 0;
    exam->damage.other_block = other.block ? other.address : 0;
    exam->damage.freed_size = culprit.block ? culprit.block->size : 0;
    return true;
}

struct freed_search {
    uint64_t address;
    uint32_t newest;
    struct located_block found;
};

static void consider(struct freed_search *search, uint64_t address, const struct block *block)
{
    if (block && block->is_freed && search->address - address < block->size &&
        (!search->found.block ||
         search->newest - block->lifetime < search->newest - search->found.block->lifetime))
        search->found = (struct located_block){address, block};
}

static bool consider_next(void *search, uint64_t address, const struct block *block)
{
    consider(search, address, block);
    return true;
}

struct located_block find_freed_block(const struct heap_exam *exam, uint64_t address)
{
    struct freed_search search = {.address = address, .newest = exam->history->last_lifetime};
    const struct block *exact = ledger_find(exam->ledger, address);
    if ((exact && !exact->is_freed) || ledger_find_container(exam->ledger, address).block)
        return search.found;
    ledger_visit_in_order(exam->ledger, consider_next, &search);
    const struct block *block = search.found.block;
    return block && !block->is_unsure && !heap_may_have_reused(&exam->space->heap, block)
               ? search.found
               : (struct located_block){0};
}

struct located_block find_lower_neighbour(const struct heap_exam *exam, uint64_t address)
{
    struct located_block lower = ledger_find_before(exam->ledger, address, true);
    if (!lower.block)
        lower = ledger_find_container(exam->ledger, address - SKIP_REACH);
    /* A size class may be a quarter larger than the block. */
    return lower.block && address - end_of(lower) <= SKIP_REACH + lower.block->size / 4
               ? lower
               : (struct located_block){0};
}

/* A write to the whole of a freed block runs over all that has been carved out of it since. */
static bool blame_earlier_owner(struct heap_exam *exam, struct byte_run run, struct located_block lower)
{
    enum {
        LEAST_SIZE = 256
    };
    for (const struct lifetime *past = NULL;
         run.end - run.start >= LEAST_SIZE && (past = heap_older_lifetime(exam->history, past));) {
        uint64_t end = past->address + past->block.size;
        bool starts_alike = run.start - past->address + 8 <= LINKS_SIZE + 8;
        /* The allocator may have put a new header into the middle since. */
        if (starts_alike && run.end - end + 8 <= 16 && past->address < exam->damage.address &&
            exam->damage.address < end)
            return blame(exam, CAUSE_WRITE_AFTER_FREE, (struct located_block){past->address, &past->block},
                         lower);
    }
    return false;
}

/* Zeros, or the size that glibc leaves at the end of a free chunk. */
static bool look_untouched(struct heap_exam *exam, uint64_t start, uint64_t end)
{
    uint64_t last = target_word(exam->memory, end - 8), kept = MIN(end - start, 8);
    return !(last >> (64 - 8 * kept)) || (kept == 8 && last % 16 == 0 && last < RUN_REACH);
}

bool blame_header(struct heap_exam *exam, uint64_t header, uint64_t changed, struct located_block lower,
                  struct located_block upper)
{
    const struct located_block none = {0};
    struct byte_run run = byte_run_through(exam->memory, changed, RUN_REACH);
    exam->damage = (struct damage){.address = header, .evidence = EVIDENCE_HEADER};
    if (blame_earlier_owner(exam, run, lower))
        return true;
    if (!upper.block || upper.block->is_partial || (upper.block->is_freed && upper.address != exam->focus))
        return blame(exam, CAUSE_OVERFLOW, lower, none);
    if (!lower.block)
        return exam->space->heap.is_complete || run.start >= header
                   ? blame(exam, CAUSE_UNDERFLOW, upper, none)
                   : blame(exam, CAUSE_OVERFLOW, none, upper);

    uint64_t end = MIN(end_of(lower), header);
    bool fills_lower = run.start <= lower.address, fills_upper = run.end >= end_of(upper);
    bool is_zero = !target_word(exam->memory, changed & ~7ULL);
    bool has_spare = end<header, skips_spare = run.start> end &&
                     (changed > header || run.end > upper.address || look_untouched(exam, end, header));
    if (fills_lower && !(is_zero && lower.block->is_freed))
        return blame(exam, CAUSE_OVERFLOW, lower, is_zero ? upper : none);
    if (skips_spare)
        return blame(exam, CAUSE_UNDERFLOW, upper,
                     changed > header || run.end > upper.address ? none : lower);
    /* A block that was freed had a sound end until then. */
    if (lower.block->is_freed && lower.address != exam->focus)
        return blame(exam, CAUSE_UNDERFLOW, upper, lower);
    if ((fills_upper && !is_zero && run.end - end_of(upper) < 8) ||
        (is_zero && has_spare && run.start >= end && run.end <= upper.address))
        return blame(exam, CAUSE_UNDERFLOW, upper, lower);
    return blame(exam, CAUSE_OVERFLOW, lower,
                 has_spare && !is_zero && run.start <= end && run.end != upper.address ? none : upper);
}

bool blame_free_memory(struct heap_exam *exam, uint64_t changed, struct located_block freed,
                       enum evidence evidence)
{
    const struct located_block none = {0};
    struct located_block lower = find_lower_neighbour(
        exam, freed.block && changed - freed.address < SKIP_REACH ? freed.address : changed);
    struct byte_run run = byte_run_through(exam->memory, changed, RUN_REACH);
    exam->damage = (struct damage){.address = changed, .evidence = evidence};
    if (!freed.block && !lower.block) {
        exam->damage.cause = CAUSE_WRITE_AFTER_FREE;
        return true;
    }
    /* The neighbour may itself have been carved out of the freed block. */
    if (!freed.block || (lower.block && lower.address > freed.address))
        return blame_earlier_owner(exam, run, lower) || blame(exam, CAUSE_OVERFLOW, lower, freed);
    if (!lower.block)
        return blame(exam, CAUSE_WRITE_AFTER_FREE, freed, none);
    bool is_zero = !target_word(exam->memory, changed & ~7ULL);
    if (!is_zero && run.start < freed.address && run.start <= end_of(lower))
        return blame(exam, CAUSE_OVERFLOW, lower, end_of(lower) < freed.address ? none : freed);
    if (word_continues_series(exam->memory, changed, end_of(lower)))
        return blame(exam, CAUSE_OVERFLOW, lower, freed);
    return blame(exam, CAUSE_WRITE_AFTER_FREE, freed, changed - end_of(lower) < SKIP_REACH ? lower : none);
}
