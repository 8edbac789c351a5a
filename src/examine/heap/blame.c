#include "examine/heap/blame.h"

#include <assert.h>

#include "examine/heap/byte_runs.h"

/* How far a run of bytes is followed each way. */
#define RUN_REACH (1 << 20)
/* An index that is a little too large skips up to so many bytes behind the end of its block. */
#define SKIP_REACH 96
/* Blocks that end within so many bytes of the damage are weighed against each other. overflow_start.c follows
 * a write further back. */
#define PASSAGE_REACH 64
/* A write before a block's start seldom reaches further back. */
#define UNDERFLOW_REACH 16
/* An allocator's links may have overwritten so many bytes at the start of a freed block. */
#define LARGEST_LINKS 32
/* A shorter run may match the extent of an earlier block by chance. */
#define LEAST_WHOLE_BLOCK_RUN 1024
/* The footer of a free chunk is its size, which is a multiple of this. */
#define FOOTER_ALIGNMENT 16

static const struct located_block no_block = {0};

/* Whether the address lies from `below` bytes under the mark up to `above` bytes over it. */
static bool is_around(uint64_t address, uint64_t mark, uint64_t below, uint64_t above)
{
    return address + below >= mark && address <= mark + above;
}

static bool is_in_zero_word(const struct heap_exam *exam, uint64_t address)
{
    return !target_word(exam->memory, address / HW_WORD * HW_WORD);
}

/* Whether the block's free is over, and not just the one that the examined thread is making. */
static bool was_freed_earlier(const struct heap_exam *exam, struct located_block found)
{
    return found.block->is_freed && found.address != exam->focus;
}

/* Completes the damage, whose address and evidence are set already. */
static bool blame(struct heap_exam *exam, enum damage_cause cause, struct located_block culprit,
                  struct located_block other)
{
    exam->damage.cause = cause;
    exam->damage.block = culprit.block ? culprit.address : 0;
    exam->damage.lifetime = culprit.block && culprit.block->is_freed ? culprit.block->lifetime : 0;
    exam->damage.other_block = other.block ? other.address : 0;
    return true;
}

struct freed_search {
    uint64_t address;
    uint32_t last_lifetime;
    struct located_block found;
};

static uint32_t count_frees_since(const struct freed_search *search, const struct block *freed)
{
    return search->last_lifetime - freed->lifetime;
}

/* Freed blocks in the ledger may overlap, so all of them are visited. */
static bool keep_latest_freed(void *context, uint64_t address, const struct block *block)
{
    struct freed_search *search = context;
    bool has_address = search->address - address < block->size;
    if (!block->is_freed || !has_address)
        return true;
    if (!search->found.block ||
        count_frees_since(search, block) < count_frees_since(search, search->found.block))
        search->found = (struct located_block){address, block};
    return true;
}

struct located_block find_freed_block(const struct heap_exam *exam, uint64_t address)
{
    if (ledger_is_live_at(exam->ledger, address))
        return no_block;
    struct freed_search search = {.address = address, .last_lifetime = exam->history->last_lifetime};
    ledger_visit_in_order(exam->ledger, keep_latest_freed, &search);
    const struct block *block = search.found.block;
    if (!block || block->is_unsure || heap_may_have_reused(&exam->space->heap, block))
        return no_block;
    return search.found;
}

bool lies_shortly_before(struct located_block lower, uint64_t address)
{
    /* A size class may be a quarter larger than the block. */
    uint64_t largest_gap = SKIP_REACH + lower.block->size / 4;
    return address - end_of(lower) <= largest_gap;
}

struct located_block find_lower_neighbour(const struct heap_exam *exam, uint64_t address)
{
    struct located_block lower = ledger_find_before(exam->ledger, address, /*only_live=*/true);
    /* A very large block starts too far back for that search. */
    if (!lower.block)
        lower = ledger_find_container(exam->ledger, address - SKIP_REACH);
    return lower.block && lies_shortly_before(lower, address) ? lower : no_block;
}

/* Whether the run has the extent of a past block, give or take its links and a word. */
static bool covers_exactly(struct byte_run run, const struct lifetime *past)
{
    return is_around(run.start, past->address, HW_WORD, LARGEST_LINKS) &&
           is_around(run.end, past->address + past->block.size, HW_WORD, HW_WORD);
}

