#include "model/heap.h"

#define LIFETIMES_PREFETCHED 8

void heap_history_free(struct heap_history *history)
{
    profile_free(&history->profile);
    free(history->lifetimes);
    free(history->allocations);
    map_free(&history->alignments);
}

const struct lifetime *heap_find_lifetime(const struct heap_history *history, uint32_t number)
{
    return number && history->lifetimes[number % LIFETIMES_KEPT].number == number
               ? &history->lifetimes[number % LIFETIMES_KEPT]
               : NULL;
}

const struct lifetime *heap_older_lifetime(const struct heap *heap, const struct heap_history *history,
                                           const struct lifetime *newer)
{
    return heap_find_lifetime(history, newer ? newer->previous_in_heap : heap->last_lifetime);
}

uint64_t heap_time_of(uint32_t tick, uint64_t now)
{
    return now - (uint32_t)(now / TICK - tick) * TICK;
}

static bool is_own(const struct heap *heap, const struct block *block)
{
    return block->generation == heap->ledger.generation && !block->is_partial;
}

static void end_lifetime(struct heap *heap, struct heap_history *history, uint64_t address,
                         const struct block *block, enum block_end end)
{
    ledger_track_extent(&heap->ledger, address, block->size, false);
    if (is_own(heap, block)) {
        profile_remove(&history->profile, block->stack, block->size, end);
        heap->live_bytes -= block->size;
    }
}

/* A block has no room for it, and one stack nearly always asks for the same. */
static void note_alignment(struct heap_history *history, const struct event *event)
{
    struct map_entry *entry = map_put(&history->alignments, event->stack + 1ULL);
    uint8_t log = event_alignment_log(event);
    entry->value = log && (!entry->value || entry->value == log) ? log : UINT8_MAX;
}

uint64_t heap_alignment_of(const struct heap_history *history, const struct block *block)
{
    uint64_t log = map_get(&history->alignments, block->stack + 1ULL);
    return log && log != UINT8_MAX ? 1ULL << log : 0;
}

bool heap_may_have_reused(const struct heap *heap, const struct block *block)
{
    return allocator_set_has(heap->unseen.did_anything, block->allocator) ||
           (heap->unseen.reused_up_to && block->allocator == heap->unseen.reused_by &&
            (int32_t)(heap->unseen.reused_up_to - block->lifetime) >= 0);
}

bool heap_is_stray_access(const struct heap *heap, struct located_block guarded, uint64_t address,
                          bool has_boundary_tags)
{
    const struct block *block = guarded.block;
    if (block->is_unsure || ledger_is_live_at(&heap->ledger, address))
        return false;
    bool is_inside = address - guarded.address < block->size;
    if (block->is_freed)
        return is_inside && !heap_may_have_reused(heap, block);
    if (is_inside)
        return false;
    /* Without boundary tags the next block may start right there, and may be older than the tracing. */
    if (has_boundary_tags || heap->is_complete)
        return true;
    bool is_known_freed_block = ledger_find(&heap->ledger, address);
    bool is_unaligned_end = address == guarded.address + block->size && address % sizeof(uint64_t);
    return is_known_freed_block || is_unaligned_end;
}

