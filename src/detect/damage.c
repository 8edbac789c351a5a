/* heap-corruption and use-after-free, from the damage that an examination has found. */
#include <inttypes.h>
#include <signal.h>

#include "base/text.h"
#include "detect/detector.h"
#include "model/block_choice.h"

struct suspect {
    struct located_block found;
    struct block earlier; /* what `found` points at, for a block whose address has been handed out again */
    bool is_superseded;
};

static bool is_about_freed(const struct event *damage)
{
    return damage->damage.cause >= CAUSE_WRITE_AFTER_FREE;
}

static void find_suspect(const struct analysis *analysis, const struct process *process,
                         const struct event *damage, struct suspect *suspect)
{
    uint64_t address = damage->damage.block;
    const struct block *block = address ? ledger_find(&process->space->heap.ledger, address) : NULL;
    *suspect = (struct suspect){.found = {address, block}};
    if (!is_about_freed(damage)) {
        suspect->found.block = block && !block->is_partial ? block : NULL;
        return;
    }
    if (!block || (block->is_freed && !damage->damage.lives_back))
        return;
    const struct heap_history *history = &analysis->model->history;
    const struct lifetime *past = heap_find_lifetime(history, block->lifetime);
    for (uint32_t back = MIN(damage->damage.lives_back, LIFETIMES_KEPT); past && back; back--)
        past = heap_find_lifetime(history, past->block.lifetime);
    suspect->found.block = past ? &suspect->earlier : NULL;
    if (!past)
        return;
    suspect->earlier = past->block;
    suspect->earlier.is_freed = true;
    suspect->earlier.free_stack = past->free_stack;
    suspect->earlier.lifetime = past->number;
    suspect->is_superseded =
        block->stack == past->block.stack && block->lifetime == past->number && !block->is_freed;
}

static char *describe_block(struct catalog *catalog, const struct block *block)
{
    return block->is_partial ? must_copy("a block from before the tracing")
                             : must_format("a %" PRIu64 "-byte block from %s", (uint64_t)block->size,
                                           stack_culprit(catalog, block->stack));
}

static char *state_cause(struct catalog *catalog, const struct finding *finding, const struct event *damage,
                         const struct block *block, const struct event *crash)
{
    enum damage_cause cause = damage->damage.cause;
    if (!block)
        return cause == CAUSE_OVERFLOW || cause == CAUSE_UNDERFLOW
                   ? must_format("the allocator's bytes at 0x%" PRIx64
                                 " were overwritten, and no block before them is on record",
                                 damage->damage.address)
                   : must_format("something wrote to free memory at 0x%" PRIx64
                                 ", where no block is on record",
                                 damage->damage.address);
    char *what = describe_block(catalog, block), *text;
    const char *culprit = crash ? stack_culprit(catalog, crash->stack) : "";
    bool is_caught = event_evidence(damage) == EVIDENCE_FAULT_ADDRESS,
         is_write = is_caught && crash && crash->flags & CRASH_WRITE;
    if (cause == CAUSE_OVERFLOW && is_caught)
        text = must_format("%s %s past the end of %s", culprit, is_write ? "writes" : "reads", what);
    else if (cause == CAUSE_OVERFLOW || cause == CAUSE_UNDERFLOW)
        text = must_format("something wrote %s of %s",
                           cause == CAUSE_OVERFLOW ? "past the end" : "before the start", what);
    else
        text = must_format("%s %s %s, at offset %" PRId64 ", after %s freed it",
                           cause == CAUSE_USE_AFTER_FREE ? culprit : "something",
                           cause == CAUSE_WRITE_AFTER_FREE ? "wrote to"
                           : is_write                      ? "writes to"
                                                           : "reads",
                           what, finding->offset, stack_culprit(catalog, block->free_stack));
    if (finding->object_type)
        text_append(&text, "; it was a Python `%s` object", finding->object_type);
    free(what);
    return text;
}

