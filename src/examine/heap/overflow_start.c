#include "examine/heap/overflow_start.h"

#include "examine/heap/blame.h"
#include "examine/heap/byte_runs.h"

/* How far a run of bytes is followed each way. */
#define RUN_REACH (1 << 20)

/* There is none if the damage is no overflow, or if a later block has taken the blamed one's place. */
static struct located_block find_suspect(const struct heap_exam *exam)
{
    const struct damage *damage = &exam->damage;
    const struct block *block = damage->block ? ledger_find(exam->ledger, damage->block) : NULL;
    if (damage->cause != CAUSE_OVERFLOW || !block || block->is_partial)
        return (struct located_block){0};
    bool is_replaced = damage->lifetime && !(block->is_freed && block->lifetime == damage->lifetime);
    return is_replaced ? (struct located_block){0} : (struct located_block){damage->block, block};
}

static void move_blame(struct heap_exam *exam, struct located_block source)
{
    struct damage *damage = &exam->damage;
    damage->block = source.address;
    damage->lifetime = source.block->is_freed ? source.block->lifetime : 0;
    damage->other_block = 0;
    damage->is_contained = false;
}

/* A header of zeros does not count. An examination may see only an excerpt, with zeros around it. */
static bool has_overrun_header(const struct heap_exam *exam, struct located_block found)
{
    const struct allocator_kind *kind = heap_exam_kind_of(exam, found.block);
    if (!kind || !kind->traits.has_boundary_tags || found.block->is_freed || found.block->is_unsure)
        return false;
    if (!target_word(exam->memory, found.address - kind->traits.header_size))
        return false;
    return find_lower_neighbour(exam, found.address).block &&
           !allocator_accepts_header(kind, exam->memory, found.address);
}

/* The run through the end of the block. It is empty for zeros, since untouched memory is zero too. */
static struct byte_run run_at_end_of(const struct heap_exam *exam, struct located_block found)
{
    uint64_t end = end_of(found);
    if (!found.block->size || !target_word(exam->memory, end - HW_WORD))
        return (struct byte_run){.start = end, .end = end};
    return byte_run_through(exam->memory, end - 1, RUN_REACH);
}

enum crossing {
    CROSSING_NONE,
    CROSSING_POSSIBLE,
    CROSSING_PROVED,
};

/* Whether a run that covers the block above has been written from this one. */
static enum crossing judge_crossing(const struct heap_exam *exam, struct byte_run run,
                                    struct located_block below)
{
    if (run.start > end_of(below))
        return CROSSING_NONE;
    if (heap_exam_kind_of(exam, below.block)->traits.header_size)
        return below.block->is_freed ? CROSSING_NONE : CROSSING_PROVED;
    switch (compare_spare_byte(exam, below)) {
    case SPARE_CHANGED:
        return CROSSING_PROVED;
    case SPARE_UNCHANGED:
        return CROSSING_NONE;
    case SPARE_UNKNOWN:
        break;
    }
    /* A shorter match may be chance. */
    return run.start + HW_WORD <= end_of(below) ? CROSSING_POSSIBLE : CROSSING_NONE;
}

static struct located_block find_block_below(const struct heap_exam *exam, struct located_block found)
{
    /* The ledger also has freed blocks from the time when the memory was divided otherwise. */
    struct located_block below = ledger_find_before(exam->ledger, found.address, /*only_live=*/false);
    struct located_block live = find_lower_neighbour(exam, found.address);
    if (live.block && (!below.block || end_of(live) > below.address))
        below = live;
    bool is_neighbour = below.block && !below.block->is_partial && end_of(below) <= found.address &&
                        below.block->allocator == found.block->allocator;
    return is_neighbour ? below : (struct located_block){0};
}

/* A write that covers all of a block may have begun right at the end of the one below, with other bytes than
 * that holds. Changed spare bytes would show this, but there are none. */
static void suspect_adjacent_block(struct heap_exam *exam, struct byte_run run, struct located_block source)
{
    struct located_block below = find_block_below(exam, source);
    if (run.start > source.address || !below.block || end_of(below) != source.address)
        return;
    if (!exam->damage.other_block && !below.block->is_freed && below.block->stack != source.block->stack)
        exam->damage.other_block = below.address;
}

static void follow_run(struct heap_exam *exam, struct located_block suspect)
{
    struct byte_run run = run_at_end_of(exam, suspect);
    struct located_block source = suspect;
    struct located_block rival = {0}; /* the lowest other block that may be the source */
    for (struct located_block at = suspect; run.start < at.address;) {
        struct located_block below = find_block_below(exam, at);
        enum crossing crossing = below.block ? judge_crossing(exam, run, below) : CROSSING_NONE;
        if (crossing == CROSSING_NONE)
            break;
        if (crossing == CROSSING_PROVED) {
            source = below;
            rival = (struct located_block){0};
        } else if (below.block->stack != source.block->stack) {
            rival = below;
        }
        at = below;
    }
    if (source.address != suspect.address) {
        move_blame(exam, source);
        if (exam->damage.evidence == EVIDENCE_SPARE_BYTES)
            exam->damage.address = end_of(source);
    }
    /* A write from further down would hardly have ended within the few spare bytes of this block. */
    if (exam->damage.is_contained)
        return;
    if (rival.block) {
        move_blame(exam, rival);
        exam->damage.is_undecided = true;
    } else {
        suspect_adjacent_block(exam, run, source);
    }
}

void overflow_start_blame(struct heap_exam *exam)
{
    struct located_block suspect = find_suspect(exam);
    if (!suspect.block)
        return;
    while (has_overrun_header(exam, suspect)) {
        suspect = find_lower_neighbour(exam, suspect.address);
        move_blame(exam, suspect);
    }
    if (!suspect.block->is_partial)
        follow_run(exam, suspect);
}

bool overflow_start_is_out_of_sight(const struct heap_exam *exam)
{
    struct located_block suspect = find_suspect(exam);
    if (!suspect.block || !find_block_below(exam, suspect).block)
        return false;
    /* A run of numbers may start up to a word later than the write did. */
    return run_at_end_of(exam, suspect).start < exam->memory->excerpt_start + HW_WORD;
}