/* A write to the whole of a large freed block runs over all that has been carved out of it since. This blames
 * such a block, and returns whether there is one. */
static bool blame_earlier_owner(struct heap_exam *exam, struct byte_run run, struct located_block lower)
{
    if (run.end - run.start < LEAST_WHOLE_BLOCK_RUN)
        return false;
    uint64_t damaged = exam->damage.address;
    for (const struct lifetime *past = heap_exam_older_lifetime(exam, NULL); past;
         past = heap_exam_older_lifetime(exam, past)) {
        struct located_block owner = {past->address, &past->block};
        bool has_damage_inside = owner.address < damaged && damaged < end_of(owner);
        if (has_damage_inside && covers_exactly(run, past)) {
            blame(exam, CAUSE_WRITE_AFTER_FREE, owner, lower);
            exam->damage.lifetime = past->number;
            return true;
        }
    }
    return false;
}

/* A damaged header between two known blocks, and the write that has damaged it. */
struct header_write {
    const struct heap_exam *exam;
    struct located_block lower, upper;
    uint64_t header;
    uint64_t changed;     /* the header's first wrong byte */
    struct byte_run run;  /* how far the write seems to reach */
    bool is_zeros;        /* then the run says little, since untouched memory is zero too */
    uint64_t spare_start; /* the spare bytes go from here to the header */
    uint64_t spare_size;
    enum spare_state spare_state;
};

enum spare_state compare_spare_byte(const struct heap_exam *exam, struct located_block lower)
{
    if (!exam->copies || was_freed_earlier(exam, lower))
        return SPARE_UNKNOWN;
    uint64_t key = hw_block_key(exam->memory->pid, lower.address);
    uint64_t note = exam->copies->notes[hw_note_index(key)];
    if (!hw_note_belongs_to(note, key) || !(note & HW_NOTE_HAS_SPARE))
        return SPARE_UNKNOWN;
    uint8_t at_allocation = (uint8_t)(note >> HW_NOTE_SPARE_SHIFT);
    uint8_t now = (uint8_t)target_u32(exam->memory, end_of(lower));
    return now == at_allocation ? SPARE_UNCHANGED : SPARE_CHANGED;
}

/* Whether the first two to four spare bytes are zeros. A single zero may be the end of a string. */
static bool spare_starts_with_zeros(const struct header_write *write)
{
    if (write->spare_size < sizeof(uint16_t))
        return false;
    uint32_t first_bytes = target_u32(write->exam->memory, write->spare_start);
    return write->spare_size < sizeof(uint32_t) ? !(uint16_t)first_bytes : !first_bytes;
}

/* Whether the spare bytes just before the header are zeros, or the footer that a free chunk has
 * left there. */
static bool spare_ends_untouched(const struct header_write *write)
{
    if (!write->spare_size)
        return true;
    uint64_t last_word = target_word(write->exam->memory, write->header - HW_WORD);
    if (write->spare_size < HW_WORD) {
        uint64_t bytes_of_block = HW_WORD - write->spare_size;
        return !(last_word >> (8 * bytes_of_block));
    }
    return last_word % FOOTER_ALIGNMENT == 0 && last_word < RUN_REACH;
}

/* Whether the run goes back over all the spare bytes. */
static bool reaches_lower(const struct header_write *write)
{
    return write->run.start <= write->spare_start;
}

/* Whether it goes on for more than a word into the lower block. A shorter match may be chance. */
static bool starts_deep_in_lower(const struct header_write *write)
{
    return write->run.start + HW_WORD < write->spare_start;
}

/* Whether it starts as an overflow does: well inside the lower block, or exactly at its end. */
static bool starts_like_overflow(const struct header_write *write)
{
    return write->run.start == write->spare_start || starts_deep_in_lower(write);
}

/* Whether it ends where the upper block does. Zeros may merge with more zeros behind that. */
static bool fills_upper(const struct header_write *write)
{
    uint64_t end = end_of(write->upper);
    return write->is_zeros ? write->run.end >= end : is_around(write->run.end, end, 0, HW_WORD - 1);
}

/* Whether it looks like a fill of the upper block that began a little too early. */
static bool is_early_fill_of_upper(const struct header_write *write)
{
    if (!fills_upper(write))
        return false;
    /* Zeros that start right behind the lower block look like an overflow, unless they were there before. */
    if (write->is_zeros)
        return write->run.start != write->spare_start || write->spare_state == SPARE_UNCHANGED;
    return write->run.start + 2 * HW_WORD >= write->upper.address;
}

