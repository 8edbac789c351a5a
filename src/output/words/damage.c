/* The words for heap-corruption and use-after-free, whether the damage was found later or the access was
 * caught by a watchpoint. */
#include <assert.h>
#include <inttypes.h>

#include "output/words/wording.h"

static const char dropped_reference_hint[] =
    "Some extension has dropped a reference that it did not own: look for a Py_DECREF of "
    "a borrowed reference, or a missing Py_INCREF.";

static void set_titles_of_block(const struct wording *wording)
{
    bool is_after_free = wording->finding->kind == FINDING_USE_AFTER_FREE;
    set_title(wording, STACK_WRITE, "Written");
    set_title(wording, STACK_ALLOC, "Allocated");
    set_title(wording, STACK_FREE, is_after_free ? "Freed" : "It has since been freed");
}

/* Appends "a 24-byte block from make_list". */
static void add_block(const struct wording *wording)
{
    if (wording->finding->has_size)
        add_message(wording, "%s %" PRIu64 "-byte block from %s", text_article(wording->finding->size),
                    wording->finding->size, culprit_of(wording, STACK_ALLOC));
    else
        add_message(wording, "a block from before the tracing");
}

/* The interpreter frees an object for whoever has dropped the last reference, which may be an extension. */
static const char *name_freeing_code(const struct wording *wording)
{
    const struct catalog *catalog = wording->catalog;
    uint32_t caller = stack_skip_runtime(catalog, wording->finding->stacks[STACK_FREE].stack);
    while (caller && stack_module_flags(catalog, caller) & MODULE_INTERPRETER)
        caller = stack_caller(catalog, caller);
    bool has_caller =
        caller && !is_runtime_code(stack_module_flags(catalog, caller), stack_frame(catalog, caller)->roles);
    return has_caller ? stack_culprit(wording->catalog, caller) : culprit_of(wording, STACK_FREE);
}

/* As add_block(), followed by where in the block the access was, and who had freed it. */
static void add_freed_block(const struct wording *wording)
{
    add_block(wording);
    add_message(wording, ", at offset %" PRId64 ", after %s freed it", wording->finding->offset,
                name_freeing_code(wording));
}

static void word_damage_without_block(const struct wording *wording, const struct damage_facts *facts)
{
    if (facts->is_python_object) {
        add_message(wording,
                    "a Python object at 0x%" PRIx64
                    " was used after its end, and several have had that address",
                    facts->address);
        add_hint(wording, "%s", dropped_reference_hint);
        return;
    }
    if (cause_is_after_free(facts->cause))
        add_message(wording, "something wrote to free memory at 0x%" PRIx64 ", where no block is on record",
                    facts->address);
    else
        add_message(wording,
                    "the allocator's bytes at 0x%" PRIx64
                    " were overwritten, and no block before them is on record",
                    facts->address);
    if (wording->finding->is_without_heap || wording->finding->is_exec_seen) {
        add_hint(wording, "The call that found the damage is a bystander.");
        return;
    }
    add_hint(wording,
             "The block is older than the tracing, or there was none: `heapwarden run` sees where each "
             "comes from.");
}

/* Any stray write may cover several blocks of this size. */
#define LARGEST_TINY_BLOCK 16

static void word_undecided(const struct wording *wording, const struct damage_facts *facts)
{
    const char *why = facts->other_size <= LARGEST_TINY_BLOCK
                          ? "among blocks too small to tell whose write it was"
                          : "in a write that may have run through several blocks";
    add_message(wording, "something overwrote the bytes at 0x%" PRIx64 ", %s", facts->address, why);
    add_hint(wording,
             "The write may have come from any block nearby; the call that found the damage is a bystander.");
}

static void word_overflow(const struct wording *wording, const struct damage_facts *facts)
{
    add_hint(wording, "Compare the block's size with what is written to it");
    if (facts->evidence == EVIDENCE_FAULT_ADDRESS) {
        add_message(wording, "%s %s past the end of ", culprit_of(wording, STACK_MAIN),
                    facts->is_faulting_write ? "writes" : "reads");
        add_hint(wording, ".");
    } else {
        add_message(wording, "something wrote past the end of ");
        add_hint(wording, "; the call that found the damage is a bystander.");
    }
    add_block(wording);
}

