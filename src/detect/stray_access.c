/* heap-corruption and use-after-free, caught in the act by --guard. */
#include <inttypes.h>

#include "detect/detector.h"

void detect_stray_write(struct analysis *analysis, struct process *process, const struct event *event)
{
    struct catalog *catalog = analysis->catalog;
    const struct heap *heap = &process->space->heap;
    struct located_block found = {event->stray_write.block,
                                  ledger_find(&heap->ledger, event->stray_write.block)};
    if (!found.block || !heap_is_stray_access(heap, catalog, found, event->stray_write.address))
        return;
    /* An overflow that runs on reaches the next block from below. That is the same bug. */
    bool is_overflow = !found.block->is_freed && event->stray_write.address >= found.address;
    if (!is_overflow && event->stack && event->stack == process->space->overflow_writer)
        return;
    process->space->overflow_writer = is_overflow ? event->stack : process->space->overflow_writer;
    process->space->is_heap_broken = true;
    process->space->has_only_silent_damage = false;
    struct finding *finding = finding_begin_at(
        analysis, process, found.block->is_freed ? FINDING_USE_AFTER_FREE : FINDING_HEAP_CORRUPTION,
        found.block->stack);
    if (!finding)
        return;
    bool is_read = event->flags & STRAY_READ;
    const char *culprit = stack_culprit(catalog, event->stack),
               *origin = stack_culprit(catalog, found.block->stack);
    finding_describe_access(analysis, finding, found, event->stray_write.address);
    finding_set_stack(finding, STACK_MAIN, event->stack, is_read ? "Read" : "Written");
    finding_set_stack(finding, STACK_WRITE, is_read ? 0 : event->stack, "Written");
    finding->evidence =
        must_format("A hardware watchpoint on 0x%" PRIx64 " fired.", event->stray_write.address);
    if (found.block->is_freed) {
        finding->message =
            must_format("%s %s a %" PRIu64 "-byte block from %s, at offset %" PRId64 ", after %s freed it",
                        culprit, is_read ? "reads" : "writes to", finding->size, origin, finding->offset,
                        stack_culprit(catalog, found.block->free_stack));
        finding->hint = must_format(
            "Keep the block alive for as long as %s uses it, or drop the pointer at the free.", culprit);
    } else {
        finding->message =
            must_format("%s %s %s of a %" PRIu64 "-byte block from %s", culprit, is_read ? "reads" : "writes",
                        finding->offset < 0 ? "before the start" : "past the end", finding->size, origin);
        finding->hint = finding->offset < 0
                            ? must_format("Look in %s for an index that can be negative.", culprit)
                            : must_format("Make the block larger, or make %s %s less.", culprit,
                                          is_read ? "read" : "write");
    }
    finding_publish(analysis, finding);
}