/* Whether the write has left the spare bytes alone, which an overflow would have had to cross. */
static bool skips_spare_bytes(const struct header_write *write)
{
    switch (write->spare_state) {
    case SPARE_CHANGED:
        return false;
    case SPARE_UNCHANGED:
        /* An overflow may have stored the very byte that was there. */
        return !reaches_lower(write) || (!write->is_zeros && !starts_deep_in_lower(write));
    case SPARE_UNKNOWN:
        break;
    }
    if (reaches_lower(write))
        return false;
    bool look_untouched = spare_starts_with_zeros(write) || spare_ends_untouched(write);
    bool enters_upper = write->run.end > write->upper.address;
    return write->is_zeros || look_untouched || enters_upper;
}

/* An overflow stops anywhere, but a write before a block stops right at its start. */
static bool stops_at_upper(const struct header_write *write)
{
    struct target *memory = write->exam->memory;
    struct located_block upper = write->upper;
    if (write->run.end == upper.address)
        return true;
    /* The top byte of a sound header is zero. If that is hit and the block's own pattern is whole, the write
     * has ended between the two. */
    bool has_hit_top_byte = target_word(memory, upper.address - HW_WORD) >> 56;
    struct byte_run contents = byte_run_through(memory, upper.address, MIN(upper.block->size, RUN_REACH));
    return has_hit_top_byte && contents.start == upper.address && contents.end > upper.address + 1;
}

/* Whether the lower block's own pattern breaks off within its last word, at an odd place. No field starts
 * there, so a write from above has begun at that byte. */
static bool cuts_into_lower(const struct header_write *write)
{
    enum {
        LEAST_PATTERN = 16,
        SAMPLED_BEFORE_END = 12,
        PATTERN_REACH = 64,
        FIELD_ALIGNMENT = 4,
    };
    if (write->lower.block->size < LEAST_PATTERN)
        return false;
    uint64_t end = end_of(write->lower);
    struct byte_run contents = byte_run_through(write->exam->memory, end - SAMPLED_BEFORE_END, PATTERN_REACH);
    bool is_pattern = contents.start + LEAST_PATTERN <= contents.end;
    bool stops_in_last_word = contents.end < end && contents.end + HW_WORD >= end;
    bool stops_inside_field = contents.end % FIELD_ALIGNMENT;
    return is_pattern && stops_in_last_word && stops_inside_field && write->run.start >= contents.end;
}

struct direction {
    bool is_underflow;
    bool is_sure; /* the other direction can be ruled out */
};

/* Tries the signs of each direction, the most telling first. */
static struct direction guess_direction(const struct header_write *write)
{
    const struct direction likely_underflow = {.is_underflow = true};
    bool covers_lower = write->run.start <= write->lower.address;
    /* What an earlier block has left in the spare bytes may join the contents of the two into one run. */
    bool is_run_telling = !write->is_zeros && write->spare_state != SPARE_UNCHANGED;
    if (covers_lower)
        return (struct direction){.is_sure = is_run_telling && !fills_upper(write)};
    if (is_early_fill_of_upper(write))
        return likely_underflow;

    /* An overflow hits the header's lowest byte first. */
    bool skips_lowest_byte = write->changed > write->header;
    if (skips_spare_bytes(write)) {
        bool is_gap_plain = skips_lowest_byte || spare_starts_with_zeros(write);
        return (struct direction){.is_underflow = true, .is_sure = is_gap_plain && !write->is_zeros};
    }
    bool may_have_crossed_spare =
        write->spare_state == SPARE_UNKNOWN ? reaches_lower(write) : write->spare_state == SPARE_CHANGED;
    if (skips_lowest_byte && !may_have_crossed_spare)
        return likely_underflow;
    /* This header was still sound when the lower block was freed, since each free checks it. */
    if (was_freed_earlier(write->exam, write->lower) || cuts_into_lower(write))
        return likely_underflow;

    if (!write->spare_size)
        return (struct direction){0};
    bool has_sign_of_overflow =
        write->is_zeros ? write->spare_state == SPARE_CHANGED : starts_like_overflow(write);
    if (!has_sign_of_overflow && stops_at_upper(write))
        return likely_underflow;
    bool is_sure = has_sign_of_overflow && is_run_telling && write->run.end != write->upper.address;
    return (struct direction){.is_sure = is_sure};
}

