#include "model/heap.h"

#define LIVES_PREFETCHED 8

void heap_books_free(struct heap_books *books)
{
    profile_free(&books->profile);
    free(books->lives);
    map_free(&books->alignments);
}

const struct life *heap_find_life(const struct heap_books *books, uint32_t number)
{
    return number && books->lives[number % LIVES_KEPT].number == number ? &books->lives[number % LIVES_KEPT]
                                                                        : NULL;
}

uint64_t heap_time_of(uint32_t tick, uint64_t now)
{
    return now - (uint32_t)(now / TICK - tick) * TICK;
}

static bool is_own(const struct heap *heap, const struct block *block)
{
    return block->generation == heap->ledger.generation && !block->is_partial;
}

static void end_life(struct heap *heap, struct heap_books *books, uint64_t address, const struct block *block,
                     enum block_end end)
{
    ledger_track_extent(&heap->ledger, address, block->size, false);
    if (is_own(heap, block)) {
        profile_remove(&books->profile, block->stack, block->size, end);
        heap->live_bytes -= block->size;
    }
}

/* A block has no room for it, and one stack nearly always asks for the same. */
static void note_alignment(struct heap_books *books, const struct event *event)
{
    struct map_entry *entry = map_put(&books->alignments, event->stack + 1ULL);
    uint8_t log = event_alignment_log(event);
    entry->value = log && (!entry->value || entry->value == log) ? log : UINT8_MAX;
}

uint64_t heap_alignment_of(const struct heap_books *books, const struct block *block)
{
    uint64_t log = map_get(&books->alignments, block->stack + 1ULL);
    return log && log != UINT8_MAX ? 1ULL << log : 0;
}

bool heap_may_have_reused(const struct heap *heap, const struct block *block)
{
    return allocator_set_has(heap->unseen.did_anything, block->allocator) ||
           (heap->unseen.reused_up_to && block->allocator == heap->unseen.reused_by &&
            (int32_t)(heap->unseen.reused_up_to - block->life) >= 0);
}

void heap_allocate(struct heap *heap, struct heap_books *books, const struct event *event, bool is_unsure)
{
    if (event->detail >= API_NEW_ALIGNED)
        note_alignment(books, event);
    bool is_new;
    struct block *block = ledger_put(&heap->ledger, event->address, &is_new);
    if (block->is_freed) {
        heap->freed_blocks--;
    } else if (!is_new) {
        /* Its heap was destroyed whole, or one allocator carves its blocks out of another's. */
        end_life(heap, books, event->address, block, BLOCK_FORGOTTEN);
        if (block->allocator != event->allocator) {
            is_unsure = true;
            heap->is_complete = false;
        }
    }
    *block = (struct block){
        .size = MIN(event->size, BLOCK_MAX_SIZE),
        .offset = block->offset,
        .api = event->detail,
        .is_unsure = is_unsure,
        .generation = heap->ledger.generation,
        .stack = event->stack,
        .tick = (uint32_t)(event->time / TICK),
        .tid = event->tid,
        .allocator = event->allocator,
        .life = block->life,
    };
    ledger_track_extent(&heap->ledger, event->address, block->size, true);
    profile_add(&books->profile, event->stack, block->size, event->time);
    heap->live_bytes += block->size;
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
    bool is_recent = block->is_freed && eviction->newest - block->life < eviction->max_age;
    eviction->kept += is_recent;
    return is_recent || !block->is_freed;
}

static void evict_old_frees(struct heap *heap, const struct heap_books *books)
{
    struct eviction eviction = {books->last_life, FREED_BLOCKS_KEPT, 0};
    ledger_filter(&heap->ledger, is_worth_keeping, &eviction);
    heap->freed_blocks = eviction.kept;
    heap->is_complete = false;
}

static enum block_end how_it_ended(const struct life *life)
{
    return life->free_tick - life->block.tick < SHORT_LIFE / TICK ? BLOCK_FREED_SOON : BLOCK_FREED;
}