static char *state_evidence(const struct event *damage, const struct event *crash)
{
    uint64_t address = damage->damage.address;
    switch (event_evidence(damage)) {
    case EVIDENCE_FREE_LIST:
        return must_format("The allocator's list of free blocks has a link at 0x%" PRIx64
                           " that leads to no free block.",
                           address);
    case EVIDENCE_CHANGED_BY_REUSE:
    case EVIDENCE_CHANGED_BY_END:
        return must_format(
            "The bytes at 0x%" PRIx64 " changed between a free and %s, and no block had them meanwhile.",
            address,
            event_evidence(damage) == EVIDENCE_CHANGED_BY_END ? "the end of the process" : "their next use");
    case EVIDENCE_FAULT_ADDRESS:
        return must_format("The fault is at 0x%" PRIx64 ", %s.", address,
                           is_about_freed(damage)
                               ? "inside this block, whose memory has gone back to the kernel"
                               : "on the first page behind this block");
    case EVIDENCE_FAULT_POINTER:
        return must_format("The faulting instruction used a pointer that had just been loaded from 0x%" PRIx64
                           ", inside this block.",
                           address);
    case EVIDENCE_SPILLED_BYTES:
        return must_format("The fault is at 0x%" PRIx64
                           ", a pointer made of this block's contents, which go on past its end.",
                           crash ? crash->crash.fault_address : 0);
    default:
        return must_format(
            "The allocator's bytes at 0x%" PRIx64 " were overwritten%s.", address,
            !damage->damage.block                    ? ""
            : damage->damage.cause == CAUSE_OVERFLOW ? ", just behind this block, whose own start is sound"
            : is_about_freed(damage)
                ? ", by a run of bytes that covers exactly what this block was"
                : ", just before this block, and nothing shows a write that came from the block below");
    }
}

static void add_other_cause(struct analysis *analysis, const struct process *process, struct finding *finding,
                            const struct event *damage)
{
    uint64_t address = damage->damage.other_block;
    const struct block *block = address ? ledger_find(&process->space->heap.ledger, address) : NULL;
    if (!block || block->is_partial)
        return;
    bool is_inside = damage->damage.address - address < MAX(block->size, 16);
    char *what = describe_block(analysis->catalog, block);
    finding->other_cause = must_format("A write %s %s%s would look the same.",
                                       is_inside                          ? "to"
                                       : address > damage->damage.address ? "before the start of"
                                                                          : "past the end of",
                                       what, is_inside ? ", after its free," : "");
    free(what);
    finding_set_stack(finding, STACK_OTHER_ALLOC, block->stack, "That other block was allocated");
    if (is_inside && block->is_freed)
        finding_set_stack(finding, STACK_OTHER_FREE, block->free_stack, "And freed");
}

/* What cannot stand between single quotes, or was left out of a name, becomes a star. */
static char *pattern_for(const char *name)
{
    char *pattern = must_copy(name), *dots = strstr(pattern, "<...>");
    for (char *at = pattern; (at = strchr(at, '\''));)
        *at = '*';
    if (dots)
        *dots = 0;
    return pattern;
}

static void add_rerun(struct analysis *analysis, const struct process *process, struct finding *finding,
                      const struct event *damage, const struct suspect *suspect)
{
    const struct block *block = suspect->found.block;
    struct block_choice choice = block_choice_of(analysis->catalog, &analysis->model->history, suspect->found,
                                                 suspect->is_superseded, process->space->is_seen_from_start);
    choice.offset = finding->offset;

    if (damage->damage.cause == CAUSE_OVERFLOW && event_evidence(damage) == EVIDENCE_FAULT_ADDRESS)
        choice.offset = (int64_t)block->size;
    vec_push(&finding->rerun, must_copy("--guard"));
    vec_push(&finding->rerun, pattern_for(stack_culprit_function(analysis->catalog, block->stack)));
    vec_push(&finding->rerun, must_copy("--guard-block"));
    vec_push(&finding->rerun, block_choice_format(&choice));
    text_append(&finding->hint, " To catch the write itself, run again with --guard '%s' --guard-block %s",
                finding->rerun.items[1], finding->rerun.items[3]);
}