bool blame_header(struct heap_exam *exam, uint64_t header, uint64_t changed, struct located_block lower,
                  struct located_block upper)
{
    assert(changed - header < HW_WORD);
    struct byte_run run = byte_run_through(exam->memory, changed, RUN_REACH);
    exam->damage = (struct damage){.address = header, .evidence = EVIDENCE_HEADER};
    if (blame_earlier_owner(exam, run, lower))
        return true;
    bool is_upper_in_use = upper.block && !upper.block->is_partial && !was_freed_earlier(exam, upper);
    if (!is_upper_in_use)
        return blame(exam, CAUSE_OVERFLOW, lower, no_block);
    if (!lower.block) {
        /* A block that is older than the tracing may lie below. */
        bool may_come_from_below = !exam->space->heap.is_complete && run.start < header;
        if (may_come_from_below)
            return blame(exam, CAUSE_OVERFLOW, no_block, upper);
        return blame(exam, CAUSE_UNDERFLOW, upper, no_block);
    }

    struct header_write write = {
        .exam = exam,
        .lower = lower,
        .upper = upper,
        .header = header,
        .changed = changed,
        .run = run,
        .is_zeros = is_in_zero_word(exam, changed),
        .spare_start = MIN(end_of(lower), header),
    };
    write.spare_size = header - write.spare_start;
    write.spare_state = write.spare_size ? compare_spare_byte(exam, lower) : SPARE_UNKNOWN;
    struct direction direction = guess_direction(&write);
    if (direction.is_underflow)
        return blame(exam, CAUSE_UNDERFLOW, upper, direction.is_sure ? no_block : lower);
    return blame(exam, CAUSE_OVERFLOW, lower, direction.is_sure ? no_block : upper);
}

/* Whether the lower block ends in one repeated word, while the header behind it is sound. A loop that stores
 * every word would have destroyed that header, so the same value beyond it has come from another write. */
static bool fill_stops_at_header(const struct heap_exam *exam, struct located_block lower,
                                 struct located_block freed)
{
    const struct allocator_kind *kind = heap_exam_kind_of(exam, freed.block);
    if (!kind || !kind->traits.has_boundary_tags || lower.block->size < 2 * HW_WORD)
        return false;
    uint64_t end = end_of(lower) / HW_WORD * HW_WORD;
    uint64_t last_word = target_word(exam->memory, end - HW_WORD);
    bool ends_in_fill = last_word && last_word == target_word(exam->memory, end - 2 * HW_WORD);
    return ends_in_fill && allocator_accepts_header(kind, exam->memory, freed.address);
}

static bool lacks_headers(const struct heap_exam *exam, const struct block *block)
{
    const struct allocator_kind *kind = heap_exam_kind_of(exam, block);
    return kind && !kind->traits.header_size;
}

/* The block below this one, if it is near enough for its overflow to have passed through to the damage. */
static struct located_block find_next_lower(const struct heap_exam *exam, struct located_block found)
{
    if (!lacks_headers(exam, found.block))
        return no_block;
    struct located_block below = ledger_find_before(exam->ledger, found.address, /*only_live=*/false);
    if (!below.block || below.block->is_partial || end_of(below) > found.address)
        return no_block;
    return exam->damage.address - end_of(below) <= PASSAGE_REACH ? below : no_block;
}

/* Blames an overflow whose run has come through `lower`. With no headers to show it, that may have begun in a
 * block further down, and have covered all of the small ones between. */
static bool blame_overflow_with_run(struct heap_exam *exam, struct byte_run run, struct located_block lower,
                                    struct located_block other)
{
    struct located_block first = lower;
    while (run.start < first.address) {
        struct located_block below = find_next_lower(exam, first);
        if (!below.block || run.start > end_of(below))
            break;
        first = below;
    }
    exam->damage.has_trail = run.start <= first.address || run.start + HW_WORD < end_of(first);
    /* Neighbours may also just have the same contents. */
    if (first.address != lower.address)
        return blame(exam, CAUSE_OVERFLOW, first, lower);
    /* A write that covers all of the block may have begun at the end of the one below. */
    struct located_block below = run.start <= first.address ? find_next_lower(exam, first) : no_block;
    bool may_be_chance = run.is_text && other.block;
    return blame(exam, CAUSE_OVERFLOW, first, below.block && !may_be_chance ? below : other);
}

