/* heap-corruption and use-after-free, as a hardware watchpoint of --guard catches the access itself. */
#include "allocators/allocator.h"
#include "detect/common_facts.h"
#include "detect/detector.h"

static void report_access(struct analysis *analysis, const struct process *process,
                          const struct event *access, struct located_block watched)
{
    enum finding_kind kind = watched.block->is_freed ? FINDING_USE_AFTER_FREE : FINDING_HEAP_CORRUPTION;
    struct finding *finding = finding_begin_at(analysis, process, kind, watched.block->stack);
    if (!finding)
        return;
    struct watched_access_facts *facts = &finding->facts.watched_access;
    facts->address = access->stray_write.address;
    facts->is_read = access->flags & STRAY_READ;
    finding_set_access(analysis, finding, watched, facts->address);
    finding->stacks[STACK_MAIN].stack = access->stack;
    if (!facts->is_read)
        finding->stacks[STACK_WRITE].stack = access->stack;
    finding_publish(analysis, finding, FACTS_WATCHED_ACCESS);
}

void detect_stray_access(struct analysis *analysis, struct process *process, const struct event *access)
{
    struct space *space = process->space;
    uint64_t address = access->stray_write.address;
    struct located_block watched = {access->stray_write.block,
                                    ledger_find(&space->heap.ledger, access->stray_write.block)};
    if (!watched.block)
        return;
    const struct allocator_kind *allocator = allocator_kind_of(analysis->catalog, watched.block->allocator);
    if (!heap_is_stray_access(&space->heap, watched, address, allocator->traits.has_boundary_tags))
        return;

    /* An overflow that runs on also hits the watchpoints of the next block. That is still the same bug. */
    bool is_overflow = !watched.block->is_freed && address >= watched.address;
    if (is_overflow)
        space->overflow_writer = access->stack;
    else if (access->stack && access->stack == space->overflow_writer)
        return;

    space->is_heap_broken = true;
    space->has_only_silent_damage = false;
    report_access(analysis, process, access, watched);
}
