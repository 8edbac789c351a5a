#include "model/heap.h"

#include <assert.h>

/* The ring of lifetimes is larger than the processor's cache, so it is fetched this many entries ahead. */
#define LIFETIMES_PREFETCHED 8
/* In the history's `alignments`: the stack has asked for several, or for one that is not known. */
#define ALIGNMENT_VARIES UINT8_MAX

void heap_history_free(struct heap_history *history)
{
    profile_free(&history->profile);
    free(history->lifetimes);
    free(history->allocations);
    map_free(&history->alignments);
}

static struct lifetime *lifetime_slot(const struct heap_history *history, uint32_t number)
{
    return &history->lifetimes[number % LIFETIMES_KEPT];
}

const struct lifetime *heap_find_lifetime(const struct heap_history *history, uint32_t number)
{
    if (!number)
        return NULL;
    const struct lifetime *lifetime = lifetime_slot(history, number);
    return lifetime->number == number ? lifetime : NULL;
}

const struct lifetime *heap_older_lifetime(const struct heap *heap, const struct heap_history *history,
                                           const struct lifetime *newer)
{
    return heap_find_lifetime(history, newer ? newer->previous_in_heap : heap->last_lifetime);
}

static uint32_t tick_of(uint64_t time)
{
    return (uint32_t)(time / TICK);
}

uint64_t heap_time_of(uint32_t tick, uint64_t now)
{
    uint32_t ticks_ago = tick_of(now) - tick;
    return now - ticks_ago * TICK;
}

/* Whether we saw this process allocate the block. Only such blocks are in the profile and in `live_bytes`. */
static bool is_own(const struct heap *heap, const struct block *block)
{
    return block->generation == heap->ledger.generation && !block->is_partial;
}

/* Takes a block that stops being live out of the totals. The block itself stays as it is. */
static void remove_from_totals(struct heap *heap, struct heap_history *history, uint64_t address,
                               const struct block *block, enum block_end end)
{
    assert(!block->is_freed);
    ledger_track_extent(&heap->ledger, address, block->size, /*is_live=*/false);
    if (is_own(heap, block)) {
        profile_remove(&history->profile, block->stack, block->size, end);
        heap->live_bytes -= block->size;
    }
}

/* A block has no room for its alignment. One stack nearly always asks for the same, so it is kept
 * by stack. */
static void note_alignment(struct heap_history *history, const struct event *event)
{
    struct map_entry *known = map_put(&history->alignments, event->stack + 1ULL);
    uint8_t log = event_alignment_log(event);
    bool differs_from_earlier = known->value && known->value != log;
    if (!log || differs_from_earlier)
        known->value = ALIGNMENT_VARIES;
    else
        known->value = log;
}

uint64_t heap_alignment_of(const struct heap_history *history, const struct block *block)
{
    uint64_t log = map_get(&history->alignments, block->stack + 1ULL);
    if (!log || log == ALIGNMENT_VARIES)
        return 0;
    return 1ULL << log;
}

/* Whether one lifetime ended no later than another. Their numbers wrap, so this goes by the difference. */
static bool ended_by(uint32_t lifetime, uint32_t other)
{
    return (int32_t)(other - lifetime) >= 0;
}