static void word_underflow(const struct wording *wording, const struct damage_facts *facts)
{
    if (facts->evidence == EVIDENCE_FAULT_ADDRESS)
        add_message(wording, "%s writes before the start of ", culprit_of(wording, STACK_MAIN));
    else
        add_message(wording, "something wrote before the start of ");
    add_block(wording);
    add_hint(wording, "Look for an index that can be negative, or a pointer that is stepped back too far.");
}

static void word_access_after_free(const struct wording *wording, const struct damage_facts *facts)
{
    if (facts->cause == CAUSE_WRITE_AFTER_FREE)
        add_message(wording, "something wrote to ");
    else if (facts->evidence == EVIDENCE_STALE_REFERENCE)
        add_message(wording, "Python still refers to ");
    else
        add_message(wording, "%s %s ", culprit_of(wording, STACK_MAIN),
                    facts->is_faulting_write ? "writes to" : "reads");
    add_freed_block(wording);

    uint32_t object_type = wording->finding->object_type;
    if (object_type)
        add_message(wording, "; it was a Python `%s` object", catalog_text(wording->catalog, object_type));
    if (object_type || facts->is_python_object) {
        add_hint(wording, "%s", dropped_reference_hint);
    } else {
        add_hint(
            wording,
            "A pointer has outlived its block. Keep the block's owner alive for as long as it is "
            "used, or drop the pointer at the free. An iterator to an erased item is such a pointer too.");
    }
}

/* Why an overwritten header was put down to this block. It continues a sentence. */
static const char *reason_for_suspect(const struct damage_facts *facts)
{
    if (!facts->has_suspect)
        return "";
    if (facts->cause == CAUSE_OVERFLOW)
        return ", just behind this block, whose own start is sound";
    if (facts->cause == CAUSE_UNDERFLOW)
        return ", just before this block, and nothing shows a write that came from the block below";
    return ", by a run of bytes that covers exactly what this block was";
}

static char *word_changed_bytes(const struct damage_facts *facts, const char *until)
{
    return must_format("The bytes at 0x%" PRIx64
                       " changed between a free and %s, and no block had them meanwhile.",
                       facts->address, until);
}

/* From malloc. */
static char *word_evidence(const struct damage_facts *facts)
{
    switch (facts->evidence) {
    case EVIDENCE_FREE_LIST:
        return must_format("The allocator's list of free blocks has a link at 0x%" PRIx64
                           " that leads to no free block.",
                           facts->address);
    case EVIDENCE_CHANGED_BY_REUSE:
        return word_changed_bytes(facts, "their next use");
    case EVIDENCE_CHANGED_BY_END:
        return word_changed_bytes(facts, "the end of the process");
    case EVIDENCE_FAULT_ADDRESS:
        if (cause_is_after_free(facts->cause))
            return must_format("The fault is at 0x%" PRIx64
                               ", inside this block, whose memory has gone back to the kernel.",
                               facts->address);
        return must_format("The fault is at 0x%" PRIx64 ", on the %s this block.", facts->address,
                           facts->cause == CAUSE_UNDERFLOW ? "page before" : "first page behind");
    case EVIDENCE_FAULT_POINTER:
        return must_format("The faulting instruction used a pointer that had just been loaded from 0x%" PRIx64
                           ", inside %s.",
                           facts->address,
                           facts->has_suspect && !facts->is_undecided ? "this block" : "a freed block");
    case EVIDENCE_STALE_REFERENCE:
        return must_format("A live object or a variable has a reference to 0x%" PRIx64
                           ", and no object there counts that reference.",
                           facts->address);
    case EVIDENCE_SPARE_BYTES:
        if (facts->is_undecided)
            return must_format("The byte at 0x%" PRIx64 " has changed, in the padding between two blocks.",
                               facts->address);
        return must_format("The byte at 0x%" PRIx64 " has changed, in the padding that the allocator leaves "
                           "%s. The program has not asked for a usable size there.",
                           facts->address,
                           facts->cause == CAUSE_OVERFLOW ? "behind this block"
                                                          : "between the block below and this one");
    case EVIDENCE_SPILLED_BYTES:
        return must_format("The fault is at 0x%" PRIx64
                           ", a pointer made of this block's contents, which go on past its end.",
                           facts->fault_address);
    default:
        assert(facts->evidence == EVIDENCE_HEADER);
        return must_format("The allocator's bytes at 0x%" PRIx64 " were overwritten%s.", facts->address,
                           reason_for_suspect(facts));
    }
}