void heap_release(struct heap *heap, struct heap_books *books, const struct event *event, bool is_unsure)
{
    bool is_new;
    struct block *block = ledger_put(&heap->ledger, event->address, &is_new);
    if (block->is_freed && !block->is_unsure && !heap_may_have_reused(heap, block))
        return; /* a double free: the first stays on record */
    heap->freed_blocks += !block->is_freed;
    if (is_new || block->is_freed)
        *block = (struct block){.offset = block->offset, .is_partial = true, .allocator = event->allocator};

    if (!books->lives)
        books->lives = must_alloc(LIVES_KEPT * sizeof(*books->lives));
    books->last_life += books->last_life == UINT32_MAX ? 2 : 1;
    struct life *life = &books->lives[books->last_life % LIVES_KEPT];
    __builtin_prefetch(&books->lives[(books->last_life + LIVES_PREFETCHED) % LIVES_KEPT], 1);
    *life = (struct life){event->address, *block,     books->last_life,
                          event->stack,   event->tid, (uint32_t)(event->time / TICK)};
    end_life(heap, books, event->address, block, how_it_ended(life));
    block->is_freed = true;
    block->is_unsure |= is_unsure;
    block->free_stack = event->stack;
    block->life = life->number;
    if (heap->freed_blocks > 2 * FREED_BLOCKS_KEPT)
        evict_old_frees(heap, books);
}

void heap_undo_release(struct heap *heap, struct heap_books *books, uint64_t address)
{
    struct block *block = ledger_edit(&heap->ledger, address);
    if (!block || !block->is_freed)
        return;
    const struct life *life = heap_find_life(books, block->life);
    heap->freed_blocks--;
    if (!life || block->is_partial) {
        ledger_remove(&heap->ledger, address);
        heap->is_complete = false;
        return;
    }
    *block = life->block;
    ledger_track_extent(&heap->ledger, address, block->size, true);
    if (is_own(heap, block)) {
        profile_restore(&books->profile, block->stack, block->size, how_it_ended(life));
        heap->live_bytes += block->size;
    }
}

void heap_undo_allocation(struct heap *heap, struct heap_books *books, uint64_t address)
{
    const struct block *block = ledger_find(&heap->ledger, address);
    if (!block)
        return;
    if (block->is_freed)
        heap->freed_blocks--;
    else
        end_life(heap, books, address, block, BLOCK_NEVER_WAS);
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

static void reset_allocator(struct heap *heap, struct heap_books *books, uint32_t allocator)
{
    struct reset reset = {heap, .allocator = allocator};
    ledger_filter(&heap->ledger, survives_reset, &reset);
    vec_each(address, &reset.live) {
        end_life(heap, books, *address, ledger_find(&heap->ledger, *address), BLOCK_FREED);
        ledger_remove(&heap->ledger, *address);
    }
    vec_free(&reset.live);
}

void heap_note_unseen_call(struct heap *heap, struct heap_books *books, const struct event *event)
{
    struct unseen_work *unseen = &heap->unseen;
    uint64_t bit = 1ULL << event->allocator % 64;
    if (event->detail == UNSEEN_RESET) {
        reset_allocator(heap, books, event->allocator);
    } else if (event->detail == UNSEEN_REUSE) {
        unseen->reused_by = event->allocator;
        unseen->reused_up_to = books->last_life;
    } else {
        unseen->freed[event->allocator / 64] |= bit;
        unseen->did_anything[event->allocator / 64] |= event->detail == UNSEEN_ANYTHING ? bit : 0;
    }
}

void heap_fork(struct heap *child, struct heap *parent)
{
    *child = (struct heap){
        .unseen = parent->unseen, .freed_blocks = parent->freed_blocks, .is_complete = parent->is_complete};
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

void heap_close(struct heap *heap, struct heap_books *books, enum block_end end)
{
    ledger_visit_own(&heap->ledger, close_block, &(struct closing){heap, &books->profile, end});
    ledger_clear(&heap->ledger);
    heap->freed_blocks = heap->live_bytes = 0;
    heap->is_complete = false;
}
