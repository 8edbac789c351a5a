/* out-of-memory: the kernel has killed a process for its memory. The finding says what that memory consisted
 * of, and which source lines account for the most. */
#include "detect/detector.h"
#include "model/growth_lines.h"

#define LINES_SHOWN 5
/* A line is shown only if it has at least one part in so many of the largest line's bytes. */
#define LEAST_SHARE_DIVISOR 100
/* The largest line is the finding's cause only if it has one part in so many of the resident size. */
#define LEAST_BLAMED_SHARE 10

struct bytes_by_stack {
    struct map number_of_stack; /* stack + 1, to an index + 1 */
    entry_vec entries;
};

static void add_bytes(struct bytes_by_stack *sums, uint32_t stack, uint64_t bytes)
{
    struct map_entry *number = map_put(&sums->number_of_stack, stack + 1ULL);
    if (!number->value) {
        vec_push(&sums->entries, (struct entry){.stack = stack});
        number->value = sums->entries.count;
    }
    sums->entries.items[number->value - 1].value += bytes;
}

static bool add_if_live(void *sums, uint64_t address, const struct block *block)
{
    (void)address;
    if (!block->is_freed)
        add_bytes(sums, block->stack, block->size);
    return true;
}

/* The bytes of each stack. A session follows either page faults or allocations, and this takes what
 * there is. */
static entry_vec list_bytes_by_stack(const struct catalog *catalog, const struct process *process)
{
    struct bytes_by_stack sums = {0};
    entries_add_growth(&sums.entries, catalog, &process->footprint->growth);
    ledger_visit_in_order(&process->space->heap.ledger, add_if_live, &sums);
    vec_each(mapping, &process->space->own_mappings.sorted)
        add_bytes(&sums, mapping->stack, mapping->bytes);
    map_free(&sums.number_of_stack);
    return sums.entries;
}

u32_vec out_of_memory_stacks_to_group(const struct catalog *catalog, const struct process *process)
{
    u32_vec stacks = {0};
    if (!process->footprint)
        return stacks;
    entry_vec entries = list_bytes_by_stack(catalog, process);
    vec_each(entry, &entries)
        vec_push(&stacks, entry->stack);
    vec_free(&entries);
    return stacks;
}

/* The source lines with the most bytes, largest first. Each is represented by its largest stack. */
static growth_vec find_largest_lines(struct catalog *catalog, const struct process *process)
{
    growth_vec largest = {0};
    entry_vec lines = list_bytes_by_stack(catalog, process);
    entries_group(catalog, GROUP_BY_LINE, &lines, LINES_SHOWN);
    vec_each(line, &lines)
        if (line->value >= lines.items[0].value / LEAST_SHARE_DIVISOR)
            vec_push(&largest, (struct growth){line->value, line->copied, line->stack, line->first_written});
    vec_free(&lines);
    return largest;
}

/* How much of the `anonymous` bytes at the kill belonged to one part. That is the latest survey's figure,
 * scaled down if the process has shrunk since, or the live blocks if they are more. */
static uint64_t estimate_part(const struct process *process, enum memory_part part, uint64_t anonymous)
{
    const event_vec *survey = &process->footprint->latest.figures;
    uint64_t surveyed = figures_part(survey, part);
    uint64_t surveyed_anonymous = figures_bytes(survey, FIGURE_PART) - figures_part(survey, PART_FILES) -
                                  figures_part(survey, PART_SHARED);
    if (surveyed_anonymous > anonymous)
        return (uint64_t)((double)anonymous * (double)surveyed / (double)surveyed_anonymous);
    return part == PART_HEAP_IN_USE ? MAX(surveyed, process->space->heap.live_bytes) : surveyed;
}

/* At a kill the kernel gives anonymous memory as one figure, which arrives as PART_OTHER. This moves
 * estimates of the other anonymous parts out of it. The sum stays the same. Returns how much of what is left
 * there has not been seen to be other mappings. */
static uint64_t split_anonymous(const struct process *process, event_vec *figures)
{
    static const enum memory_part parts[] = {PART_HEAP_IN_USE, PART_HEAP_FREE, PART_PYTHON, PART_STACKS};
    uint64_t anonymous = figures_part(figures, PART_OTHER);
    uint64_t rest = anonymous;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        uint64_t estimate = estimate_part(process, parts[i], anonymous);
        uint64_t bytes = MIN(estimate, rest);
        rest -= bytes;
        vec_push(figures, (struct event){.figure = {.kind = FIGURE_PART, .index = parts[i], .bytes = bytes}});
    }
    figures_each(part, figures, FIGURE_PART)
        if (part->figure.index == PART_OTHER)
            part->figure.bytes = rest;
    uint64_t mapped = MAX(estimate_part(process, PART_OTHER, anonymous), process->space->own_mappings.bytes);
    return rest - MIN(rest, mapped);
}

static bool may_be_blamed(const struct growth *line, uint64_t resident)
{
    return line->bytes >= resident / LEAST_BLAMED_SHARE &&
           !line_is_unproved(line->bytes, line->first_written);
}

void detect_out_of_memory(struct analysis *analysis, const struct process *process)
{
    if (!process->footprint)
        return;
    growth_vec grown = find_largest_lines(analysis->catalog, process);
    uint64_t identity = grown.count ? analysis_identity_of_stack(analysis, grown.items[0].stack)
                                    : hash_string(catalog_text(analysis->catalog, process->name));
    struct finding *finding = finding_begin(analysis, process, FINDING_OUT_OF_MEMORY, identity);
    if (!finding) {
        vec_free(&grown);
        return;
    }
    struct out_of_memory_facts *facts = &finding->facts.out_of_memory;
    facts->grown = grown;
    vec_append(&facts->figures, &process->footprint->open_figures);
    facts->unsurveyed = split_anonymous(process, &facts->figures);
    finding->size = figures_bytes(&facts->figures, FIGURE_PART);
    finding->has_size = true;
    if (grown.count && may_be_blamed(&grown.items[0], finding->size))
        finding->stacks[STACK_MAIN].stack = grown.items[0].stack;
    finding_publish(analysis, finding, FACTS_OUT_OF_MEMORY);
}