static void word_other_cause(const struct wording *wording, const struct damage_facts *facts)
{
    static const char *const prepositions[] = {
        [SIDE_BEFORE] = "before the start of", [SIDE_INSIDE] = "to", [SIDE_BEHIND] = "past the end of"};
    const char *when = facts->side_of_other_block == SIDE_INSIDE ? ", after its free," : "";
    wording->words->other_cause = must_format(
        "A write %s %s %" PRIu64 "-byte block from %s%s %s.", prepositions[facts->side_of_other_block],
        text_article(facts->other_size), facts->other_size, culprit_of(wording, STACK_OTHER_ALLOC), when,
        facts->is_undecided ? "would leave these bytes" : "would look the same");
    set_title(wording, STACK_OTHER_ALLOC,
              facts->is_undecided ? "That block was allocated" : "That other block was allocated");
    set_title(wording, STACK_OTHER_FREE, "And freed");
}

static void word_possible_drop(const struct wording *wording, const struct damage_facts *facts)
{
    wording->words->other_cause = must_format(
        "An extension freed one of them, %s %" PRIu64 "-byte block from %s. That may have been correct.",
        text_article(facts->other_size), facts->other_size, culprit_of(wording, STACK_OTHER_ALLOC));
    set_title(wording, STACK_OTHER_ALLOC, "That block was allocated");
    set_title(wording, STACK_OTHER_FREE, "And freed");
}

void word_damage(const struct wording *wording)
{
    const struct damage_facts *facts = &wording->finding->facts.damage;
    set_title(wording, STACK_MAIN,
              wording->finding->is_found_by_chance ? "The damage was found" : "It crashed");
    set_titles_of_block(wording);
    if (facts->is_undecided && !facts->is_python_object)
        word_undecided(wording, facts);
    else if (!facts->is_block_known || facts->is_undecided)
        word_damage_without_block(wording, facts);
    else if (facts->cause == CAUSE_OVERFLOW)
        word_overflow(wording, facts);
    else if (facts->cause == CAUSE_UNDERFLOW)
        word_underflow(wording, facts);
    else
        word_access_after_free(wording, facts);
    wording->words->evidence = word_evidence(facts);
    if (facts->is_python_object && facts->is_undecided)
        word_possible_drop(wording, facts);
    else if (facts->side_of_other_block != SIDE_NONE)
        word_other_cause(wording, facts);
}

void word_watched_access(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    bool is_read = finding->facts.watched_access.is_read;
    const char *culprit = culprit_of(wording, STACK_MAIN);
    const char *verb = is_read ? "read" : "write";
    set_title(wording, STACK_MAIN, is_read ? "Read" : "Written");
    set_titles_of_block(wording);
    wording->words->evidence =
        must_format("A hardware watchpoint on 0x%" PRIx64 " fired.", finding->facts.watched_access.address);

    if (finding->kind == FINDING_USE_AFTER_FREE) {
        add_message(wording, "%s %s ", culprit, is_read ? "reads" : "writes to");
        add_freed_block(wording);
        add_hint(wording, "Keep the block alive for as long as %s uses it, or drop the pointer at the free.",
                 culprit);
    } else if (finding->offset < 0) {
        add_message(wording, "%s %ss before the start of ", culprit, verb);
        add_block(wording);
        add_hint(wording, "Look in %s for an index that can be negative.", culprit);
    } else {
        add_message(wording, "%s %ss past the end of ", culprit, verb);
        add_block(wording);
        add_hint(wording, "Make the block larger, or make %s %s less.", culprit, verb);
    }
}