void heap_allocate(struct heap *heap, struct heap_history *history, const struct event *event, bool is_unsure)
{
    if (event->heap.api >= API_NEW_ALIGNED)
        note_alignment(history, event);
    bool is_new;
    struct block *block = ledger_put(&heap->ledger, event->heap.address, &is_new);
    if (block->is_freed) {
        heap->freed_blocks--;
    } else if (!is_new) {
        /* Its heap was destroyed whole, or one allocator carves its blocks out of another's. */
        end_lifetime(heap, history, event->heap.address, block, BLOCK_FORGOTTEN);
        if (block->allocator != event->heap.allocator) {
            is_unsure = true;
            heap->is_complete = false;
        }
    }
    *block = (struct block){
        .size = MIN(event->heap.size, BLOCK_MAX_SIZE),
        .offset = block->offset,
        .api = event->heap.api,
        .is_unsure = is_unsure,
        .generation = heap->ledger.generation,
        .stack = event->stack,
        .tick = (uint32_t)(event->time / TICK),
        .tid = event->tid,
        .allocator = event->heap.allocator,
        .lifetime = block->lifetime,
    };
    ledger_track_extent(&heap->ledger, event->heap.address, block->size, true);
    profile_add(&history->profile, event->stack, block->size, event->time);
    heap->live_bytes += block->size;
    if (!history->allocations)
        history->allocations = must_alloc(ALLOCATIONS_KEPT * sizeof(*history->allocations));
    history->allocations[history->allocation_count++ % ALLOCATIONS_KEPT] =
        (struct past_allocation){past_allocation_key(event->heap.address, block), event->stack};
}

struct eviction {
    uint32_t newest;
    uint32_t max_age;
    size_t kept;
};

static bool is_worth_keeping(void *context, uint64_t address, const struct block *block)
{
    struct eviction *eviction = context;
    (void)address;
    bool is_recent = block->is_freed && eviction->newest - block->lifetime < eviction->max_age;
    eviction->kept += is_recent;
    return is_recent || !block->is_freed;
}

static void evict_old_frees(struct heap *heap, const struct heap_history *history)
{
    struct eviction eviction = {history->last_lifetime, FREED_BLOCKS_KEPT, 0};
    ledger_filter(&heap->ledger, is_worth_keeping, &eviction);
    heap->freed_blocks = eviction.kept;
    heap->is_complete = false;
}

static enum block_end how_it_ended(const struct lifetime *lifetime)
{
    return lifetime->free_tick - lifetime->block.tick < SHORT_LIFE / TICK ? BLOCK_FREED_SOON : BLOCK_FREED;
}

void heap_release(struct heap *heap, struct heap_history *history, const struct event *event, bool is_unsure)
{
    bool is_new;
    struct block *block = ledger_put(&heap->ledger, event->heap.address, &is_new);
    if (block->is_freed && !block->is_unsure && !heap_may_have_reused(heap, block))
        return; /* a double free: the first stays on record */
    heap->freed_blocks += !block->is_freed;
    if (is_new || block->is_freed)
        *block =
            (struct block){.offset = block->offset, .is_partial = true, .allocator = event->heap.allocator};

    if (!history->lifetimes)
        history->lifetimes = must_alloc(LIFETIMES_KEPT * sizeof(*history->lifetimes));
    history->last_lifetime += history->last_lifetime == UINT32_MAX ? 2 : 1;
    struct lifetime *lifetime = &history->lifetimes[history->last_lifetime % LIFETIMES_KEPT];
    __builtin_prefetch(&history->lifetimes[(history->last_lifetime + LIFETIMES_PREFETCHED) % LIFETIMES_KEPT],
                       1);
    *lifetime = (struct lifetime){.address = event->heap.address,
                                  .block = *block,
                                  .number = history->last_lifetime,
                                  .free_stack = event->stack,
                                  .free_tid = event->tid,
                                  .free_tick = (uint32_t)(event->time / TICK),
                                  .previous_in_heap = heap->last_lifetime};
    heap->last_lifetime = lifetime->number;
    end_lifetime(heap, history, event->heap.address, block, how_it_ended(lifetime));
    block->is_freed = true;
    block->is_unsure |= is_unsure;
    block->free_stack = event->stack;
    block->lifetime = lifetime->number;
    if (heap->freed_blocks > 2 * FREED_BLOCKS_KEPT)
        evict_old_frees(heap, history);
}

