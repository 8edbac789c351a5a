#include "examine/blame.h"

#include "examine/byte_runs.h"
#include "examine/glibc_chunks.h"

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
    exam->damage.lifetime = culprit.block ? culprit.block->lifetime : 0;
    return true;
}

bool blame_first_holder(struct heap_exam *exam, uint64_t link)
{
    const struct odd_links *odd = exam->odd_links;
    for (size_t i = odd ? odd->count - MIN(odd->count, ODD_LINKS_KEPT) : 0; odd && link && i < odd->count;
         i++) {
        const struct odd_link *holder = &odd->latest[i % ODD_LINKS_KEPT];

        if (holder->stored != link && mangled_link(holder->stored, holder->block) != link)
            continue;
        exam->damage = (struct damage){holder->block, holder->block, .lifetime = holder->lifetime,
                                       .cause = CAUSE_WRITE_AFTER_FREE, .evidence = EVIDENCE_FREE_LIST};
        if (holder->overflowed)
            exam->damage = (struct damage){holder->block, holder->overflowed, .evidence = EVIDENCE_FREE_LIST};
        return true;
    }
    return false;
}

struct freed_search {
    uint64_t address;
    uint32_t newest;
    struct located_block found;
};

static bool keep_latest_freed(void *context, uint64_t address, const struct block *block)
{
    struct freed_search *search = context;
    if (block->is_freed && search->address - address < block->size &&
        (!search->found.block ||
         search->newest - block->lifetime < search->newest - search->found.block->lifetime))
        search->found = (struct located_block){address, block};
    return true;
}

struct located_block find_freed_block(const struct heap_exam *exam, uint64_t address)
{
    struct freed_search search = {.address = address, .newest = exam->history->last_lifetime};
    if (ledger_is_live_at(exam->ledger, address))
        return search.found;
    ledger_visit_in_order(exam->ledger, keep_latest_freed, &search);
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
        LEAST_SIZE = 1024
    };
    for (const struct lifetime *past = NULL;
         run.end - run.start >= LEAST_SIZE &&
         (past = heap_older_lifetime(&exam->space->heap, exam->history, past));) {
        uint64_t end = past->address + past->block.size;
        bool starts_alike = run.start - past->address + 8 <= LINKS_SIZE + 8;

        if (starts_alike && run.end - end + 8 <= 16 && past->address < exam->damage.address &&
            exam->damage.address < end) {
            blame(exam, CAUSE_WRITE_AFTER_FREE, (struct located_block){past->address, &past->block}, lower);
            exam->damage.lifetime = past->number;
            return true;
        }
    }
    return false;
}

/* Zeros, or the size that glibc leaves at the end of a free chunk. */
static bool look_untouched(struct heap_exam *exam, uint64_t start, uint64_t end)
{
    uint64_t last = target_word(exam->memory, end - 8), kept = MIN(end - start, 8);
    return !kept || !(last >> (64 - 8 * kept)) || (kept == 8 && last % 16 == 0 && last < RUN_REACH);
}

enum spare_state {
    SPARE_UNKNOWN,
    SPARE_AS_AT_FIRST,
    SPARE_CHANGED,
};

static enum spare_state check_spare(const struct heap_exam *exam, struct located_block lower, uint64_t spare)
{
    uint64_t key = hw_block_key(exam->memory->pid, lower.address),
             note = exam->copies ? exam->copies->notes[hw_note_index(key)] : 0;
    if (!spare || (note & HW_NOTE_TAG) != hw_note_tag(key) || !(note & HW_NOTE_HAS_SPARE) ||
        (lower.block->is_freed && lower.address != exam->focus))
        return SPARE_UNKNOWN;
    return (note >> HW_NOTE_SPARE_SHIFT ^ target_u32(exam->memory, end_of(lower))) & 0xff ? SPARE_CHANGED
                                                                                          : SPARE_AS_AT_FIRST;
}

