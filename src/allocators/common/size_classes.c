#include "allocators/common/size_classes.h"

#include "allocators/common/metadata.h"
#include "base/rounding.h"
#include "examine/heap/blame.h"
#include "examine/heap/byte_runs.h"
#include "examine/heap/link_origin.h"
#include "examine/heap/spare_bytes.h"

/* How far an overflow is followed. */
#define MAX_OVERFLOW 4096
/* Larger blocks get pages of their own. */
#define LARGEST_CLASS (256 << 10)
/* How much of a block's own end is taken as a sample of what it has written beyond that. */
#define SAMPLE_SIZE 64

struct overflow_search {
    struct heap_exam *exam;
    const struct allocator_kind *kind;
    uint64_t searched_to; /* the end of the last run; a block that ends inside it is a victim of that */
    size_t overflows;
    struct located_block overflowed; /* the latest */
};

static bool holds_bad_pointer(const struct heap_exam *exam, uint64_t start, uint64_t end)
{
    for (uint64_t at = round_up(start, HW_WORD); at < end; at += HW_WORD)
        if (target_word(exam->memory, at) == exam->bad_pointer)
            return true;
    return false;
}

/* Whether the examined thread has allocated a live block at this address. */
static bool is_threads_live_block(const struct heap_exam *exam, uint64_t address)
{
    const struct block *block = ledger_find(exam->ledger, address);
    return block && !block->is_freed && block->tid == exam->tid;
}

/* Whether the contents of the block that ends at `end` go on past that, and have formed the bad pointer. */
static bool overflows_into_bad_pointer(struct overflow_search *search, uint64_t end)
{
    const struct heap_exam *exam = search->exam;
    uint8_t first_byte;
    if (end < search->searched_to || !target_read(exam->memory, end, &first_byte, 1) || !first_byte)
        return false;
    struct byte_run run = byte_run_through(exam->memory, end, MAX_OVERFLOW);
    bool is_next_blocks_own = run.start == end && ledger_find(exam->ledger, end);
    if (run.start > end || is_next_blocks_own)
        return false;
    search->searched_to = run.end;
    if (holds_bad_pointer(exam, end, run.end))
        return true;

    /* The block with the overwritten link may have been handed out since, and filled anew. The run then stops
     * at that block, and the bad pointer shows only in what comes before. */
    if (!is_threads_live_block(exam, round_up(run.end, HW_WORD)))
        return false;
    uint64_t sample_start = end - MIN(end, SAMPLE_SIZE);
    return holds_bad_pointer(exam, MAX(run.start, sample_start), run.end);
}

/* The live block just below, if the run covers all of this one. Its overflow would have left the same bytes.
 */
static uint64_t find_other_source(const struct heap_exam *exam, struct located_block found)
{
    struct located_block lower = find_lower_neighbour(exam, found.address);
    if (!lower.block)
        return 0;
    struct byte_run run = byte_run_through(exam->memory, found.address + found.block->size, MAX_OVERFLOW);
    return run.start <= lower.address + lower.block->size ? lower.address : 0;
}

/* Whether nothing ties the bytes behind the block to its own, and one from another place in the program has
 * had its address before. */
static bool may_have_replaced_culprit(const struct heap_exam *exam, struct located_block found)
{
    uint64_t end = found.address + found.block->size;
    if (byte_run_through(exam->memory, end, MAX_OVERFLOW).start < end)
        return false;
    for (const struct lifetime *past = heap_find_lifetime(exam->history, found.block->lifetime); past;
         past = heap_find_lifetime(exam->history, past->block.lifetime))
        if (past->block.stack != found.block->stack)
            return true;
    return false;
}

/* A block_visitor. */
static bool count_overflow(void *context, uint64_t address, const struct block *block)
{
    struct overflow_search *search = context;
    if (block->size > LARGEST_CLASS || heap_exam_kind_of(search->exam, block) != search->kind)
        return true;
    bool is_live = !block->is_freed && !heap_exam_may_be_released(search->exam, block);
    if (is_live && overflows_into_bad_pointer(search, address + block->size)) {
        search->overflows++;
        search->overflowed = (struct located_block){address, block};
    }
    return heap_exam_has_time(search->exam);
}

bool size_classes_search_for_bad_pointer(struct heap_exam *exam, const struct allocator_kind *kind)
{
    bool has_links = kind->traits.link_size > 0;
    if (has_links && exam->is_in_allocator) {
        /* An overflow that has crossed all of a block's spare bytes is proof, and the rest only inference. */
        if (spare_bytes_check_all(exam) && !exam->damage.is_contained)
            return true;
        exam->damage = (struct damage){0};
        enum origin_search origin = link_origin_search(exam, kind);
        exam->is_origin_in_doubt = origin == ORIGIN_UNDECIDED;
        if (origin != ORIGIN_NOT_FOUND)
            return origin == ORIGIN_BLAMED;
    }
    /* A small number is an overwritten link at most. Otherwise it is a null pointer plus an offset. */
    if (!exam->bad_pointer || (exam->bad_pointer < HW_PAGE && !has_links))
        return false;
    struct overflow_search search = {.exam = exam, .kind = kind};
    ledger_visit_in_order(exam->ledger, count_overflow, &search);

    /* To blame the wrong block is worse than to blame none, so there must be exactly one. */
    bool has_seen_all_blocks = heap_exam_has_time(exam);
    if (search.overflows != 1 || !has_seen_all_blocks || may_have_replaced_culprit(exam, search.overflowed))
        return false;
    exam->damage = (struct damage){
        .address = search.overflowed.address + search.overflowed.block->size,
        .block = search.overflowed.address,
        .other_block = find_other_source(exam, search.overflowed),
        .cause = CAUSE_OVERFLOW,
        .evidence = EVIDENCE_SPILLED_BYTES,
    };
    return true;
}

/* The link is never called corrupt, because some builds of these allocators encode it. */
enum link_state size_classes_check_link(const struct heap_exam *exam, const struct freed_change *change)
{
    (void)exam;
    return word_is_plain_link(change->now[0], change->address) ? LINK_SOUND : LINK_ODD;
}

bool size_classes_may_have_reused_page(const struct suspect_change *suspect)
{
    if (!suspect->may_have_changed_class)
        return false;
    /* A change is trusted only if the only thread is getting the block back, and it is unlike any record. */
    if (suspect->exam->space->has_had_threads || !suspect->change->is_reused)
        return true;
    return changes_look_like_metadata(suspect->change, suspect->first_word);
}

const struct change_rule size_classes_change_rules[] = {REUSED_PAGE_RULE, {0}};
