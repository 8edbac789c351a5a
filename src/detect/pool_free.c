/* double-free and invalid-free in a declared pool. An unknown pointer is no error there: the pool may have
 * functions that were not declared. */
#include <inttypes.h>

#include "base/text.h"
#include "detect/detector.h"

static struct finding *begin(struct analysis *analysis, const struct process *process, enum finding_kind kind,
                             const struct event *event, const struct block *block)
{
    struct finding *finding = finding_begin_at(analysis, process, kind, event->stack);
    if (!finding)
        return NULL;
    finding->address = event->heap.address;
    finding->allocator = catalog_allocator_name(analysis->catalog, block->allocator);
    finding->size = block->size;
    finding->has_size = true;
    finding_set_stack(finding, STACK_MAIN, event->stack,
                      kind == FINDING_DOUBLE_FREE ? "Freed again" : "Freed");
    finding_set_stack(finding, STACK_ALLOC, block->stack, "Allocated");
    return finding;
}

static void report_double_free(struct analysis *analysis, const struct process *process,
                               const struct event *event, const struct block *block)
{
    struct finding *finding = begin(analysis, process, FINDING_DOUBLE_FREE, event, block);
    if (!finding)
        return;
    finding_set_stack(finding, STACK_FREE, block->free_stack, "First freed");
    finding->message = must_format("%s gives the pool %s a block that %s already freed",
                                   stack_culprit(analysis->catalog, event->stack), finding->allocator,
                                   stack_culprit(analysis->catalog, block->free_stack));
    finding->hint = must_copy("Give the block one owner. If the pool has another function that hands blocks "
                              "out, declare that too.");
    finding_publish(analysis, finding);
}

static void report_interior(struct analysis *analysis, const struct process *process,
                            const struct event *event, struct located_block container)
{
    struct finding *finding = begin(analysis, process, FINDING_INVALID_FREE, event, container.block);
    if (!finding)
        return;
    uint64_t distance = event->heap.address - container.address;
    finding->region = "interior";
    finding->message = must_format(
        "%s gives the pool %s a pointer %" PRIu64 " byte%s into a %" PRIu64 "-byte block from %s",
        stack_culprit(analysis->catalog, event->stack), finding->allocator, distance, text_plural(distance),
        finding->size, stack_culprit(analysis->catalog, container.block->stack));
    finding->hint = must_copy("Free the pointer that the pool returned, and advance a copy.");
    finding_publish(analysis, finding);
}

void detect_bad_pool_free(struct analysis *analysis, const struct process *process, const struct event *event)
{
    const struct heap *pools = &process->space->pools;
    const struct block *block = ledger_find(&pools->ledger, event->heap.address);
    struct located_block found = block ? (struct located_block){event->heap.address, block}
                                       : ledger_find_container(&pools->ledger, event->heap.address);
    if (!found.block || found.block->allocator != event->heap.allocator || found.block->is_unsure ||
        found.block->is_partial || heap_may_have_reused(pools, found.block))
        return;
    if (!block)
        report_interior(analysis, process, event, found);
    else if (block->is_freed)
        report_double_free(analysis, process, event, block);
}