bool heap_may_have_reused(const struct heap *heap, const struct block *block)
{
    const struct unseen_work *unseen = &heap->unseen;
    if (allocator_set_has(unseen->did_anything, block->allocator))
        return true;
    if (!unseen->reused_up_to || block->allocator != unseen->reused_by)
        return false;
    return ended_by(block->lifetime, unseen->reused_up_to);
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

static void remember_allocation(struct heap_history *history, uint64_t address, const struct block *block)
{
    if (!history->allocations)
        history->allocations = must_alloc(ALLOCATIONS_KEPT * sizeof(*history->allocations));
    history->allocations[history->allocation_count % ALLOCATIONS_KEPT] =
        (struct past_allocation){.key = past_allocation_key(address, block), .stack = block->stack};
    history->allocation_count++;
}

void heap_allocate(struct heap *heap, struct heap_history *history, const struct event *event, bool is_unsure)
{
    uint64_t address = event->heap.address;
    if (event->heap.api == API_NEW_ALIGNED || event->heap.api == API_NEW_ARRAY_ALIGNED)
        note_alignment(history, event);
    bool is_new;
    struct block *block = ledger_put(&heap->ledger, address, &is_new);
    if (block->is_freed) {
        heap->freed_blocks--;
    } else if (!is_new) {
        /* A live block is on record here. Either its heap was destroyed whole, or one allocator carves its
         * blocks out of another's. */
        remove_from_totals(heap, history, address, block, BLOCK_FORGOTTEN);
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
        .tick = tick_of(event->time),
        .tid = event->tid,
        .allocator = event->heap.allocator,
        .lifetime = block->lifetime,
    };
    ledger_track_extent(&heap->ledger, address, block->size, /*is_live=*/true);
    profile_add(&history->profile, event->stack, block->size, event->time);
    heap->live_bytes += block->size;
    remember_allocation(history, address, block);
}

struct eviction {
    uint32_t last_lifetime;
    size_t freed_blocks_kept;
};

static bool is_live_or_recently_freed(void *context, uint64_t address, const struct block *block)
{
    struct eviction *eviction = context;
    (void)address;
    if (!block->is_freed)
        return true;
    uint32_t frees_since = eviction->last_lifetime - block->lifetime;
    if (frees_since >= FREED_BLOCKS_KEPT)
        return false;
    eviction->freed_blocks_kept++;
    return true;
}

static void evict_old_frees(struct heap *heap, const struct heap_history *history)
{
    struct eviction eviction = {.last_lifetime = history->last_lifetime};
    ledger_filter(&heap->ledger, is_live_or_recently_freed, &eviction);
    heap->freed_blocks = eviction.freed_blocks_kept;
    heap->is_complete = false;
}

static enum block_end how_it_ended(const struct lifetime *lifetime)
{
    uint32_t ticks_lived = lifetime->free_tick - lifetime->block.tick;
    return ticks_lived < SHORT_LIFE / TICK ? BLOCK_FREED_SOON : BLOCK_FREED;
}

/* Adds the lifetime that `release` ends to the history, in place of the oldest. */
static const struct lifetime *add_lifetime(struct heap *heap, struct heap_history *history,
                                           const struct block *block, const struct event *release)
{
    if (!history->lifetimes)
        history->lifetimes = must_alloc(LIFETIMES_KEPT * sizeof(*history->lifetimes));
    uint32_t number = history->last_lifetime + 1;
    if (!number)
        number = 1; /* it has wrapped, and 0 means none */
    __builtin_prefetch(lifetime_slot(history, number + LIFETIMES_PREFETCHED), 1 /* for writing */);
    struct lifetime *lifetime = lifetime_slot(history, number);
    *lifetime = (struct lifetime){.address = release->heap.address,
                                  .block = *block,
                                  .number = number,
                                  .free_stack = release->stack,
                                  .free_tid = release->tid,
                                  .free_tick = tick_of(release->time),
                                  .allocations_before_free = (uint32_t)history->allocation_count,
                                  .previous_in_heap = heap->last_lifetime};
    history->last_lifetime = number;
    heap->last_lifetime = number;
    return lifetime;
}

void heap_release(struct heap *heap, struct heap_history *history, const struct event *event, bool is_unsure)
{
    bool is_new;
    struct block *block = ledger_put(&heap->ledger, event->heap.address, &is_new);
    bool is_double_free = block->is_freed && !block->is_unsure && !heap_may_have_reused(heap, block);
    if (is_double_free)
        return; /* the first free stays on record */
    if (!block->is_freed)
        heap->freed_blocks++;
    bool was_allocated_unseen = is_new || block->is_freed;
    if (was_allocated_unseen)
        *block =
            (struct block){.offset = block->offset, .is_partial = true, .allocator = event->heap.allocator};

    const struct lifetime *lifetime = add_lifetime(heap, history, block, event);
    remove_from_totals(heap, history, event->heap.address, block, how_it_ended(lifetime));
    block->is_freed = true;
    block->is_unsure |= is_unsure;
    block->free_stack = event->stack;
    block->lifetime = lifetime->number;
    /* An eviction goes through the whole ledger, so it waits until it can remove half of the freed blocks. */
    if (heap->freed_blocks > 2 * FREED_BLOCKS_KEPT)
        evict_old_frees(heap, history);
}

void heap_undo_release(struct heap *heap, struct heap_history *history, uint64_t address)
{
    struct block *block = ledger_edit(&heap->ledger, address);
    if (!block || !block->is_freed)
        return;
    const struct lifetime *lifetime = heap_find_lifetime(history, block->lifetime);
    assert(heap->freed_blocks > 0);
    heap->freed_blocks--;
    if (!lifetime || block->is_partial) {
        ledger_remove(&heap->ledger, address);
        heap->is_complete = false;
        return;
    }
    *block = lifetime->block;
    ledger_track_extent(&heap->ledger, address, block->size, /*is_live=*/true);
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
        remove_from_totals(heap, history, address, block, BLOCK_NEVER_WAS);
    ledger_remove(&heap->ledger, address);
}

struct reset {
    struct heap *heap;
    uint32_t allocator;
    u64_vec live_addresses;
};

/* Drops the allocator's freed blocks. Its live ones are only listed, because taking them out of the totals
 * changes the ledger, which a visitor must not do. */
static bool drop_freed_and_list_live(void *context, uint64_t address, const struct block *block)
{
    struct reset *reset = context;
    if (block->allocator != reset->allocator)
        return true;
    if (block->is_freed) {
        reset->heap->freed_blocks--;
        return false;
    }
    vec_push(&reset->live_addresses, address);
    return true;
}

/* Removes every block of an allocator that has freed them all at once. */
static void reset_allocator(struct heap *heap, struct heap_history *history, uint32_t allocator)
{
    struct reset reset = {.heap = heap, .allocator = allocator};
    ledger_filter(&heap->ledger, drop_freed_and_list_live, &reset);
    vec_each(address, &reset.live_addresses) {
        remove_from_totals(heap, history, *address, ledger_find(&heap->ledger, *address), BLOCK_FREED);
        ledger_remove(&heap->ledger, *address);
    }
    vec_free(&reset.live_addresses);
}

/* For a reset that leaves some of the allocator's blocks alone, as that of one device does. */
static void reset_block(struct heap *heap, struct heap_history *history, uint32_t allocator, uint64_t address)
{
    const struct block *block = ledger_find(&heap->ledger, address);
    if (!block || block->is_freed || block->allocator != allocator)
        return;
    remove_from_totals(heap, history, address, block, BLOCK_FREED);
    ledger_remove(&heap->ledger, address);
}

static void allocator_set_add(uint64_t *set, uint32_t allocator)
{
    set[allocator / 64] |= 1ULL << (allocator % 64);
}

void heap_note_unseen_call(struct heap *heap, struct heap_history *history, const struct event *event)
{
    struct unseen_work *unseen = &heap->unseen;
    uint32_t allocator = event->unseen.allocator;
    switch (event->unseen.effect) {
    case UNSEEN_ANYTHING:
        allocator_set_add(unseen->did_anything, allocator);
        allocator_set_add(unseen->freed, allocator);
        break;
    case UNSEEN_FREES:
        allocator_set_add(unseen->freed, allocator);
        break;
    case UNSEEN_REUSE:
        unseen->reused_by = allocator;
        unseen->reused_up_to = history->last_lifetime;
        break;
    case UNSEEN_RESET:
        if (event->unseen.address)
            reset_block(heap, history, allocator, event->unseen.address);
        else
            reset_allocator(heap, history, allocator);
        break;
    default:
        break;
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
    const struct catalog *catalog;
};

/* The search for leaks leaves out a device's blocks. Their allocator is the one kind that is in no module. */
static enum block_end end_of(const struct closing *closing, const struct block *block)
{
    if (closing->end != BLOCK_LEFT_SCANNED || block->allocator >= closing->catalog->allocators.count)
        return closing->end;
    return closing->catalog->allocators.items[block->allocator].module ? BLOCK_LEFT_SCANNED : BLOCK_LEFT;
}

static bool close_block(void *context, uint64_t address, const struct block *block)
{
    const struct closing *closing = context;
    (void)address;
    if (block->is_freed || !is_own(closing->heap, block))
        return true;
    /* A block that may have been freed unseen must not be reported as a leak. */
    bool may_be_freed = allocator_set_has(closing->heap->unseen.freed, block->allocator);
    profile_remove(closing->profile, block->stack, block->size,
                   may_be_freed ? BLOCK_FORGOTTEN : end_of(closing, block));
    return true;
}

void heap_close(const struct catalog *catalog, struct heap *heap, struct heap_history *history,
                enum block_end end)
{
    struct closing closing = {.heap = heap, .profile = &history->profile, .end = end, .catalog = catalog};
    ledger_visit_own(&heap->ledger, close_block, &closing);
    ledger_clear(&heap->ledger);
    heap->freed_blocks = 0;
    heap->live_bytes = 0;
    heap->last_lifetime = 0;
    heap->is_complete = false;
}