/* Whether the word at `address` is what a loop would store there that has filled the end of this block, with
 * one value or by a fixed step. The bytes between may have been overwritten since. */
static bool contents_lead_to(const struct heap_exam *exam, struct located_block found, uint64_t address)
{
    uint64_t words = found.block->size / HW_WORD;
    uint64_t word = target_word(exam->memory, address);
    if (!words || !word)
        return false;
    uint64_t last_place = found.address + HW_WORD * (words - 1);
    uint64_t last = target_word(exam->memory, last_place);
    uint64_t step = words > 1 ? last - target_word(exam->memory, last_place - HW_WORD) : 0;
    return word == last + step * ((address - last_place) / HW_WORD);
}

/* A block whose overflow has passed through `lower`, which has been filled anew since. A free block's first
 * word is a link, and may equal another by inheritance, so that must not be all that matches. */
static struct located_block find_distant_overflow(const struct heap_exam *exam, struct located_block lower)
{
    uint64_t damaged_word = exam->damage.address / HW_WORD * HW_WORD;
    for (struct located_block below = find_next_lower(exam, lower); below.block;
         below = find_next_lower(exam, below)) {
        bool has_only_link = below.block->is_freed && below.block->size < 2 * HW_WORD;
        if (!has_only_link && contents_lead_to(exam, below, damaged_word))
            return below;
    }
    return no_block;
}

/* Untouched memory is zero too, so such a run does not show how far a write has come. */
static bool is_all_zeros(const struct heap_exam *exam, uint64_t start, uint64_t last)
{
    for (uint64_t at = start; at <= last; at++) {
        uint8_t byte;
        if (target_read(exam->memory, at, &byte, sizeof(byte)) && byte)
            return false;
    }
    return true;
}

/* A live block that starts so soon behind the byte that a write before its start may have changed it. A
 * boundary tag would show such a write, and is checked first. */
static struct located_block find_close_upper_neighbour(const struct heap_exam *exam, uint64_t changed)
{
    for (uint64_t at = changed / HW_WORD * HW_WORD + HW_WORD; at <= changed + UNDERFLOW_REACH;
         at += HW_WORD) {
        const struct block *block = ledger_find(exam->ledger, at);
        const struct allocator_kind *kind = heap_exam_kind_of(exam, block);
        if (kind && !kind->traits.has_boundary_tags && !block->is_freed)
            return (struct located_block){at, block};
    }
    return no_block;
}

/* Whether a write seems to have come down from the upper block: it goes on into that, and has spared the
 * lowest byte of the word. */
static bool comes_from_upper(const struct heap_exam *exam, uint64_t changed, struct located_block upper)
{
    if (!upper.block || is_in_zero_word(exam, upper.address - HW_WORD))
        return false;
    struct byte_run run = byte_run_through(exam->memory, upper.address - 1, RUN_REACH);
    bool starts_in_word = run.start > changed && run.start < changed + HW_WORD;
    return starts_in_word && run.end >= upper.address && run.end - run.start > HW_WORD;
}

bool blame_free_memory_above(struct heap_exam *exam, struct located_block lower, uint64_t changed,
                             struct located_block freed, enum evidence evidence)
{
    exam->damage = (struct damage){.address = changed, .evidence = evidence};
    struct located_block upper = find_close_upper_neighbour(exam, changed);
    if (comes_from_upper(exam, changed, upper))
        return blame(exam, CAUSE_UNDERFLOW, upper, freed);
    if (!lower.block)
        return blame(exam, CAUSE_WRITE_AFTER_FREE, freed, freed.block ? upper : no_block);

