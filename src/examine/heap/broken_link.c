#include "examine/heap/broken_link.h"

#include "base/rounding.h"
#include "examine/heap/link_log.h"
#include "target/memory_copy.h"

/* The allocator takes memory back from a size class in whole pages of at least this size. */
#define SMALLEST_PAGE (8 << 10)
/* Each search for a pointer goes through all of the memory. */
#define MOST_SEARCHES 16

static bool is_same_class(const struct allocator_kind *kind, const struct logged_call *one,
                          const struct logged_call *other)
{
    return compare_size_classes(kind, one->size, other->size) == CLASS_MATCHES;
}

/* The link that the block was left with at its last free before call number `index`; or 0. */
static uint64_t find_link_at_free(const struct link_log *log, size_t index)
{
    uint64_t address = log->calls[index].address;
    while (index-- > 0) {
        const struct logged_call *call = &log->calls[index];
        if (call->address == address)
            return call->freed && call->is_link_known ? call->link : 0;
    }
    return 0;
}

/* The top of the stack before call number `index`. It is 0 if the stack was empty, or if that is unknown. */
static uint64_t find_top_before(const struct link_log *log, const struct allocator_kind *kind, size_t index)
{
    const struct logged_call *wanted = &log->calls[index];
    while (index-- > 0) {
        const struct logged_call *call = &log->calls[index];
        if (!is_same_class(kind, call, wanted))
            continue;
        if (call->freed)
            return call->address;
        return call->is_link_known ? call->link : find_link_at_free(log, index);
    }
    return 0;
}

/* Whether the next call in its class shows that the block which call number `index` has freed stayed on the
 * thread's stack. So does a crash in a free of that class, which has been walking the stack. */
static bool stays_on_stack(const struct heap_exam *exam, const struct link_log *log,
                           const struct allocator_kind *kind, size_t index)
{
    const struct logged_call *freed = &log->calls[index];
    while (++index < log->count) {
        const struct logged_call *next = &log->calls[index];
        if (!is_same_class(kind, next, freed))
            continue;
        if (!next->freed)
            return next->address == freed->address;
        if (index == log->count - 1 && next->address == exam->focus)
            return true;
        return next->is_link_known && next->link == freed->address;
    }
    return false;
}

/* Whether a block at this address has been live at any time since that free. */
static bool has_been_used_since(const struct heap_exam *exam, uint64_t address, const struct lifetime *freed)
{
    const struct block *block = ledger_find(exam->ledger, address);
    if (block && block->is_freed && counter_is_after(block->lifetime, freed->number))
        return true;
    return ledger_is_live_at(exam->ledger, address);
}

/* Once all the blocks in a page are free, the allocator may take it back whole, and keeps no pointer to them.
 * It has not if the block shares a page with a live one, or with the one that is being freed. */
static bool is_page_in_use(const struct heap_exam *exam, uint64_t address, const struct lifetime *freed)
{
    uint64_t size = MAX((uint64_t)freed->block.size, 1);
    uint64_t start = round_down(address, SMALLEST_PAGE), end = round_up(address + size, SMALLEST_PAGE);
    struct located_block near = ledger_find_before(exam->ledger, end, /*only_live=*/true);
    if (exam->focus < end && exam->focus > near.address)
        near = (struct located_block){exam->focus, ledger_find(exam->ledger, exam->focus)};
    return near.block && near.address + near.block->size > start &&
           compare_size_classes(heap_exam_kind_of(exam, near.block), near.block->size, size) != CLASS_DIFFERS;
}

/* Other damage can lose a block too, so the link must be one that would end in this very crash. */
static bool explains_crash(const struct heap_exam *exam, const struct allocator_kind *kind,
                           const struct logged_call *call)
{
    if (call->link) {
        /* The allocator may also have handed out what the link leads to, and have crashed later. */
        bool is_in_wrong_place = (call->link - call->address) % HW_WORD != 0;
        return call->link == exam->bad_pointer ||
               (is_in_wrong_place && ledger_find(exam->ledger, call->link));
    }
    /* A null link ends the stack early. That shows only when a free takes as many blocks off it as the
     * allocator has counted. */
    const struct block *focus = exam->focus ? ledger_find(exam->ledger, exam->focus) : NULL;
    return !exam->bad_pointer && focus && heap_exam_kind_of(exam, focus) == kind &&
           compare_size_classes(kind, focus->size, call->size) != CLASS_DIFFERS;
}

struct pointer_search {
    const struct heap_exam *exam;
    struct memory_area stack;
};

/* A memory_copy_matcher. The program may well have kept a pointer of its own to a block that it has freed. */
static bool may_be_allocators_pointer(void *context, uint64_t place)
{
    const struct pointer_search *search = context;
    bool is_on_stack = place >= search->stack.start && place < search->stack.end;
    return !is_on_stack && !ledger_is_live_at(search->exam->ledger, place);
}

static bool is_pointed_at(const struct heap_exam *exam, uint64_t address)
{
    struct area_list areas = target_areas(exam->memory);
    const struct memory_area *stack = area_list_find(&areas, exam->stack_pointer);
    struct pointer_search search = {.exam = exam, .stack = stack ? *stack : (struct memory_area){0}};
    area_list_free(&areas);
    return memory_copy_has_word(exam->memory, address, may_be_allocators_pointer, &search);
}

/* The block that call number `index` should have linked to, if it does not and the block may be lost; or 0.
 */
static uint64_t find_unlinked_block(const struct heap_exam *exam, const struct link_log *log,
                                    const struct allocator_kind *kind, size_t index)
{
    const struct logged_call *call = &log->calls[index];
    if (!call->freed || !call->is_link_known || !explains_crash(exam, kind, call))
        return 0;
    uint64_t top = find_top_before(log, kind, index);
    if (!top || top == call->link || top == call->address || !stays_on_stack(exam, log, kind, index))
        return 0;
    return !has_been_used_since(exam, top, call->freed) && is_page_in_use(exam, top, call->freed) ? top : 0;
}

const struct lifetime *broken_link_find(const struct heap_exam *exam, const struct allocator_kind *kind,
                                        uint64_t *stored)
{
    if (!target_is_whole_copy(exam->memory) || !exam->space->heap.is_complete)
        return NULL;
    struct link_log log;
    link_log_read(exam, kind, &log);
    const struct logged_call *found = NULL;
    int searches = 0;
    for (size_t i = 0; i < log.count; i++) {
        uint64_t unlinked = find_unlinked_block(exam, &log, kind, i);
        if (!unlinked)
            continue;
        if (++searches > MOST_SEARCHES || !heap_exam_has_time(exam))
            return NULL;
        if (is_pointed_at(exam, unlinked))
            continue;
        const struct logged_call *call = &log.calls[i];
        if (found && found->freed->block.stack != call->freed->block.stack)
            return NULL;
        found = found ? found : call;
    }
    *stored = found ? found->link : 0;
    return found ? found->freed : NULL;
}
