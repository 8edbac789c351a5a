#include "allocators/glibc/usage.h"

#include <assert.h>

#include "allocators/glibc/chunk_walk.h"
#include "allocators/glibc/chunks.h"
#include "arch/processor.h"
#include "base/rounding.h"

#define PINS_SHOWN 5

/* In bytes. */
struct arena_usage {
    uint64_t in_use, free; /* whether resident or not */
    uint64_t kept;         /* free and resident */
    uint64_t trimmable;    /* the part of that which malloc_trim would return to the kernel */
};

/* The survey adds up "runs": rows of chunks that are all free, or all in use. A block in use "pins" the free
 * run below it, because glibc by itself returns memory only from the top of a heap. */
struct heap_survey {
    struct survey_tally *tally;
    struct arena_usage *arena; /* of the heap that is being walked */
    bool is_main_arena;
    struct address_range run; /* as far as it has been walked */
    bool is_run_free;
    /* The key is a stack in the upper half, or else a block size in the lower half. */
    struct ranked_sums pins;
};

/* The resident bytes in the whole pages of a free run. malloc_trim keeps the page with the links. */
static uint64_t count_trimmable(const struct heap_survey *survey, struct address_range run)
{
    uint64_t page = page_size();
    uint64_t start = round_up(run.start + CHUNK_TO_END_OF_LINKS, page);
    uint64_t end = round_down(run.end, page);
    return page_reader_count(survey->tally->reader, start, end).resident;
}

/* Adds the present run to the sums, and starts an empty one behind it. Returns the run's trimmable bytes. */
static uint64_t end_run(struct heap_survey *survey, bool is_top)
{
    struct address_range run = survey->run;
    struct arena_usage *arena = survey->arena;
    survey->run.start = run.end;
    if (!survey->is_run_free) {
        tally_claim(survey->tally, PART_HEAP_IN_USE, run);
        arena->in_use += run.end - run.start;
        return 0;
    }
    uint64_t resident = tally_claim(survey->tally, PART_HEAP_FREE, run).resident;
    /* malloc_trim leaves the top of every arena but the main one alone. */
    bool can_be_trimmed = !is_top || survey->is_main_arena;
    uint64_t in_whole_pages = can_be_trimmed ? count_trimmable(survey, run) : 0;
    uint64_t trimmable = MIN(resident, in_whole_pages);
    arena->free += run.end - run.start;
    arena->kept += resident;
    arena->trimmable += trimmable;
    return trimmable;
}

/* A pinning block is known by its stack where there is a ledger, and otherwise by its size. */
static void note_pin(struct heap_survey *survey, const struct glibc_chunk *chunk, uint64_t pinned_bytes)
{
    assert(!chunk->is_free);
    const struct ledger *ledger = survey->tally->options->ledger;
    const struct block *block = ledger ? ledger_find(ledger, chunk->start + CHUNK_TO_BLOCK) : NULL;
    uint64_t key = MIN(chunk->size - CHUNK_HEADER_SIZE, UINT32_MAX);
    if (block && !block->is_freed && block->stack)
        key = (uint64_t)block->stack << 32;
    ranked_sums_add(&survey->pins, key, (struct amount){.blocks = 1, .bytes = pinned_bytes});
}

static void add_chunk_to_run(void *context, const struct glibc_chunk *chunk)
{
    struct heap_survey *survey = context;
    if (chunk->is_free != survey->is_run_free) {
        uint64_t pinned_bytes = end_run(survey, /*is_top=*/false);
        if (pinned_bytes)
            note_pin(survey, chunk, pinned_bytes);
    }
    survey->is_run_free = chunk->is_free;
    survey->run.end = chunk->start + chunk->size;
    if (chunk->is_top)
        end_run(survey, /*is_top=*/true);
}

/* Returns whether it could walk all of the heap. What precedes the first chunk counts as in use, and so does
 * whatever follows the last one that was seen. */
static bool survey_heap(struct heap_survey *survey, struct chunk_walk *walk, const struct glibc_heap *heap)
{
    survey->run = (struct address_range){heap->start, heap->first_chunk};
    survey->is_run_free = false;
    bool is_whole = chunk_walk_heap(walk, heap, add_chunk_to_run, survey);
    end_run(survey, /*is_top=*/false);

    survey->run.end = heap->end;
    survey->is_run_free = false;
    end_run(survey, /*is_top=*/false);
    return is_whole;
}