    struct byte_run run = byte_run_through(exam->memory, changed, RUN_REACH);
    uint64_t start_of_free = freed.block ? freed.address : changed;
    bool comes_from_lower = run.start < start_of_free && run.start <= end_of(lower) &&
                            !is_in_zero_word(exam, changed) && !is_all_zeros(exam, run.start, changed);
    /* An earlier block may have left text in the spare bytes, which then joins two texts into one run. */
    if (comes_from_lower && run.is_text && compare_spare_byte(exam, lower) == SPARE_UNCHANGED)
        comes_from_lower = false;
    struct located_block distant = comes_from_lower ? no_block : find_distant_overflow(exam, lower);
    if (distant.block) {
        exam->damage.has_trail = true;
        return blame(exam, CAUSE_OVERFLOW, distant, freed.block ? freed : lower);
    }
    bool is_carved_from_freed = freed.block && lower.address > freed.address;
    if (!freed.block || is_carved_from_freed) {
        if (blame_earlier_owner(exam, run, lower))
            return true;
        if (comes_from_lower)
            return blame_overflow_with_run(exam, run, lower, freed);
        if (freed.block)
            return blame(exam, CAUSE_OVERFLOW, lower, freed);
        return blame(exam, CAUSE_OVERFLOW, lower, upper.block ? upper : find_next_lower(exam, lower));
    }
    if (comes_from_lower) {
        /* A write to the freed block cannot have filled a gap between the two, but an earlier block may have.
         */
        bool is_gap_old = run.is_text && compare_spare_byte(exam, lower) != SPARE_CHANGED;
        bool has_crossed_gap = end_of(lower) < freed.address && !is_gap_old;
        return blame_overflow_with_run(exam, run, lower, has_crossed_gap ? no_block : freed);
    }
    if (word_continues_series(exam->memory, changed, end_of(lower)) &&
        !fill_stops_at_header(exam, lower, freed))
        return blame(exam, CAUSE_OVERFLOW, lower, freed);
    /* Where blocks have headers, a write from below must have jumped over one. Without them, a run that ends
     * at the upper block looks like a write before its start. */
    bool is_upper_likelier = upper.block && (!lacks_headers(exam, upper.block) || run.end >= upper.address);
    bool may_be_bad_index = changed - end_of(lower) < SKIP_REACH && !is_upper_likelier;
    return blame(exam, CAUSE_WRITE_AFTER_FREE, freed, may_be_bad_index ? lower : upper);
}

/* An allocator with headers checks them at each free. Any other lets a block go that has overflowed, so the
 * block below counts as long as it has outlived the freed one. */
static struct located_block find_possible_overflower(const struct heap_exam *exam, uint64_t address,
                                                     struct located_block freed)
{
    struct located_block live = find_lower_neighbour(exam, address);
    struct located_block below = ledger_find_before(exam->ledger, address, /*only_live=*/false);
    if (!freed.block || !lacks_headers(exam, below.block) || !below.block->is_freed)
        return live;
    bool has_outlived = counter_is_after(below.block->lifetime, freed.block->lifetime);
    bool is_covered = live.block && end_of(live) > below.address;
    return has_outlived && !is_covered && lies_shortly_before(below, address) ? below : live;
}

bool blame_free_memory(struct heap_exam *exam, uint64_t changed, struct located_block freed,
                       enum evidence evidence)
{
    bool is_near_start = freed.block && changed - freed.address < SKIP_REACH;
    struct located_block lower =
        find_possible_overflower(exam, is_near_start ? freed.address : changed, freed);
    return blame_free_memory_above(exam, lower, changed, freed, evidence);
}

/* The size that the blamed block had at the time. */
static uint64_t size_of_blamed(const struct heap_exam *exam, const struct block *latest)
{
    const struct lifetime *past = heap_find_lifetime(exam->history, exam->damage.lifetime);
    return past ? past->block.size : latest->size;
}

/* Without headers, blocks of one word lie side by side like the items of an array. A stray write covers
 * several, and a link then overwrites each that is freed, so nothing shows where the write began. */
bool blame_is_undecided(const struct heap_exam *exam)
{
    const struct damage *damage = &exam->damage;
    if (damage->is_undecided)
        return true;
    const struct block *block = damage->block ? ledger_find(exam->ledger, damage->block) : NULL;
    if (!lacks_headers(exam, block) || damage->is_contained || damage->is_right_after_free)
        return false;
    uint64_t size = size_of_blamed(exam, block);
    switch (damage->evidence) {
    case EVIDENCE_SPARE_BYTES:
    case EVIDENCE_FREE_LIST:
        return size <= HW_WORD;
    case EVIDENCE_CHANGED_BY_REUSE:
    case EVIDENCE_CHANGED_BY_END:
        /* A write before the start of the next block reaches across all of this one. */
        return size <= UNDERFLOW_REACH && damage->cause == CAUSE_WRITE_AFTER_FREE && damage->other_block &&
               damage->address == damage->block;
    default:
        return false;
    }
}
