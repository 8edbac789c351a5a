#include "examine/memory/leak_roots.h"

#include "arch/processor.h"
#include "examine/threads/seen_threads.h"
#include "target/thread_layout.h"

void dead_list_add(struct dead_list *dead, uint64_t start, uint64_t end)
{
    size_t count = dead->ranges.count;
    if (count && dead->ranges.items[count - 1].end == start)
        dead->ranges.items[count - 1].end = end;
    else if (start < end)
        vec_push(&dead->ranges, (struct address_range){start, end});
}

/* A freed block is dead only if its allocator cannot have unmapped it, so that nothing else can lie there
 * now. */
static bool add_freed_block(void *context, uint64_t address, const struct block *block)
{
    struct dead_list *dead = context;
    const struct root_search *search = dead->search;
    if (!block->is_freed || block->is_unsure || heap_may_have_reused(&search->space->heap, block))
        return true;
    if (allocator_kind_of(search->catalog, block->allocator)->traits.keeps_address_space)
        dead_list_add(dead, address, address + block->size / 8 * 8);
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
            dead_list_add(dead, stack.start, (sp - processor->red_zone) / 8 * 8);
    }
    map_each(entry, &search->space->ended_threads) {
        uint64_t block = thread_control_block(search->memory, entry->key);
        struct address_range stack = thread_stack_of(search->reader, block);
        if (stack.end && glibc_thread_fate(search->reader, block) != THREAD_RUNNING)
            dead_list_add(dead, stack.start, block);
    }
}

range_vec find_dead_memory(const struct root_search *search)
{
    struct dead_list dead = {.search = search};
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++)
        if ((*kind)->blocks.add_dead_memory)
            (*kind)->blocks.add_dead_memory(&dead);
    add_stacks(&dead);
    if (search->is_still)
        ledger_visit_in_order(&search->space->heap.ledger, add_freed_block, &dead);
    vec_sort(&dead.ranges, compare_u64);
    return dead.ranges;
}
