/* heap-corruption and use-after-free, from an EVENT_DAMAGE.
 *
 * The examination of the heap has already found the damaged bytes and chosen the *suspect*: the block from
 * which the bad access most likely came. This file adds what the history knows of that block, and what a
 * second run must watch to catch the write itself. */
#include "detect/common_facts.h"
#include "detect/detector.h"

/* An allocator keeps the links of its free lists in the first two words of a freed block. */
#define FREE_LIST_LINKS_SIZE (2 * sizeof(uint64_t))

struct suspect {
    bool is_known; /* the history has it; otherwise the rest is not filled in */
    uint64_t address;
    struct block block; /* a copy, because the ledger may have a later block at the address by now */
    bool is_superseded; /* that later block is live, comes from the same stack, and directly followed this */
};

/* Counts back through the freed blocks that an address has held. `block` is what the ledger has there, and 0
 * lives back is the latest that was freed. Returns NULL if the history does not reach that far. */
static const struct lifetime *find_past_lifetime(const struct heap_history *history,
                                                 const struct block *block, uint32_t lives_back)
{
    const struct lifetime *past = heap_find_lifetime(history, block->lifetime);
    for (uint32_t left = MIN(lives_back, LIFETIMES_KEPT); past && left; left--)
        past = heap_find_lifetime(history, past->block.lifetime);
    return past;
}

static struct suspect find_suspect(const struct analysis *analysis, const struct process *process,
                                   const struct event *damage)
{
    uint64_t address = damage->damage.block;
    const struct block *current = address ? ledger_find(&process->space->heap.ledger, address) : NULL;
    if (!current)
        return (struct suspect){0};
    uint32_t lives_back = damage->damage.lives_back;
    if (!cause_is_after_free(damage->damage.cause)) {
        /* An overflow says nothing useful about a block whose size and origin are unknown. */
        if (!lives_back)
            return (struct suspect){.is_known = !current->is_partial, .address = address, .block = *current};
        /* The block has been freed since it overflowed. Such events count the freed blocks from 1. */
        lives_back--;
    }
    if (current->is_freed && !lives_back)
        return (struct suspect){.is_known = true, .address = address, .block = *current};

    const struct lifetime *past = find_past_lifetime(&analysis->model->history, current, lives_back);
    if (!past)
        return (struct suspect){0};
    bool directly_follows = !current->is_freed && current->lifetime == past->number;
    return (struct suspect){.is_known = true,
                            .address = address,
                            .block = freed_block_of(past),
                            .is_superseded = directly_follows && current->stack == past->block.stack};
}

/* Silent damage is a write into a freed block behind its links. The allocator does not notice it and goes on
 * working, so later damage of the same sort is another bug and not a consequence. */
static bool is_silent(const struct event *damage, const struct event *crash)
{
    if (crash || !cause_is_after_free(damage->damage.cause))
        return false;
    uint64_t offset = damage->damage.address - damage->damage.block;
    return event_evidence(damage) == EVIDENCE_CHANGED_BY_REUSE && offset >= FREE_LIST_LINKS_SIZE;
}

/* Where damage is found varies from run to run, but the block does not, so that identifies the bug. */
static uint32_t choose_identifying_stack(const struct suspect *suspect, uint32_t found_at)
{
    if (!suspect->is_known)
        return found_at;
    return suspect->block.is_partial ? suspect->block.free_stack : suspect->block.stack;
}

static enum block_side find_side(uint64_t address, struct located_block of)
{
    /* However small a block is, its links count as a part of it. */
    if (address - of.address < MAX(of.block->size, FREE_LIST_LINKS_SIZE))
        return SIDE_INSIDE;
    return address < of.address ? SIDE_BEFORE : SIDE_BEHIND;
}

/* Adds the second block, if the examination found that two would explain the same bytes. */
static void add_other_block(const struct analysis *analysis, const struct process *process,
                            struct finding *finding, const struct event *damage)
{
    uint64_t address = damage->damage.other_block;
    const struct block *block = address ? ledger_find(&process->space->heap.ledger, address) : NULL;
    if (!block || block->is_partial)
        return;
    struct damage_facts *facts = &finding->facts.damage;
    facts->side_of_other_block = find_side(damage->damage.address, (struct located_block){address, block});
    /* The freed block that was written to may have been handed out again before the crash. */
    struct block earlier;
    const struct lifetime *past = heap_find_lifetime(&analysis->model->history, block->lifetime);
    if (facts->side_of_other_block == SIDE_INSIDE && !block->is_freed && past) {
        earlier = freed_block_of(past);
        block = &earlier;
    }
    facts->other_size = block->size;
    finding->stacks[STACK_OTHER_ALLOC].stack = block->stack;
    if (facts->side_of_other_block == SIDE_INSIDE && block->is_freed)
        finding->stacks[STACK_OTHER_FREE].stack = block->free_stack;
}

static void add_block_to_watch(const struct analysis *analysis, const struct process *process,
                               struct finding *finding, const struct suspect *suspect)
{
    const struct damage_facts *facts = &finding->facts.damage;
    struct located_block found = {suspect->address, &suspect->block};
    finding->has_block_to_watch = true;
    finding->block_to_watch = block_choice_of(analysis->catalog, &analysis->model->history, found,
                                              suspect->is_superseded, process->space->is_seen_from_start);
    /* An overflow that ran on to an unmapped page began at the end of the block. */
    bool ran_to_fault = facts->cause == CAUSE_OVERFLOW && facts->evidence == EVIDENCE_FAULT_ADDRESS;
    finding->block_to_watch.offset = ran_to_fault ? (int64_t)suspect->block.size : finding->offset;
}

