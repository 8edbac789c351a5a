#include "examine/heap/neighbour_blocks.h"

#include "base/rounding.h"

#define NEIGHBOURS_TRIED 16
/* The budget of lifetimes that all searches together may go through. */
#define BUDGET_AT_START (1 << 24)
#define BUDGET_PER_ALLOCATION 32
/* Where a page of one size class may have served another, any block this near may have had the memory. */
#define SIZE_CLASS_PAGE (64 << 10)
/* Of a block that is longer than its copy, only so many bytes behind the copied ones matter. */
#define MARGIN_BEHIND_COPY 64
/* Beyond the room for its alignment, an aligned call writes to no more than a smallest chunk, and the header
 * and links of what is left. */
#define MARGIN_OF_ALIGNED_CALL 192
/* An alignment above this reaches past too many blocks to look at them all. */
#define LARGEST_ALIGNMENT_FOLLOWED (16 << 10)

/* The memory that no later block may have had. */
struct protected_range {
    const struct allocator_kind *kind;
    uint64_t start, end;
};

/* The highest block that starts below an address, live or freed. */
static struct located_block any_block_below(const struct heap_exam *exam, uint64_t address)
{
    return ledger_find_before(exam->ledger, address, false);
}

static struct located_block live_block_below(const struct heap_exam *exam, uint64_t address)
{
    return ledger_find_before(exam->ledger, address, true);
}

/* Whether a live block is from the same allocator as the freed one, and has surely been live since before
 * that free. */
static bool has_outlived_free(const struct heap_exam *exam, const struct block *live,
                              const struct lifetime *freed)
{
    if (live->allocator != freed->block.allocator || live->is_unsure || heap_exam_may_be_released(exam, live))
        return false;
    return counter_is_after(freed->free_tick, live->tick);
}

bool neighbour_blocks_stayed_live(const struct heap_exam *exam, const struct freed_change *change,
                                  uint64_t start)
{
    const struct lifetime *freed = heap_find_lifetime(exam->history, change->block->lifetime);
    assert(freed);
    struct located_block near = {.address = change->address};
    for (int i = 0; i < NEIGHBOURS_TRIED; i++) {
        near = live_block_below(exam, near.address);
        if (!near.block || near.address + near.block->size <= start)
            return false;
        if (has_outlived_free(exam, near.block, freed))
            return true;
    }
    return false;
}

/* Whether a block in the freed one's page has been live ever since that free. */
static bool has_page_stayed_in_use(const struct heap_exam *exam, const struct lifetime *freed)
{
    uint64_t page = freed->address / HW_PAGE * HW_PAGE;
    struct located_block near = live_block_below(exam, page + HW_PAGE);
    for (; near.block && near.address >= page; near = live_block_below(exam, near.address))
        if (has_outlived_free(exam, near.block, freed))
            return true;
    return false;
}

/* A block may use all its usable bytes, and even an empty one has one. */
static bool overlaps(const struct protected_range *range, uint64_t address, uint64_t size)
{
    uint64_t end = address + MAX(allocator_usable_size(range->kind, size), 1);
    return address < range->end && end > range->start;
}

/* Whether the ledger has a block in the range that is live, or was freed later than this one. */
static bool has_later_block_in_ledger(const struct heap_exam *exam, const struct protected_range *range,
                                      const struct lifetime *freed)
{
    struct located_block near = any_block_below(exam, range->end);
    for (int i = 0; i < NEIGHBOURS_TRIED && near.block; i++) {
        bool is_later = !near.block->is_freed || counter_is_after(near.block->lifetime, freed->number);
        if (is_later && overlaps(range, near.address, near.block->size))
            return true;
        near = any_block_below(exam, near.address);
    }
    /* A large live block may start before all of those. */
    if (ledger_find_container(exam->ledger, freed->address).block)
        return true;
    near = live_block_below(exam, range->end);
    return near.block && overlaps(range, near.address, near.block->size);
}

/* Whether two blocks have one size and do not overlap, as in a page that has kept its size class. */
static bool are_in_same_class(const struct lifetime *one, const struct lifetime *other)
{
    uint64_t size = one->block.size;
    bool are_apart = one->address >= other->address + size || one->address + size <= other->address;
    return other->block.size == size && are_apart;
}

/* Whether a block that has been freed since this one lay in the range. The ledger may have lost such a block
 * to a newer one at its address. */
