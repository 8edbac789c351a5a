#include "examine/heap/origin_blame.h"

#include "examine/heap/blame.h"
#include "examine/heap/freed_change.h"
#include "target/copied.h"

/* The memory around a block is copied in so many chunks, with the block's start in the middle one. */
#define RESTORED_CHUNKS 3

/* The ledger's form of a freed block, from the form that the history keeps. */
static struct block as_freed(const struct lifetime *lifetime)
{
    struct block block = lifetime->block;
    block.is_freed = true;
    block.free_stack = lifetime->free_stack;
    block.lifetime = lifetime->number;
    return block;
}

/* Copies the memory around a block, and puts the link back into its first word. */
static struct target restore_link(const struct heap_exam *exam, uint64_t address, uint64_t link,
                                  struct hw_chunk chunks[RESTORED_CHUNKS])
{
    uint64_t middle = address / HW_CHUNK * HW_CHUNK;
    for (size_t i = 0; i < RESTORED_CHUNKS; i++) {
        chunks[i] = (struct hw_chunk){.address = middle - HW_CHUNK + i * HW_CHUNK};
        target_read(exam->memory, chunks[i].address, chunks[i].bytes, HW_CHUNK);
    }
    assert(address % HW_WORD == 0);
    memcpy(chunks[1].bytes + (address - middle), &link, sizeof(link));
    return copied_target(chunks, RESTORED_CHUNKS, NULL);
}

struct past_block find_lower_at_the_time(const struct heap_exam *exam, struct origin origin)
{
    struct located_block below = ledger_find_before(exam->ledger, origin.address, /*only_live=*/false);
    struct located_block live = find_lower_neighbour(exam, origin.address);
    /* The ledger also has blocks from the time when the page served another size class. */
    if (below.block && live.block && live.address + live.block->size > below.address)
        below = live;
    if (!below.block || !lies_shortly_before(below, origin.address))
        return (struct past_block){0};
    struct past_block lower = past_block_at(exam, below.address, origin.until);
    bool was_gone = lower.end && origin.freed && counter_is_after(origin.freed->number, lower.end->number);
    return was_gone ? (struct past_block){0} : lower;
}

bool can_name_other_block(const struct heap_exam *exam, uint32_t lifetime, uint32_t moment)
{
    const struct damage *damage = &exam->damage;
    if (damage->other_block == damage->address)
        return ledger_find(exam->ledger, damage->other_block)->lifetime == lifetime;
    struct past_block other = past_block_at(exam, damage->other_block, moment);
    return other.block && past_block_is_latest(exam, other);
}

/* For damage that is an overflow. This picks the block that had the culprit's address at the time. Several
 * may have had it while the origin was free. The trail then shows that it was the last of them, and without
 * one this returns false, unless they come from one place in the program. */
static bool settle_overflow(struct heap_exam *exam, struct origin origin)
{
    struct damage *damage = &exam->damage;
    struct past_block last = past_block_at(exam, damage->block, origin.until);
    if (!last.block)
        return false;
    damage->lifetime = last.end ? last.end->number : 0;
    for (const struct lifetime *earlier = last.previous; earlier && !damage->has_trail;
         earlier = heap_find_lifetime(exam->history, earlier->block.lifetime)) {
        if (origin.freed && counter_is_after(origin.freed->number, earlier->number))
            break;
        if (earlier->block.stack != last.block->stack)
            return false;
    }
    return true;
}

bool was_overwritten_by_call(const struct heap_exam *exam, struct past_block taken)
{
    return map_get(&exam->process->examiner->overwriting_stacks, taken.block->stack + 1ULL);
}

/* Whether BPF would have sent the origin's link, had that been bad when this block's address was handed out
 * again. */
static bool was_link_checked_after(const struct heap_exam *exam, struct origin origin,
                                   const struct lifetime *lower)
{
    return exam->copies && exam->space->heap.is_complete && lower->block.size < HW_NOTE_SIZE &&
           !word_is_plain_link(origin.link, origin.address);
}

static bool ends_at_origin(const struct lifetime *past, struct origin origin)
{
    return past->address + past->block.size == origin.address;
}

/* Whether an overflow into the origin could have left no trace by the moment at which its bytes were `seen`.
 * That needs a block without spare bytes just below, which another has replaced and filled anew. */
static bool may_be_erased_overflow(const struct heap_exam *exam, struct origin origin, uint32_t seen)
{
    struct past_block lower = find_lower_at_the_time(exam, origin);
    const struct allocator_kind *kind = heap_exam_kind_of(exam, lower.block);
    if (!kind || kind->traits.header_size || !origin.freed)
        return false;
    if (lower.end && ends_at_origin(lower.end, origin)) {
        /* The bytes may have been seen at the end of the very calloc that has wiped the lower block. */
        struct past_block next = past_block_at(exam, lower.address, seen + (seen != moment_now(exam)));
        bool is_wiped = next.block && next.end != lower.end && was_overwritten_by_call(exam, next);
        if (is_wiped || past_block_at(exam, lower.address, seen).end != lower.end)
            return true;
    }
    for (const struct lifetime *past = lower.previous;
         past && counter_is_after(past->number, origin.freed->number);
         past = heap_find_lifetime(exam->history, past->block.lifetime))
        if (ends_at_origin(past, origin) && !was_link_checked_after(exam, origin, past))
            return true;
    return false;
}

bool settle_cause(struct heap_exam *exam, struct origin origin, uint32_t seen)
{
    if (exam->damage.cause == CAUSE_WRITE_AFTER_FREE)
        return exam->damage.is_right_after_free || !may_be_erased_overflow(exam, origin, seen);
    return exam->damage.cause != CAUSE_OVERFLOW || settle_overflow(exam, origin);
}

bool blame_origin(struct heap_exam *exam, struct origin origin)
{
    struct past_block lower = find_lower_at_the_time(exam, origin);
    bool is_surely_new = !origin.freed && exam->space->heap.is_complete;
    if (origin.address % HW_WORD || (!origin.freed && !(is_surely_new && lower.block)))
        return false;

    struct block freed = origin.freed ? as_freed(origin.freed) : (struct block){0};
    struct block lower_freed = lower.end ? as_freed(lower.end) : (struct block){0};
    struct located_block lower_then = {lower.address, lower.end ? &lower_freed : lower.block};
    struct hw_chunk chunks[RESTORED_CHUNKS];
    struct target restored = restore_link(exam, origin.address, origin.link, chunks);
    struct heap_exam then = *exam;
    then.memory = &restored;
    blame_free_memory_above(&then, lower_then, origin.address,
                            (struct located_block){origin.address, origin.freed ? &freed : NULL},
                            EVIDENCE_FREE_LIST);
    target_close(&restored);
    exam->damage = then.damage;
    if (exam->damage.other_block && !can_name_other_block(exam, freed.lifetime, origin.until))
        exam->damage.other_block = 0;
    if (settle_cause(exam, origin, moment_now(exam)))
        return true;
    exam->damage = (struct damage){0};
    return false;
}