static void add_crash(struct finding *finding, const struct event *crash)
{
    struct damage_facts *facts = &finding->facts.damage;
    finding->signal = crash->crash.signal;
    finding->abort_message = crash->crash.message;
    facts->fault_address = crash->crash.fault_address;
    facts->is_faulting_write = facts->evidence == EVIDENCE_FAULT_ADDRESS && crash->flags & CRASH_WRITE;
    if (facts->is_faulting_write)
        finding->stacks[STACK_WRITE].stack = crash->stack;
}

/* For DAMAGE_UNDECIDED. The suspect is not accused, but a second run still watches the damaged bytes by it.
 */
static void add_candidate(const struct analysis *analysis, const struct process *process,
                          struct finding *finding, const struct suspect *candidate)
{
    struct damage_facts *facts = &finding->facts.damage;
    facts->is_undecided = true;
    facts->side_of_other_block = SIDE_INSIDE;
    if (!cause_is_after_free(facts->cause))
        facts->side_of_other_block = facts->cause == CAUSE_OVERFLOW ? SIDE_BEHIND : SIDE_BEFORE;
    facts->other_size = candidate->block.size;
    finding->allocator = candidate->block.allocator;
    finding->stacks[STACK_OTHER_ALLOC].stack = candidate->block.stack;
    if (facts->side_of_other_block == SIDE_INSIDE && candidate->block.is_freed)
        finding->stacks[STACK_OTHER_FREE].stack = candidate->block.free_stack;
    add_block_to_watch(analysis, process, finding, candidate);
    finding->block_to_watch.offset = (int64_t)(facts->address - candidate->address);
}

static void report_damage(struct analysis *analysis, const struct process *process,
                          const struct event *damage, const struct event *crash)
{
    struct suspect suspect = find_suspect(analysis, process, damage);
    uint32_t found_at = crash ? crash->stack : damage->stack;
    bool is_undecided = damage->flags & DAMAGE_UNDECIDED && suspect.is_known && !suspect.block.is_partial;
    bool is_after_free =
        cause_is_after_free(damage->damage.cause) && (!is_undecided || damage->flags & DAMAGE_PYTHON_OBJECT);
    enum finding_kind kind = is_after_free ? FINDING_USE_AFTER_FREE : FINDING_HEAP_CORRUPTION;
    struct finding *finding =
        finding_begin_at(analysis, process, kind, choose_identifying_stack(&suspect, found_at));
    if (!finding)
        return;

    struct damage_facts *facts = &finding->facts.damage;
    *facts = (struct damage_facts){.cause = damage->damage.cause,
                                   .evidence = event_evidence(damage),
                                   .address = damage->damage.address,
                                   .has_suspect = damage->damage.block != 0,
                                   .is_python_object = damage->flags & DAMAGE_PYTHON_OBJECT,
                                   .is_block_known = suspect.is_known};
    /* CAUSE_USE_AFTER_FREE means that the access itself has crashed. A write that is noticed only later, by
     * the bytes that it changed, is CAUSE_WRITE_AFTER_FREE. */
    bool is_access_caught = facts->cause == CAUSE_USE_AFTER_FREE || facts->evidence == EVIDENCE_FAULT_ADDRESS;
    finding->is_found_by_chance = !is_access_caught;
    finding->stacks[STACK_MAIN].stack = found_at;
    finding->address = facts->address;
    finding->damaged_bytes = damage->damage.bytes;
    finding->object_type = is_after_free && !is_undecided ? process->object_type : 0;
    if (crash)
        add_crash(finding, crash);
    if (is_undecided) {
        add_candidate(analysis, process, finding, &suspect);
        finding_publish(analysis, finding, FACTS_DAMAGE);
        return;
    }
    if (suspect.is_known)
        finding_set_access(analysis, finding, (struct located_block){suspect.address, &suspect.block},
                           facts->address);
    add_other_block(analysis, process, finding, damage);

    /* A second run watches for writes, so it adds nothing to a read that has been caught. */
    bool is_about_write = !is_access_caught || finding->stacks[STACK_WRITE].stack;
    if (is_about_write && suspect.is_known && !suspect.block.is_partial)
        add_block_to_watch(analysis, process, finding, &suspect);
    finding_publish(analysis, finding, FACTS_DAMAGE);
}

void detect_damage(struct analysis *analysis, struct process *process, const struct event *damage,
                   const struct event *crash)
{
    struct space *space = process->space;
    /* It has harmed nothing, so whatever is found later is another bug. */
    if (damage->flags & DAMAGE_CONTAINED) {
        if (!space->is_heap_broken || space->has_only_silent_damage)
            report_damage(analysis, process, damage, crash);
        return;
    }
    bool is_silent_damage = is_silent(damage, crash);
    bool is_independent = is_silent_damage && space->has_only_silent_damage;
    if (space->is_heap_broken && !is_independent)
        return;
    space->is_heap_broken = true;
    space->has_only_silent_damage = is_silent_damage;
    report_damage(analysis, process, damage, crash);
}

bool detect_damage_behind_crash(struct analysis *analysis, struct process *process, const struct event *crash)
{
    const struct event *damage = &process->damage;
    if (!damage->damage.address || damage->tid != crash->tid)
        return false;
    detect_damage(analysis, process, damage, crash);
    return true;
}
