/* The words for leak and out-of-memory. */
#include <inttypes.h>

#include "model/growth_lines.h"
#include "output/words/wording.h"

static void word_unjoined_threads(const struct wording *wording, const struct leak_facts *facts)
{
    wording->words->region = "thread-stack";
    add_message(wording,
                "%" PRIu64 " thread%s from %s ended and %s never joined, which keeps %s of stacks mapped",
                facts->blocks, text_plural(facts->blocks), culprit_of(wording, STACK_MAIN),
                facts->blocks == 1 ? "was" : "were", text_bytes(wording->finding->size).text);
    add_hint(wording, "Join each thread, or detach it.");
}

static void add_lost(const struct wording *wording, const struct leak_facts *facts)
{
    add_message(wording, "%s lost: no pointer leads there", facts->blocks == 1 ? "is" : "are");
    if (facts->indirect.blocks)
        add_message(wording, ", nor to %s in %" PRIu64 " block%s that they point at",
                    text_bytes(facts->indirect.bytes).text, facts->indirect.blocks,
                    text_plural(facts->indirect.blocks));
    if (facts->is_in_cycle)
        add_message(wording, "; %s in a cycle with blocks from another line, which has a finding too",
                    facts->blocks == 1 ? "it is" : "they are");
    if (facts->reachable_blocks)
        add_message(wording, "; %" PRIu64 " more from there are reachable", facts->reachable_blocks);
    if (facts->is_in_cycle)
        add_hint(wording,
                 "If these blocks count references to each other, make one of the references weak. ");
    add_hint(wording,
             "Free the block on every path, before its last pointer is overwritten or goes out of scope.");
}

/* The stack is where the objects were made. The fault lies with code that had them later. */
static void word_lost_objects(const struct wording *wording, const struct leak_facts *facts)
{
    const struct finding *finding = wording->finding;
    bool has_stack = finding->stacks[STACK_MAIN].stack != 0;
    add_message(wording, "%" PRIu64 " Python `%s` object%s", facts->blocks,
                catalog_text(wording->catalog, finding->object_type), text_plural(facts->blocks));
    if (has_stack)
        add_message(wording, " from %s", culprit_of(wording, STACK_MAIN));
    add_message(wording,
                " can never be freed: native code has taken references and not released them. That keeps %s",
                text_bytes(finding->size + facts->indirect.bytes).text);
    add_hint(wording,
             "Look for a missing Py_DECREF in the extension that makes these objects, or is given them.");
    if (has_stack)
        add_hint(wording, " Python reuses the memory of freed dicts, lists, tuples and numbers, so for those "
                          "the stack may be that of an earlier one.");
    else
        add_hint(wording, " With PYTHONMALLOC=malloc this shows the line that made them.");
}

static void word_leaked_blocks(const struct wording *wording, const struct leak_facts *facts)
{
    /* The finding without a stack is the sum of the smallest leaks. */
    bool has_stack = wording->finding->stacks[STACK_MAIN].stack != 0;
    add_message(wording, "%s in %" PRIu64 " block%s from %s ", text_bytes(wording->finding->size).text,
                facts->blocks, text_plural(facts->blocks),
                has_stack ? culprit_of(wording, STACK_MAIN) : "all other places");
    if (facts->reachability == UNREACHABLE) {
        add_lost(wording, facts);
        return;
    }
    add_message(wording, "still allocated at the end");
    add_hint(wording, "This memory %s reachable. It is a leak if it grows with the length of the run.",
             facts->reachability == REACHABLE ? "is still" : "may still be");
}

void word_leak(const struct wording *wording)
{
    const struct leak_facts *facts = &wording->finding->facts.leak;
    set_title(wording, STACK_MAIN, facts->is_of_threads ? "Started" : "Allocated");
    set_title(wording, STACK_ALLOC, "Allocated");
    if (facts->is_of_threads)
        word_unjoined_threads(wording, facts);
    else if (wording->finding->object_type)
        word_lost_objects(wording, facts);
    else
        word_leaked_blocks(wording, facts);
}

void word_out_of_memory(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    const struct out_of_memory_facts *facts = &finding->facts.out_of_memory;
    uint64_t limit = figures_bytes(&facts->figures, FIGURE_LIMIT);
    bool is_cgroups_limit = figures_count(&facts->figures, FIGURE_LIMIT) != 0;
    set_title(wording, STACK_MAIN, "The most grew");
    add_message(wording, "the kernel killed %s, which had %s resident, when ",
                catalog_text(wording->catalog, finding_process_title(finding)),
                text_bytes(finding->size).text);
    if (is_cgroups_limit)
        add_message(wording, "its cgroup reached the limit of %s", text_bytes(limit).text);
    else
        add_message(wording, "the host had used up its %s", text_bytes(limit).text);

    if (finding->size < limit / 2)
        add_hint(wording, "Other processes, or files in memory, had most of it. ");
    const struct growth *largest = facts->grown.items;
    if (finding->stacks[STACK_MAIN].stack) {
        add_message(wording, "; %s came from %s", text_bytes(largest->bytes).text,
                    culprit_of(wording, STACK_MAIN));
        add_hint(wording, "Keep less at that place, or raise the limit.");
    } else {
        if (facts->grown.count && line_is_unproved(largest->bytes, largest->first_written))
            add_message(wording,
                        "; its heap had grown, and it was not seen which line's blocks stayed there");
        add_hint(wording, "Run `heapwarden memory --duration 1m PID` on the next instance to see which lines "
                          "make it grow.");
    }
}
