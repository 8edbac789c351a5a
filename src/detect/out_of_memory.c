/* out-of-memory: the kernel has killed a process for its memory. */
#include "base/text.h"
#include "detect/detector.h"
#include "model/grouping.h"

#define STACKS_SHOWN 5

struct live_stacks {
    struct map index_of_stack;
    entry_vec entries;
};

static void add_bytes(struct live_stacks *live, uint32_t stack, uint64_t bytes)
{
    struct map_entry *known = map_put(&live->index_of_stack, stack + 1ULL);
    if (!known->value) {
        vec_push(&live->entries, (struct entry){.stack = stack});
        known->value = live->entries.count;
    }
    live->entries.items[known->value - 1].value += bytes;
}

static bool add_block(void *context, uint64_t address, const struct block *block)
{
    (void)address;
    if (!block->is_freed)
        add_bytes(context, block->stack, block->size);
    return true;
}

/* By page faults if those were followed, and else by what it had allocated. */
static growth_vec find_growth(struct catalog *catalog, const struct process *process)
{
    struct live_stacks live = {0};
    growth_vec grown = {0};
    vec_each(growth, &process->footprint->growth)
        if (growth->bytes)
            vec_push(&live.entries, (struct entry){growth->bytes, growth->stack, .copied = growth->copied});
    ledger_visit_in_order(&process->space->heap.ledger, add_block, &live);
    vec_each(mapping, &process->space->own_mappings.sorted)
        add_bytes(&live, mapping->stack, mapping->end - mapping->start);
    entries_group(catalog, GROUP_BY_LINE, &live.entries, STACKS_SHOWN);
    vec_each(entry, &live.entries)
        if (entry->value >= live.entries.items[0].value / 100)
            vec_push(&grown, (struct growth){entry->value, entry->copied, entry->stack});
    vec_free(&live.entries);
    map_free(&live.index_of_stack);
    return grown;
}

/* The kernel counts only anonymous memory as a whole. The latest survey gives its shares, and failing that
 * the live blocks do. */
static void split_anonymous(const struct process *process, event_vec *figures)
{
    static const enum memory_part parts[] = {PART_HEAP_IN_USE, PART_HEAP_FREE, PART_PYTHON, PART_STACKS};
    const event_vec *survey = &process->footprint->latest.figures;
    uint64_t anonymous = figures_part(figures, PART_OTHER), rest = anonymous;
    uint64_t surveyed = figures_bytes(survey, FIGURE_PART) - figures_part(survey, PART_FILES) -
                        figures_part(survey, PART_SHARED);
    bool is_recent = surveyed && surveyed >= anonymous / 2;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        uint64_t share =
            is_recent
                ? (uint64_t)((double)anonymous * (double)figures_part(survey, parts[i]) / (double)surveyed)
            : parts[i] == PART_HEAP_IN_USE ? process->space->heap.live_bytes
                                           : 0;
        share = MIN(share, rest);
        rest -= share;
        vec_push(figures, (struct event){.figure = {share, .index = parts[i], .kind = FIGURE_PART}});
    }
    figures_each(part, figures, FIGURE_PART)
        if (part->figure.index == PART_OTHER)
            part->figure.bytes = rest;
}

static void describe(struct analysis *analysis, struct finding *finding)
{
    uint64_t limit = figures_bytes(&finding->figures, FIGURE_LIMIT);
    bool is_cgroups = figures_count(&finding->figures, FIGURE_LIMIT);
    finding->message = must_format(
        "the kernel killed %s, which had %s resident, when %s %s",
        catalog_text(analysis->catalog, finding->process_name), text_bytes(finding->size).text,
        is_cgroups ? "its cgroup reached the limit of" : "the host had used up its", text_bytes(limit).text);
    if (finding->grown.count) {
        const struct growth *most = finding->grown.items;
        text_append(&finding->message, "; %s came from %s", text_bytes(most->bytes).text,
                    stack_culprit(analysis->catalog, most->stack));
        finding_set_stack(finding, STACK_MAIN, most->stack, "The most grew");
    }
    if (finding->size < limit / 2)
        text_append(&finding->hint, "Other processes, or files in memory, had most of it. ");
    text_append(&finding->hint, "%s",
                finding->grown.count ? "Keep less at that place, or raise the limit."
                                     : "Run `heapwarden memory --duration 1m PID` on the next instance to "
                                       "see which lines make it grow.");
}

void detect_out_of_memory(struct analysis *analysis, const struct process *process)
{
    if (!process->footprint)
        return;
    growth_vec grown = find_growth(analysis->catalog, process);
    uint64_t identity = grown.count
                            ? stack_fingerprint(analysis->catalog, grown.items[0].stack, FINGERPRINT_FRAMES)
                            : hash_string(catalog_text(analysis->catalog, process->name));
    struct finding *finding = finding_begin(analysis, process, FINDING_OUT_OF_MEMORY, identity);
    if (!finding) {
        vec_free(&grown);
        return;
    }
    finding->grown = grown;
    vec_append(&finding->figures, &process->footprint->open_figures);
    split_anonymous(process, &finding->figures);
    finding->size = figures_bytes(&finding->figures, FIGURE_PART);
    finding->has_size = true;
    describe(analysis, finding);
    finding_publish(analysis, finding);
}