static bool has_later_block_in_history(const struct heap_exam *exam, const struct protected_range *range,
                                       const struct lifetime *freed, bool ignores_same_class,
                                       uint64_t *searched)
{
    if (*searched > BUDGET_AT_START + BUDGET_PER_ALLOCATION * exam->history->allocation_count)
        return true;
    for (const struct lifetime *later = heap_exam_older_lifetime(exam, NULL); later != freed;
         later = heap_exam_older_lifetime(exam, later)) {
        /* The history no longer reaches back to the free. */
        if (!later)
            return true;
        ++*searched;
        bool is_ignored = ignores_same_class && are_in_same_class(later, freed);
        if (!is_ignored && overlaps(range, later->address, later->block.size))
            return true;
    }
    return false;
}

struct neighbour_blocks neighbour_blocks_survey(const struct heap_exam *exam,
                                                const struct freed_change *change,
                                                const struct lifetime *freed, uint64_t *searched)
{
    const struct allocator_kind *kind = change->kind;
    assert(freed->address == change->address);
    uint64_t length =
        MIN(allocator_block_stride(kind, change->block->size), change->size + MARGIN_BEHIND_COPY);
    struct protected_range range = {
        .kind = kind,
        .start = change->address - kind->traits.header_size,
        .end = change->address + length,
    };
    if (has_later_block_in_ledger(exam, &range, freed))
        return (struct neighbour_blocks){.may_have_overlapped = true, .has_overlapped = true};

    bool may_have_changed_class = !kind->traits.has_boundary_tags && !has_page_stayed_in_use(exam, freed);
    if (!may_have_changed_class) {
        bool has_later =
            has_later_block_in_history(exam, &range, freed, /*ignores_same_class=*/false, searched);
        return (struct neighbour_blocks){.may_have_overlapped = has_later, .has_overlapped = has_later};
    }
    struct protected_range page = {kind, range.start - SIZE_CLASS_PAGE, range.end + SIZE_CLASS_PAGE};
    bool is_near = has_later_block_in_history(exam, &page, freed, /*ignores_same_class=*/true, searched);
    return (struct neighbour_blocks){
        .may_have_overlapped = is_near,
        .has_overlapped = is_near && has_later_block_in_history(exam, &range, freed,
                                                                /*ignores_same_class=*/false, searched),
        .may_have_changed_class = true,
    };
}

/* The address of a block bounds the alignment that it can have been asked for with. */
static bool is_within_reach_of_alignment(const struct suspect_change *suspect, uint64_t address,
                                         uint64_t size)
{
    uint64_t alignment = MIN(address & -address, suspect->exam->process->largest_alignment);
    uint64_t reach = alignment + MARGIN_OF_ALIGNED_CALL;
    const struct freed_change *change = suspect->change;
    /* pvalloc rounds the size up as well. */
    uint64_t end = address + round_up(size, alignment) + reach;
    return address < change->address + change->size + reach && end > change->address;
}

static bool has_aligned_block_in_ledger(const struct suspect_change *suspect)
{
    const struct heap_exam *exam = suspect->exam;
    const struct freed_change *change = suspect->change;
    uint64_t farthest = 2 * exam->process->largest_alignment + MARGIN_OF_ALIGNED_CALL;
    struct located_block near = live_block_below(exam, change->address + change->size + farthest);
    for (; near.block && near.address + farthest > change->address;
         near = live_block_below(exam, near.address)) {
        if (!has_outlived_free(exam, near.block, suspect->lifetime) &&
            is_within_reach_of_alignment(suspect, near.address, near.block->size))
            return true;
    }
    /* One more block may start further down, and end within reach. */
    near = ledger_find_live(exam->ledger, change->address - farthest);
    return near.block && !has_outlived_free(exam, near.block, suspect->lifetime);
}

bool neighbour_blocks_may_be_aligned(const struct suspect_change *suspect)
{
    const struct heap_exam *exam = suspect->exam;
    if (!change_was_free_at(suspect->change, exam->aligned_after))
        return false;
    if (exam->process->largest_alignment > LARGEST_ALIGNMENT_FOLLOWED || has_aligned_block_in_ledger(suspect))
        return true;
    /* neighbour_blocks_survey() has gone through the same lifetimes, and has charged them to the budget. */
    for (const struct lifetime *later = heap_exam_older_lifetime(exam, NULL); later != suspect->lifetime;
         later = heap_exam_older_lifetime(exam, later)) {
        if (!later || is_within_reach_of_alignment(suspect, later->address, later->block.size))
            return true;
    }
    return false;
}