static char *advise(const struct finding *finding, const struct event *damage, const struct block *block)
{
    if (!block)
        return must_copy("The block is older than the tracing, or there was none: `heapwarden run` sees "
                         "where each comes from.");
    if (finding->object_type)
        return must_copy("Some extension has dropped a reference that it did not own: look for a Py_DECREF "
                         "of a borrowed reference, or a missing Py_INCREF.");
    if (is_about_freed(damage))
        return must_copy("A pointer has outlived its block. Keep the block's owner alive for as long as it "
                         "is used, or drop the pointer at the free.");
    if (damage->damage.cause == CAUSE_UNDERFLOW)
        return must_copy(
            "Look for an index that can be negative, or a pointer that is stepped back too far.");
    return must_format("Compare the block's size with what is written to it%s.",
                       event_evidence(damage) == EVIDENCE_FAULT_ADDRESS
                           ? ""
                           : "; the call that found the damage is a bystander");
}

void detect_damage(struct analysis *analysis, struct process *process, const struct event *damage,
                   const struct event *crash)
{
    struct catalog *catalog = analysis->catalog;
    struct suspect suspect;
    find_suspect(analysis, process, damage, &suspect);
    const struct block *block = suspect.found.block;
    uint32_t stack = crash ? crash->stack : damage->stack;
    /* A changed byte behind the links leaves the allocator sound, but explains a crash that
     * follows. */
    bool is_silent = event_evidence(damage) == EVIDENCE_CHANGED_BY_REUSE && is_about_freed(damage) &&
                     !crash && damage->damage.address - damage->damage.block >= 2 * sizeof(uint64_t);
    if (process->space->is_heap_broken && !(is_silent && process->space->has_only_silent_damage))
        return;
    process->space->is_heap_broken = true;
    process->space->has_only_silent_damage = is_silent;
    /* The place of the crash varies from run to run. The block does not. */
    struct finding *finding = finding_begin_at(
        analysis, process, is_about_freed(damage) ? FINDING_USE_AFTER_FREE : FINDING_HEAP_CORRUPTION,
        !block              ? stack
        : block->is_partial ? block->free_stack
                            : block->stack);
    if (!finding)
        return;

    bool is_caught =
        damage->damage.cause == CAUSE_USE_AFTER_FREE || event_evidence(damage) == EVIDENCE_FAULT_ADDRESS;
    finding->is_found_by_chance = !is_caught;
    finding_set_stack(finding, STACK_MAIN, stack, is_caught ? "It crashed" : "The damage was found");
    if (event_evidence(damage) == EVIDENCE_FAULT_ADDRESS && crash && crash->flags & CRASH_WRITE)
        finding_set_stack(finding, STACK_WRITE, stack, "Written");
    finding->address = damage->damage.address;
    finding->signal = crash ? crash->crash.signal : 0;
    finding->damaged_bytes = damage->damage.bytes ? catalog_text(catalog, damage->damage.bytes) : NULL;
    finding->abort_message =
        crash && crash->crash.message ? catalog_text(catalog, crash->crash.message) : NULL;
    finding->object_type =
        process->object_type && is_about_freed(damage) ? catalog_text(catalog, process->object_type) : NULL;
    if (block)
        finding_describe_access(analysis, finding, suspect.found, damage->damage.address);
    finding->message = state_cause(catalog, finding, damage, block, crash);
    finding->evidence = state_evidence(damage, crash);
    add_other_cause(analysis, process, finding, damage);
    finding->hint = advise(finding, damage, block);
    if (block && !block->is_partial && (!is_caught || finding->stacks[STACK_WRITE].stack))
        add_rerun(analysis, process, finding, damage, &suspect);
    finding_publish(analysis, finding);
}