void heap_undo_release(struct heap *heap, struct heap_history *history, uint64_t address)
{
    struct block *block = ledger_edit(&heap->ledger, address);
    if (!block || !block->is_freed)
        return;
    const struct lifetime *lifetime = heap_find_lifetime(history, block->lifetime);
    heap->freed_blocks--;
    if (!lifetime || block->is_partial) {
        ledger_remove(&heap->ledger, address);
        heap->is_complete = false;
        return;
    }
    *block = lifetime->block;
    ledger_track_extent(&heap->ledger, address, block->size, true);
    if (is_own(heap, block)) {
        profile_restore(&history->profile, block->stack, block->size, how_it_ended(lifetime));
        heap->live_bytes += block->size;
    }
}

void heap_undo_allocation(struct heap *heap, struct heap_history *history, uint64_t address)
{
    const struct block *block = ledger_find(&heap->ledger, address);
    if (!block)
        return;
    if (block->is_freed)
        heap->freed_blocks--;
    else
        end_lifetime(heap, history, address, block, BLOCK_NEVER_WAS);
    ledger_remove(&heap->ledger, address);
}

struct reset {
    struct heap *heap;
    uint32_t allocator;
    u64_vec live;
};

static bool survives_reset(void *context, uint64_t address, const struct block *block)
{
    struct reset *reset = context;
    if (block->allocator != reset->allocator)
        return true;
    if (block->is_freed)
        reset->heap->freed_blocks--;
    else
        vec_push(&reset->live, address);
    return !block->is_freed;
}

static void reset_allocator(struct heap *heap, struct heap_history *history, uint32_t allocator)
{
    struct reset reset = {heap, .allocator = allocator};
    ledger_filter(&heap->ledger, survives_reset, &reset);
    vec_each(address, &reset.live) {
        end_lifetime(heap, history, *address, ledger_find(&heap->ledger, *address), BLOCK_FREED);
        ledger_remove(&heap->ledger, *address);
    }
    vec_free(&reset.live);
}

void heap_note_unseen_call(struct heap *heap, struct heap_history *history, const struct event *event)
{
    struct unseen_work *unseen = &heap->unseen;
    uint64_t bit = 1ULL << event->unseen.allocator % 64;
    if (event->unseen.effect == UNSEEN_RESET) {
        reset_allocator(heap, history, event->unseen.allocator);
    } else if (event->unseen.effect == UNSEEN_REUSE) {
        unseen->reused_by = event->unseen.allocator;
        unseen->reused_up_to = history->last_lifetime;
    } else {
        unseen->freed[event->unseen.allocator / 64] |= bit;
        unseen->did_anything[event->unseen.allocator / 64] |=
            event->unseen.effect == UNSEEN_ANYTHING ? bit : 0;
    }
}

void heap_fork_without_blocks(struct heap *child, const struct heap *parent)
{
    *child = (struct heap){.unseen = parent->unseen};
}

void heap_fork(struct heap *child, struct heap *parent)
{
    *child = (struct heap){.unseen = parent->unseen,
                           .freed_blocks = parent->freed_blocks,
                           .last_lifetime = parent->last_lifetime,
                           .is_complete = parent->is_complete};
    ledger_fork(&child->ledger, &parent->ledger);
}

struct closing {
    struct heap *heap;
    struct profile *profile;
    enum block_end end;
};

static bool close_block(void *context, uint64_t address, const struct block *block)
{
    const struct closing *closing = context;
    (void)address;
    if (!block->is_freed && is_own(closing->heap, block))
        profile_remove(closing->profile, block->stack, block->size,
                       allocator_set_has(closing->heap->unseen.freed, block->allocator) ? BLOCK_FORGOTTEN
                                                                                        : closing->end);
    return true;
}

void heap_close(struct heap *heap, struct heap_history *history, enum block_end end)
{
    ledger_visit_own(&heap->ledger, close_block, &(struct closing){heap, &history->profile, end});
    ledger_clear(&heap->ledger);
    heap->freed_blocks = heap->live_bytes = 0;
    heap->last_lifetime = 0;
    heap->is_complete = false;
}
