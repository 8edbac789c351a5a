#include "examine/leak_roots.h"

#include "arch/processor.h"
#include "examine/glibc_census.h"
#include "examine/glibc_chunks.h"
#include "examine/seen_threads.h"
#include "target/thread_layout.h"

struct dead_list {
    const struct root_search *search;
    range_vec ranges;
};

static void add_dead(struct dead_list *dead, uint64_t start, uint64_t end)
{
    size_t count = dead->ranges.count;
    if (count && dead->ranges.items[count - 1].end == start)
        dead->ranges.items[count - 1].end = end;
    else if (start < end)
        vec_push(&dead->ranges, (struct address_range){start, end});
}

/* A chunk in use that the ledger does not know is older than the tracing, or newer than our last event. Its
 * block also has the first word of the next chunk. */
static void take_chunk(void *context, const struct glibc_chunk *chunk)
{
    struct dead_list *dead = context;
    const struct heap *heap = &dead->search->space->heap;
    const struct block *block =
        chunk->is_free ? NULL : ledger_find(&heap->ledger, chunk->start + 2 * CHUNK_HEADER);
    bool is_cached = block && block->is_freed && dead->search->is_still && !block->is_unsure &&
                     !heap_may_have_reused(heap, block);
    if (chunk->is_free || is_cached)
        add_dead(dead, chunk->start + CHUNK_HEADER,
                 chunk->start + chunk->size + (chunk->is_top ? 0 : CHUNK_HEADER));
}

/* An arena points at free chunks, which start in the last word of the block before. */
static void add_glibc(struct dead_list *dead)
{
    const struct root_search *search = dead->search;
    struct glibc_census census =
        glibc_census_begin(&search->process->image, search->memory, search->reader, search->areas);
    vec_each(bins, &census.arenas.bins)
        add_dead(dead, *bins + (uint64_t)(census.arenas.have_fast_bins ? ARENA_FIRST_FAST_BIN : ARENA_TOP),
                 *bins + ARENA_NEXT);
    vec_each(heap, &census.heaps)
        glibc_census_walk(&census, heap, take_chunk, dead);
    glibc_census_end(&census);
}

/* These two never give addresses back to the kernel, so nothing else can have been mapped there since. */
static bool add_freed_block(void *context, uint64_t address, const struct block *block)
{
    struct dead_list *dead = context;
    const char *allocator =
        block->is_freed ? catalog_allocator_name(dead->search->catalog, block->allocator) : "";
    if ((!strcmp(allocator, "tcmalloc") || !strcmp(allocator, "jemalloc")) && !block->is_unsure &&
        !heap_may_have_reused(&dead->search->space->heap, block))
        add_dead(dead, address, address + block->size / 8 * 8);
    return true;
}

/* A thread that runs may have gone deeper since, and one on another stack still has frames on its own. */
static void add_stacks(struct dead_list *dead)
{
    const struct root_search *search = dead->search;
    vec_each(thread, search->threads) {
        uint64_t sp = thread->registers[processor->sp];
        const struct memory_area *area = area_list_find(search->areas, sp);
        struct address_range stack =
            area && !strcmp(area->path, "[stack]")
                ? (struct address_range){area->start, area->end}
                : thread_stack_of(search->reader,
                                  thread_control_block(search->memory, thread->thread_pointer));
        if ((search->is_still || thread_is_asleep(thread)) && sp > stack.start + processor->red_zone &&
            sp < stack.end)
            add_dead(dead, stack.start, (sp - processor->red_zone) / 8 * 8);
    }
    map_each(entry, &search->space->ended_threads) {
        uint64_t block = thread_control_block(search->memory, entry->key);
        struct address_range stack = thread_stack_of(search->reader, block);
        if (stack.end && glibc_thread_fate(search->reader, block) != THREAD_RUNNING)
            add_dead(dead, stack.start, block);
    }
}

range_vec find_dead_memory(const struct root_search *search)
{
    struct dead_list dead = {.search = search};
    add_glibc(&dead);
    add_stacks(&dead);
    if (search->is_still)
        ledger_visit_in_order(&search->space->heap.ledger, add_freed_block, &dead);
    vec_sort(&dead.ranges, compare_u64);
    return dead.ranges;
}