static void add_arena_figures(struct survey_tally *tally, const struct arena_usage *usage, uint32_t number)
{
    if (!usage->in_use && !usage->free)
        return;
    tally_add_figure(tally, FIGURE_ARENA_IN_USE, usage->in_use, 0, number);
    tally_add_figure(tally, FIGURE_ARENA_FREE, usage->free, 0, number);
    tally_add_figure(tally, FIGURE_ARENA_KEPT, usage->kept, usage->trimmable, number);
}

static void add_pin_figures(struct survey_tally *tally, struct ranked_sums *pins)
{
    ranked_sums_keep_top(pins, PINS_SHOWN);
    vec_each(pin, &pins->sums) {
        uint32_t block_size = (uint32_t)pin->key;
        uint32_t stack = (uint32_t)(pin->key >> 32);
        tally_add_figure(tally, FIGURE_PINNED, pin->amount.bytes, pin->amount.blocks, block_size);
        tally->figures.items[tally->figures.count - 1].stack = stack;
    }
}

/* The arena's place in the ring, where the main one is 0. */
static size_t number_of_arena(const struct arenas *arenas, uint64_t bins)
{
    size_t number = 0;
    while (number + 1 < arenas->bins.count && arenas->bins.items[number] != bins)
        number++;
    assert(arenas->bins.items[number] == bins);
    return number;
}

static void survey_arenas(struct survey_tally *tally, struct chunk_walk *walk)
{
    const u64_vec *bins = &walk->arenas.bins;
    struct arena_usage *usage = must_alloc(bins->count * sizeof(*usage));
    struct heap_survey survey = {.tally = tally};
    bool is_whole = true;
    vec_each(heap, &walk->heaps) {
        size_t number = number_of_arena(&walk->arenas, heap->bins);
        survey.arena = &usage[number];
        survey.is_main_arena = number == 0;
        if (!tally_is_late(tally) && !survey_heap(&survey, walk, heap))
            is_whole = false;
        vec_push(&tally->walked_heaps, (struct address_range){heap->start, heap->end});
    }
    bool has_missed_main_heap =
        !usage[0].in_use && page_reader_word(tally->reader, bins->items[0] + ARENA_SYSTEM_BYTES);
    if (!is_whole || has_missed_main_heap)
        tally->unreadable_heap = &glibc_allocator;

    for (uint32_t number = 0; number < bins->count; number++)
        add_arena_figures(tally, &usage[number], number);
    add_pin_figures(tally, &survey.pins);
    ranked_sums_free(&survey.pins);
    free(usage);
}

bool glibc_survey_heaps(struct survey_tally *tally)
{
    struct chunk_walk walk =
        chunk_walk_begin(&tally->process->image, tally->memory, tally->reader, &tally->areas);
    bool is_in_use = walk.arenas.bins.count > 0;
    if (is_in_use)
        survey_arenas(tally, &walk);
    chunk_walk_end(&walk);
    return is_in_use;
}

/* Whether a chunk that looks in use is really in a tcache. Only the ledger can tell, and only if it has every
 * call. A chunk that it does not know is older than the tracing, or newer than our last event. */
static bool is_in_tcache(const struct root_search *search, const struct glibc_chunk *chunk)
{
    const struct heap *heap = &search->space->heap;
    const struct block *block = ledger_find(&heap->ledger, chunk->start + CHUNK_TO_BLOCK);
    if (!search->is_still || !block || !block->is_freed)
        return false;
    return !block->is_unsure && !heap_may_have_reused(heap, block);
}

static void add_chunk_if_dead(void *context, const struct glibc_chunk *chunk)
{
    struct dead_list *dead = context;
    if (!chunk->is_free && !is_in_tcache(dead->search, chunk))
        return;
    /* The first word of a chunk belongs to the block below it, and so this block has the next chunk's. */
    uint64_t end = chunk->start + chunk->size;
    dead_list_add(dead, chunk->start + CHUNK_TO_HEADER, chunk->is_top ? end : end + CHUNK_TO_HEADER);
}

void glibc_add_dead_memory(struct dead_list *dead)
{
    const struct root_search *search = dead->search;
    struct chunk_walk walk =
        chunk_walk_begin(&search->process->image, search->memory, search->reader, search->areas);
    /* An arena's links point at free chunks, and so into the last word of the live block below each. They
     * would make such a block look reachable. */
    int64_t first_link = walk.arenas.have_fast_bins ? ARENA_FIRST_FAST_BIN : ARENA_TOP;
    vec_each(bins, &walk.arenas.bins)
        dead_list_add(dead, *bins + (uint64_t)first_link, *bins + ARENA_NEXT);
    vec_each(heap, &walk.heaps)
        chunk_walk_heap(&walk, heap, add_chunk_if_dead, dead);
    chunk_walk_end(&walk);
}
