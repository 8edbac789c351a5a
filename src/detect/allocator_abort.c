/* A crash inside an allocator. It is put down to an unverified free, or to damage in the heap, if there is
 * any. allocator-abort is what is left when neither explains it.
 *
 * A program may handle a fault inside its allocator and go on, as it does when a garbage collector has
 * protected a page. So a handled fault is kept, and is judged only if the process then dies of it. */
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
    facts->may_be_in_python_pool = may_use_python_pools(analysis->model, process, crash);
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

static void judge_crash(struct analysis *analysis, struct process *process, const struct event *crash)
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

/* Whether the crash is that fault once more: its handler has given up, or has let it happen again. */
static bool is_death_by(const struct catalog *catalog, const struct event *fault, const struct event *crash)
{
    bool is_fatal_fault = crash->flags & CRASH_FAULT && crash->flags & CRASH_FATAL;
    if (!is_fatal_fault || !(fault->flags & CRASH_FAULT) || crash->tid != fault->tid)
        return false;
    return crash->crash.fault_address == fault->crash.fault_address &&
           stack_frame_id(catalog, crash->stack) == stack_frame_id(catalog, fault->stack);
}

bool detect_allocator_crash(struct analysis *analysis, struct process *process, const struct event *crash)
{
    struct handled_fault *handled = &process->handled_fault;
    if (crash->flags & CRASH_BY_HEAPWARDEN)
        return false;
    /* The handler may have allocated since, so what was found at the fault itself is the better evidence. */
    if (is_death_by(analysis->catalog, &handled->crash, crash)) {
        process->damage = handled->damage;
        judge_crash(analysis, process, &handled->crash);
        process->has_crash_finding = true;
        return true;
    }
    if (!(crash->flags & CRASH_IN_ALLOCATOR))
        return false;
    bool is_handled = crash->flags & CRASH_FAULT && !(crash->flags & CRASH_FATAL);
    if (is_handled)
        *handled = (struct handled_fault){.crash = *crash, .damage = process->damage};
    else
        judge_crash(analysis, process, crash);
    return true;
}
