/* A crash inside an allocator. It is put down to an unverified free, or to damage in the heap, if there is
 * any. allocator-abort is what is left when neither explains it. */
#include "detect/common_facts.h"
#include "detect/detector.h"

/* The loaded libraries that are nothing but an allocator. */
static u32_vec list_allocator_libraries(const struct catalog *catalog, const struct space *space)
{
    u32_vec libraries = {0};
    vec_each(mapping, &space->mappings)
        if (!mapping->is_later_part && catalog_module(catalog, mapping->module)->flags & MODULE_ALLOCATOR)
            vec_push(&libraries, mapping->module);
    return libraries;
}

static void report_abort(struct analysis *analysis, const struct process *process, const struct event *crash)
{
    const struct space *space = process->space;
    struct finding *finding = finding_begin_at(analysis, process, FINDING_ALLOCATOR_ABORT, crash->stack);
    if (!finding)
        return;
    finding->address = crash->crash.pointer;
    finding->signal = crash->crash.signal;
    finding->abort_message = crash->crash.message;
    finding->stacks[STACK_MAIN].stack = crash->stack;
    const struct block *block = ledger_find(&space->heap.ledger, crash->crash.pointer);
    if (block)
        finding_set_block(analysis, finding, block);

    struct allocator_abort_facts *facts = &finding->facts.allocator_abort;
    facts->is_history_complete = space->heap.is_complete;
    facts->may_be_in_python_pool = may_use_python_pools(analysis->model, process);
    /* With the whole history, a block from another allocator would have been noticed at the free. */
    if (!space->heap.is_complete)
        facts->allocator_libraries = list_allocator_libraries(analysis->catalog, space);
    finding_publish(analysis, finding, FACTS_ALLOCATOR_ABORT);
}

/* Returns whether the thread died in a free that could not be judged before, and that now proves wrong. */
static bool detect_wrong_free_behind_crash(struct analysis *analysis, struct process *process,
                                           const struct event *crash)
{
    const struct unverified_free *unverified = &process_thread(process, crash->tid)->unverified_free;
    bool died_in_that_free = crash->crash.pointer && unverified->release.heap.address == crash->crash.pointer;
    return died_in_that_free && detect_fatal_free(analysis, process, unverified);
}

void detect_allocator_crash(struct analysis *analysis, struct process *process, const struct event *crash)
{
    /* After one error in the heap has been reported, this is only its consequence. */
    if (process->space->is_heap_broken)
        return;
    bool is_explained = detect_wrong_free_behind_crash(analysis, process, crash) ||
                        detect_damage_behind_crash(analysis, process, crash);
    if (!is_explained)
        report_abort(analysis, process, crash);
    process->space->is_heap_broken = true;
}
