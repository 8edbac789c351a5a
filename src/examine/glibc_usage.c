#include "examine/glibc_usage.h"

#include "arch/processor.h"
#include "examine/glibc_chunks.h"

/* malloc_trim keeps a free chunk's links. */
#define FREE_CHUNK_HEAD 48
#define PINS_SHOWN 5

struct arena_usage {
    uint64_t in_use, free, kept, trimmable;
};

struct heap_walk {
    struct survey_tally *tally;
    struct arena_usage *arena;
    bool is_main;
    struct address_range run; /* of chunks that are all free, or all in use */
    bool is_run_free;
    struct ranked_sums pins;
};

/* Returns what malloc_trim could return of it. That leaves the top of every arena but the main one. */
static uint64_t end_run(struct heap_walk *walk, bool is_top)
{
    struct address_range run = walk->run;
    uint64_t resident =
        tally_claim(walk->tally, walk->is_run_free ? PART_HEAP_FREE : PART_HEAP_IN_USE, run).resident;
    walk->run.start = run.end;
    *(walk->is_run_free ? &walk->arena->free : &walk->arena->in_use) += run.end - run.start;
    if (!walk->is_run_free)
        return 0;
    uint64_t first_page = (run.start + FREE_CHUNK_HEAD + page_size() - 1) / page_size() * page_size();
    uint64_t trimmable = is_top && !walk->is_main
                             ? 0
                             : MIN(resident, page_reader_count(walk->tally->reader, first_page,
                                                               run.end / page_size() * page_size())
                                                 .resident);
    walk->arena->kept += resident;
    walk->arena->trimmable += trimmable;
    return trimmable;
}

/* By the block's stack where there is a ledger, and else by its size. */
static void note_pin(struct heap_walk *walk, const struct glibc_chunk *chunk, uint64_t pinned)
{
    const struct ledger *ledger = walk->tally->options->ledger;
    const struct block *block = ledger ? ledger_find(ledger, chunk->start + 2 * CHUNK_HEADER) : NULL;
    uint64_t key = block && !block->is_freed && block->stack ? (uint64_t)block->stack << 32
                                                             : MIN(chunk->size - CHUNK_HEADER, UINT32_MAX);
    ranked_sums_add(&walk->pins, key, (struct amount){1, pinned});
}

static void take_chunk(void *context, const struct glibc_chunk *chunk)
{
    struct heap_walk *walk = context;
    if (chunk->is_free != walk->is_run_free) {
        uint64_t pinned = end_run(walk, false);
        if (pinned)
            note_pin(walk, chunk, pinned);
    }
    walk->is_run_free = chunk->is_free;
    walk->run.end = chunk->start + chunk->size;
    if (chunk->is_top)
        end_run(walk, true);
}

static void walk_heap(struct heap_walk *walk, struct glibc_census *census, const struct glibc_heap *heap)
{
    walk->run = (struct address_range){heap->start, heap->first_chunk};
    walk->is_run_free = false;
    walk->tally->is_torn |= glibc_census_walk(census, heap, take_chunk, walk) < heap->end;
    end_run(walk, false);
    walk->run.end = heap->end;
    walk->is_run_free = false;
    end_run(walk, false);
}

void survey_glibc_heaps(struct survey_tally *tally, struct glibc_census *census)
{
    const u64_vec *bins = &census->arenas.bins;
    struct arena_usage *usage = must_alloc((bins->count + 1) * sizeof(*usage));
    struct map numbers = {0};
    struct heap_walk walk = {.tally = tally};
    vec_each(arena, bins)
        map_put(&numbers, *arena)->value = (uint64_t)(arena - bins->items);
    vec_each(heap, &census->heaps) {
        walk.arena = &usage[map_get(&numbers, heap->bins)];
        walk.is_main = walk.arena == usage;
        if (!tally_is_late(tally))
            walk_heap(&walk, census, heap);
    }
    tally->is_torn |= bins->count && !usage[0].in_use &&
                      page_reader_word(tally->reader, bins->items[0] + ARENA_SYSTEM_BYTES);
    for (uint32_t i = 0; i < bins->count; i++) {
        if (!usage[i].in_use && !usage[i].free)
            continue;
        tally_add_figure(tally, FIGURE_ARENA_IN_USE, usage[i].in_use, 0, i);
        tally_add_figure(tally, FIGURE_ARENA_FREE, usage[i].free, 0, i);
        tally_add_figure(tally, FIGURE_ARENA_KEPT, usage[i].kept, usage[i].trimmable, i);
    }
    ranked_sums_keep_top(&walk.pins, PINS_SHOWN);
    vec_each(pin, &walk.pins.sums) {
        tally_add_figure(tally, FIGURE_PINNED, pin->amount.bytes, pin->amount.blocks, (uint32_t)pin->key);
        tally->figures.items[tally->figures.count - 1].stack = (uint32_t)(pin->key >> 32);
    }
    ranked_sums_free(&walk.pins);
    map_free(&numbers);
    free(usage);
}