/* An overflow stops anywhere, but a write before a block stops right at its start. */
static bool ends_at_upper(struct heap_exam *exam, struct byte_run run, struct located_block upper)
{
    struct byte_run contents =
        byte_run_through(exam->memory, upper.address, MIN(upper.block->size, RUN_REACH));
    bool has_changed_to_end = target_word(exam->memory, upper.address - 8) >> 56;
    return run.end == upper.address ||
           (has_changed_to_end && contents.start == upper.address && contents.end > upper.address + 1);
}

/* No field starts in the middle of a word, so a pattern that stops there has been written over from that
 * point on. */
static bool has_torn_end(struct heap_exam *exam, struct located_block lower, struct byte_run damage)
{
    uint64_t end = end_of(lower);
    struct byte_run contents = byte_run_through(exam->memory, end - MIN(lower.block->size, 12), 64);
    return lower.block->size >= 16 && contents.start + 16 <= contents.end && contents.end < end &&
           contents.end % 4 && contents.end + 8 >= end && damage.start >= contents.end;
}

/* Whether the header between two blocks was hit from above. `is_sure` says whether the other way can be ruled
 * out. */
static bool is_underflow(struct heap_exam *exam, uint64_t header, uint64_t changed, struct byte_run run,
                         struct located_block lower, struct located_block upper, bool *is_sure)
{
    /* An overflow goes through the spare bytes between the lower block's end and the header. */
    uint64_t end = MIN(end_of(lower), header), spare = header - end;
    enum spare_state state = check_spare(exam, lower, spare);
    bool is_zero = !target_word(exam->memory, changed & ~7ULL), reaches_lower = run.start <= end;
    bool comes_from_lower = run.start == end || run.start + 8 < end;
    bool fills_upper = is_zero ? run.end >= end_of(upper) : run.end - end_of(upper) < 8;
    *is_sure = false;
    if (run.start <= lower.address) {
        *is_sure = !is_zero && !fills_upper;
        return false;
    }
    if (fills_upper && (is_zero ? run.start != end : run.start + 16 >= upper.address))
        return true;
    bool starts_blank = spare >= 2 && !(target_u32(exam->memory, end) & (spare < 4 ? 0xffff : ~0U));
    bool skips_spare =
        state == SPARE_UNKNOWN
            ? !reaches_lower &&
                  (is_zero || starts_blank || look_untouched(exam, end, header) || run.end > upper.address)
            : state == SPARE_AS_AT_FIRST && !(reaches_lower && (is_zero || run.start + 8 < end));
    if (skips_spare || (changed > header && !reaches_lower && state != SPARE_CHANGED)) {
        *is_sure = skips_spare && !is_zero && (changed > header || starts_blank);
        return true;
    }
    /* A block that was freed had a sound end until then. */
    if ((lower.block->is_freed && lower.address != exam->focus) || has_torn_end(exam, lower, run))
        return true;
    if (spare && (is_zero ? state != SPARE_CHANGED : !comes_from_lower) && ends_at_upper(exam, run, upper))
        return true;
    *is_sure = spare && !is_zero && comes_from_lower && run.end != upper.address;
    return false;
}

bool blame_header(struct heap_exam *exam, uint64_t header, uint64_t changed, struct located_block lower,
                  struct located_block upper)
{
    const struct located_block none = {0};
    struct byte_run run = byte_run_through(exam->memory, changed, RUN_REACH);
    bool is_sure;
    exam->damage = (struct damage){.address = header, .evidence = EVIDENCE_HEADER};
    if (blame_earlier_owner(exam, run, lower))
        return true;
    if (!upper.block || upper.block->is_partial || (upper.block->is_freed && upper.address != exam->focus))
        return blame(exam, CAUSE_OVERFLOW, lower, none);
    if (!lower.block)
        return exam->space->heap.is_complete || run.start >= header
                   ? blame(exam, CAUSE_UNDERFLOW, upper, none)
                   : blame(exam, CAUSE_OVERFLOW, none, upper);
    if (is_underflow(exam, header, changed, run, lower, upper, &is_sure))
        return blame(exam, CAUSE_UNDERFLOW, upper, is_sure ? none : lower);
    return blame(exam, CAUSE_OVERFLOW, lower, is_sure ? none : upper);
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
