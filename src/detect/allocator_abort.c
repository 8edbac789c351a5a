/* The allocator killed the process. allocator-abort is what is left when nothing explains that. */
#include <signal.h>

#include "base/text.h"
#include "detect/detector.h"

static void add_other_allocator(const struct catalog *catalog, const struct space *space,
                                struct finding *finding)
{
    vec_each(mapping, &space->mappings)
        if (!space->heap.is_complete && !mapping->is_later_part &&
            catalog_module(catalog, mapping->module)->flags & MODULE_ALLOCATOR)
            text_append(&finding->hint,
                        " %s is loaded beside libc, so this may be one allocator's block given to another.",
                        catalog_module_name(catalog, mapping->module));
}

static void report_abort(struct analysis *analysis, const struct process *process, const struct event *event)
{
    struct catalog *catalog = analysis->catalog;
    struct finding *finding = finding_begin_at(analysis, process, FINDING_ALLOCATOR_ABORT, event->stack);
    if (!finding)
        return;
    finding->address = event->crash.pointer;
    finding->signal = event->crash.signal;
    finding_set_stack(finding, STACK_MAIN, event->stack, "It happened");
    finding->message =
        must_format("the allocator %s ", event->crash.signal == SIGABRT ? "aborted" : "crashed");
    if (stack_skip_runtime(catalog, event->stack))
        text_append(&finding->message, "in a call from %s", stack_culprit(catalog, event->stack));
    else
        text_append(&finding->message, "in a call from the C library");
    if (event->crash.message) {
        finding->abort_message = catalog_text(catalog, event->crash.message);
        text_append(&finding->message, ": %s", finding->abort_message);
    }
    const struct block *block = ledger_find(&process->space->heap.ledger, event->crash.pointer);
    if (block)
        finding_describe_block(analysis, finding, block);
    finding->hint = must_copy(
        process->space->heap.is_complete
            ? "Every call was valid, so something wrote to memory that it did not own: a freed block, or "
              "past "
              "the end of a live one. AddressSanitizer finds such a write, where a rebuild is possible."
            : "The cause may be older than the tracing. `heapwarden run` sees the history of every block.");
    add_other_allocator(catalog, process->space, finding);
    finding_hint_at_pymalloc(analysis, process, finding);
    finding_publish(analysis, finding);
}

void detect_allocator_crash(struct analysis *analysis, struct process *process, const struct event *event)
{
    if (process->space->is_heap_broken)
        return;
    const struct unverified_free *unverified_free = &process_thread(process, event->tid)->unverified_free;
    bool is_unverified =
        event->crash.pointer && unverified_free->release.heap.address == event->crash.pointer;
    if (!is_unverified || !detect_fatal_free(analysis, process, unverified_free)) {
        if (process->damage.damage.address && process->damage.tid == event->tid)
            detect_damage(analysis, process, &process->damage, event);

        else
            report_abort(analysis, process, event);
    }
    process->space->is_heap_broken = true;
}
