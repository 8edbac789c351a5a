/* heap-corruption: the allocator's own bytes were overwritten, most likely from the block before them. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "detect/detector.h"

/* The place of the crash varies from run to run. The block that overflows does not. */
static struct finding *begin(struct analysis *analysis, struct process *process, const struct block *block,
                             uint32_t stack)
{
    process->space->is_heap_broken = true;
    return finding_begin_at(analysis, process, FINDING_HEAP_CORRUPTION, block ? block->stack : stack);
}

static void describe_culprit(struct analysis *analysis, struct finding *finding, uint64_t address,
                             const struct block *block)
{
    finding->address = address;
    finding_describe_block(analysis, finding, block);
    finding_set_stack(finding, STACK_ALLOC, block->stack, "The block that overflowed was allocated");
    if (block->is_freed)
        finding_set_stack(finding, STACK_FREE, block->free_stack, "It has since been freed");
}

void detect_corruption(struct analysis *analysis, struct process *process, const struct event *damage,
                       const struct event *crash)
{
    if (process->space->is_heap_broken)
        return;
    struct catalog *catalog = analysis->catalog;
    const struct block *block = ledger_find(&process->space->heap.ledger, damage->damage.block);
    block = block && !block->is_partial ? block : NULL;
    uint32_t stack = crash ? crash->stack : damage->stack;
    struct finding *finding = begin(analysis, process, block, stack);
    if (!finding)
        return;

    finding_set_stack(finding, STACK_MAIN, stack, "The damage was found");
    finding->damaged_bytes = catalog_text(catalog, damage->damage.bytes);
    finding->abort_message =
        crash && crash->crash.abort_message ? catalog_text(catalog, crash->crash.abort_message) : NULL;
    if (block) {
        const char *origin = stack_culprit(catalog, block->stack);
        describe_culprit(analysis, finding, damage->damage.block, block);
        finding->message =
            must_format("something wrote past the end of a %" PRIu64 "-byte block from %s, over the "
                        "allocator's bytes at 0x%" PRIx64,
                        finding->size, origin, damage->damage.address);
        finding->hint =
            must_format("Compare the block's size with what is written to it; the call that found the "
                        "damage is a bystander. To catch the write itself, run again with --guard '%s'.",
                        origin);
    } else {
        finding->address = damage->damage.address;
        finding->message =
            must_format("the allocator's bytes at 0x%" PRIx64 " were overwritten, and no block "
                        "before them is on record",
                        damage->damage.address);
        finding->hint =
            must_copy("Either a write went below the start of the block after these bytes, or the "
                      "block before them is older than the tracing: `heapwarden run` sees them all.");
    }
    finding_publish(analysis, finding);
}

void detect_stray_write(struct analysis *analysis, struct process *process, const struct event *event)
{
    const struct heap *heap = &process->space->heap;
    const struct block *block = ledger_find(&heap->ledger, event->stray_write.block),
                       *next = ledger_find(&heap->ledger, event->stray_write.address);
    if (!block || block->is_freed)
        return;
    /* Allocators that keep no headers put the next block right there, and its owner may write to it. */
    bool may_be_neighbours =
        next ? !next->is_freed
             : !heap->is_complete && block->size % 8 == 0 &&
                   strcmp(catalog_allocator_name(analysis->catalog, block->allocator), "glibc") != 0;
    struct finding *finding = may_be_neighbours ? NULL : begin(analysis, process, block, 0);
    if (!finding)
        return;
    const char *writer = stack_culprit(analysis->catalog, event->stack);
    describe_culprit(analysis, finding, event->stray_write.block, block);
    finding_set_stack(finding, STACK_MAIN, event->stack, "Written");
    finding_set_stack(finding, STACK_WRITE, event->stack, "Written");
    finding->message = must_format("%s writes past the end of a %" PRIu64 "-byte block from %s", writer,
                                   finding->size, stack_culprit(analysis->catalog, block->stack));
    finding->hint = must_format("Make the block larger, or make %s write less.", writer);
    finding_publish(analysis, finding);
}
