/* double-free and invalid-free in a pool that the user has declared with --allocator. An unknown pointer is
 * no error there, because the pool may have functions that were not declared. */
#include "detect/detector.h"

static struct finding *begin_pool_finding(struct analysis *analysis, const struct process *process,
                                          enum finding_kind kind, const struct event *release,
                                          const struct block *block)
{
    struct finding *finding = finding_begin_at(analysis, process, kind, release->stack);
    if (!finding)
        return NULL;
    finding->address = release->heap.address;
    finding->allocator = block->allocator;
    finding->size = block->size;
    finding->has_size = true;
    finding->stacks[STACK_MAIN].stack = release->stack;
    finding->stacks[STACK_ALLOC].stack = block->stack;
    return finding;
}

static void report_double_free(struct analysis *analysis, const struct process *process,
                               const struct event *release, const struct block *block)
{
    struct finding *finding = begin_pool_finding(analysis, process, FINDING_DOUBLE_FREE, release, block);
    if (!finding)
        return;
    finding->stacks[STACK_FREE].stack = block->free_stack;
    finding->facts.double_free.is_in_pool = true;
    finding_publish(analysis, finding, FACTS_DOUBLE_FREE);
}

static void report_interior_pointer(struct analysis *analysis, const struct process *process,
                                    const struct event *release, struct located_block container)
{
    struct finding *finding =
        begin_pool_finding(analysis, process, FINDING_INVALID_FREE, release, container.block);
    if (!finding)
        return;
    finding->facts.invalid_free =
        (struct invalid_free_facts){.is_in_pool = true,
                                    .place = POINTER_INSIDE_BLOCK,
                                    .offset = release->heap.address - container.address};
    finding_publish(analysis, finding, FACTS_INVALID_FREE);
}

/* Whether the block is of the pool that is being called, and all that happened to it was seen. */
static bool is_reliable(const struct heap *pools, const struct event *release, const struct block *block)
{
    if (block->allocator != release->heap.allocator)
        return false;
    return !block->is_unsure && !block->is_partial && !heap_may_have_reused(pools, block);
}

void detect_bad_pool_free(struct analysis *analysis, const struct process *process,
                          const struct event *release)
{
    const struct heap *pools = &process->space->pools;
    const struct block *block = ledger_find(&pools->ledger, release->heap.address);
    if (block) {
        if (block->is_freed && is_reliable(pools, release, block))
            report_double_free(analysis, process, release, block);
        return;
    }
    struct located_block container = ledger_find_container(&pools->ledger, release->heap.address);
    if (container.block && is_reliable(pools, release, container.block))
        report_interior_pointer(analysis, process, release, container);
}
