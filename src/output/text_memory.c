#include "output/text_memory.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/memory_words.h"
#include "output/text_stack.h"

#define STACKS_SHOWN 5
#define DETAILS_SHOWN 4
#define PROCESSES_SHOWN 16
#define LEAST_DETAIL (256 << 10)
#define DETAIL "                "

static const char *const part_titles[MEMORY_PARTS] = {"heap in use",
                                                      "heap that is free, but kept",
                                                      "Python's small objects",
                                                      "thread stacks",
                                                      "files",
                                                      "shared memory",
                                                      "other mappings"};

static int largest_first(const void *a, const void *b)
{
    return COMPARE(((const struct event *)b)->figure.bytes, ((const struct event *)a)->figure.bytes);
}

static event_vec largest_figures(const event_vec *figures, enum figure_kind kind)
{
    event_vec largest = {0};
    figures_each(event, figures, kind)
        if (event->figure.bytes >= LEAST_DETAIL)
            vec_push(&largest, *event);
    vec_sort(&largest, largest_first);
    largest.count = MIN(largest.count, DETAILS_SHOWN);
    return largest;
}

static void put_detail(const struct text_report *report, struct catalog *catalog, const struct event *event)
{
    const char *name = catalog_text(catalog, event->figure.name);
    uint64_t count = event->figure.count;
    text_put(report, STYLE_FAINT, DETAIL "%s ", text_bytes(event->figure.bytes).text);
    switch (event->figure.kind) {
    case FIGURE_ARENA_KEPT:
        text_put_line(report, STYLE_FAINT, "in arena %u, of which malloc_trim could return %s",
                      event->figure.index, text_bytes(count).text);
        break;
    case FIGURE_PINNED:
        text_put(report, STYLE_FAINT, "held in place by %" PRIu64 " block%s ", count, text_plural(count));
        if (event->stack)
            text_put_line(report, STYLE_STRONG, "from %s", entry_title(catalog, GROUP_BY_LINE, event->stack));
        else
            text_put_line(report, STYLE_FAINT, "of up to %u bytes", event->figure.index);
        break;
    case FIGURE_OBJECTS:
        text_put_line(report, STYLE_FAINT, "in %" PRIu64 " %s", count, name);
        break;
    case FIGURE_ALLOCATOR:
        text_put_line(report, STYLE_FAINT, "%sin %s's heap, free or not", count ? "at most " : "", name);
        break;
    case FIGURE_THREAD_STACKS:
        text_put_line(report, STYLE_FAINT, "in %" PRIu64 " beside the first thread's", count);
        break;
    default:
        text_put_line(report, STYLE_FAINT, "%s", name);
    }
}

static void put_details(const struct text_report *report, struct catalog *catalog, const event_vec *figures,
                        enum memory_part part)
{
    static const struct {
        enum memory_part part;
        enum figure_kind kind;
    } details[] = {{PART_HEAP_IN_USE, FIGURE_ALLOCATOR}, {PART_HEAP_FREE, FIGURE_ARENA_KEPT},
                   {PART_HEAP_FREE, FIGURE_PINNED},      {PART_PYTHON, FIGURE_OBJECTS},
                   {PART_STACKS, FIGURE_THREAD_STACKS},  {PART_FILES, FIGURE_FILE}};
    for (size_t i = 0; i < COUNT_OF(details); i++) {
        event_vec largest =
            details[i].part == part ? largest_figures(figures, details[i].kind) : (event_vec){0};
        vec_each(event, &largest)
            if (event->figure.bytes >= figures_bytes(figures, FIGURE_PART) / 50)
                put_detail(report, catalog, event);
        vec_free(&largest);
    }
}

static void put_part_rows(const struct text_report *report, struct catalog *catalog, const event_vec *figures,
                          const event_vec *before)
{
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++) {
        uint64_t bytes = figures_part(figures, part),
                 earlier = before->count ? figures_part(before, part) : bytes,
                 change = MAX(bytes, earlier) - MIN(bytes, earlier);
        if (!bytes && !change)
            continue;
        text_put(report, STYLE_PLAIN, "  %10s  %s", text_bytes(bytes).text, part_titles[part]);
        if (change >= LEAST_DETAIL)
            text_put(report, STYLE_STRONG, " (%c%s)", bytes > earlier ? '+' : '-', text_bytes(change).text);
        text_end_line(report);
        put_details(report, catalog, figures, part);
    }
    if (figures_bytes(figures, FIGURE_SWAP))
        text_put_line(report, STYLE_PLAIN, "  %10s  more in swap",
                      text_bytes(figures_bytes(figures, FIGURE_SWAP)).text);
}

void text_put_parts(const struct text_report *report, struct catalog *catalog, const event_vec *figures)
{
    put_part_rows(report, catalog, figures, &(event_vec){0});
}

void text_put_gap(const struct text_report *report, struct catalog *catalog,
                  const struct footprint *footprint, const struct memory_survey *survey)
{
    static const struct {
        enum memory_part part;
        enum memory_cause cause;
    } reasons[] = {{PART_HEAP_IN_USE, MEMORY_HEAP},
                   {PART_HEAP_FREE, MEMORY_FRAGMENTATION},
                   {PART_PYTHON, MEMORY_PYTHON},
                   {PART_STACKS, MEMORY_STACKS},
                   {PART_OTHER, MEMORY_MAPPINGS}};
    const event_vec *figures = &survey->figures;
    uint64_t live = MIN(figures_part(figures, PART_HEAP_IN_USE), survey->live_bytes), most = 0;
    enum memory_cause cause = MEMORY_HEAP;
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        uint64_t bytes =
            figures_part(figures, reasons[i].part) - (reasons[i].part == PART_HEAP_IN_USE ? live : 0);
        cause = bytes > most ? reasons[i].cause : cause;
        most = MAX(most, bytes);
    }
    const char *phrase = cause != MEMORY_HEAP ? memory_cause_phrase(cause)
                         : figures_find(figures, FIGURE_ALLOCATOR, 0)
                             ? "what the allocator keeps free, or had handed out before the tracing"
                             : "heap from before the tracing, and the allocator's headers";
    text_put_line(
        report, STYLE_STRONG,
        "At %.1f s %s, process %u, had %s resident and %s in live blocks. Most of the rest, %s, was %s.",
        (double)survey->time / SECOND, catalog_text(catalog, footprint->name), footprint->pid,
        text_bytes(figures_bytes(figures, FIGURE_PART)).text, text_bytes(survey->live_bytes).text,
        text_bytes(most).text, phrase);
    if (cause == MEMORY_FRAGMENTATION) {
        char *remedy = memory_remedy(catalog, cause, figures);
        put_details(report, catalog, figures, PART_HEAP_FREE);
        text_put_line(report, STYLE_HINT, "  %s", remedy);
        free(remedy);
    }
    text_end_line(report);
}

static void put_growth(const struct text_report *report, const struct model *model)
{
    entry_vec entries = {0};
    vec_each(footprint, &model->footprints)
        vec_each(growth, &(*footprint)->growth)
            if (growth->bytes)
                vec_push(&entries, (struct entry){growth->bytes, growth->stack, .copied = growth->copied});
    entries_group(model->catalog, report->grouping, &entries, STACKS_SHOWN);
    if (entries.count)
        text_put_line(report, STYLE_STRONG,
                      "Pages that have come and stayed, by the code that first wrote to them:");
    vec_each(entry, &entries) {
        char *note = entry->copied >= entry->value / 10
                         ? must_format("%s of it copied on write", text_bytes(entry->copied).text)
                         : NULL;
        if (entry->value >= entries.items[0].value / 100)
            text_put_entry(report, model->catalog, text_bytes(entry->value).text, entry->stack, note);
        free(note);
    }
    if (entries.count)
        text_end_line(report);
    vec_free(&entries);
}

void text_put_growth_so_far(const struct text_report *report, const struct model *model)
{
    text_put_line(
        report, STYLE_STRONG, "[%.0f s] %s resident in %zu process%s; %s has come and stayed. Ctrl+C stops.",
        (double)model->time / SECOND, text_bytes(model->resident).text, model->processes.count,
        model->processes.count == 1 ? "" : "es", text_bytes(model->history.profile.live.bytes).text);
    text_end_line(report);
    put_growth(report, model);
    fflush(report->out);
}

/* What has not grown needs no explaining while something else has. */
static uint64_t weight_of(const struct footprint *footprint)
{
    struct memory_verdict verdict = footprint_verdict(footprint);
    return footprint->first.figures.count && !verdict.is_growth ? 0 : verdict.bytes;
}

static int most_to_explain_first(const void *left, const void *right)
{
    const struct footprint *a = *(struct footprint *const *)left, *b = *(struct footprint *const *)right;
    uint64_t whole_a = footprint_verdict(a).whole, whole_b = footprint_verdict(b).whole;
    return weight_of(a) != weight_of(b) ? COMPARE(weight_of(b), weight_of(a))
           : whole_a != whole_b         ? COMPARE(whole_b, whole_a)
                                        : COMPARE(a->pid, b->pid);
}

typedef VEC(struct footprint *) footprint_list;

/* The first of those that have the family's main cause. A copy also leaves its original unshared, so it
 * counts twice. */
static const struct footprint *choose_example(const footprint_list *list, struct amount *alike)
{
    struct amount sums[MEMORY_CAUSES] = {0};
    const struct footprint *example = list->items[0];
    uint64_t most = 0;
    vec_each(entry, list) {
        struct amount *sum = &sums[footprint_verdict(*entry).cause];
        *sum = (struct amount){sum->blocks + (weight_of(*entry) > 0), sum->bytes + weight_of(*entry)};
    }
    vec_each(entry, list) {
        enum memory_cause cause = footprint_verdict(*entry).cause;
        uint64_t weight = sums[cause].bytes * (cause == MEMORY_COPY_ON_WRITE ? 2 : 1);
        example = weight > most ? *entry : example;
        most = MAX(most, weight);
    }
    *alike = sums[footprint_verdict(example).cause];
    return example;
}

static void put_processes(const struct text_report *report, const struct catalog *catalog,
                          const footprint_list *list)
{
    uint64_t proportional = 0, swapped = 0;
    text_put_line(report, STYLE_STRONG, "  %8s  %10s  %10s  %10s  %-15s %s", "process", "resident", "PSS",
                  "its own", "name", "mostly");
    vec_each(entry, list) {
        const event_vec *figures = &(*entry)->latest.figures;
        proportional += (*entry)->has_ended ? 0 : figures_bytes(figures, FIGURE_PROPORTIONAL);
        swapped += (*entry)->has_ended ? 0 : figures_bytes(figures, FIGURE_SWAP);
        if (entry < list->items + PROCESSES_SHOWN)
            text_put_line(report, STYLE_PLAIN, "  %8u  %10s  %10s  %10s  %-15s %s%s", (*entry)->pid,
                          text_bytes(figures_bytes(figures, FIGURE_PART)).text,
                          text_bytes(figures_bytes(figures, FIGURE_PROPORTIONAL)).text,
                          text_bytes(figures_count(figures, FIGURE_PART)).text,
                          catalog_text(catalog, (*entry)->name),
                          memory_cause_names[footprint_verdict(*entry).cause],
                          (*entry)->has_ended ? " (has ended)" : "");
    }
    if (list->count > PROCESSES_SHOWN)
        text_put_line(report, STYLE_FAINT, "  and %zu smaller ones, which --json lists",
                      list->count - PROCESSES_SHOWN);
    text_put_line(report, STYLE_PLAIN,
                  "Together they take %s, with shared pages counted once, and %s of swap.",
                  text_bytes(proportional).text, text_bytes(swapped).text);
}

void text_put_memory(const struct text_report *report, const struct model *model)
{
    footprint_list list = {0};
    vec_each(footprint, &model->footprints)
        if ((*footprint)->latest.figures.count)
            vec_push(&list, *footprint);
    if (!list.count)
        return;
    vec_sort(&list, most_to_explain_first);
    struct amount alike;
    const struct footprint *largest = choose_example(&list, &alike);
    const event_vec *figures = &largest->latest.figures;
    char *sentence = memory_sentence(model->catalog, largest),
         *remedy = memory_remedy(model->catalog, footprint_verdict(largest).cause, figures);
    if (alike.blocks > 1)
        text_append(&sentence, " In %" PRIu64 " such processes that comes to %s.", alike.blocks,
                    text_bytes(alike.bytes).text);
    text_put_line(report, STYLE_STRONG, "%s", sentence);
    text_put_line(report, STYLE_HINT, "%s", remedy);
    text_end_line(report);
    put_growth(report, model);
    text_put_line(report, STYLE_STRONG, "Process %u %s %s resident (PSS %s):", largest->pid,
                  largest->has_ended ? "has ended. It last had" : "has",
                  text_bytes(figures_bytes(figures, FIGURE_PART)).text,
                  text_bytes(figures_bytes(figures, FIGURE_PROPORTIONAL)).text);
    put_part_rows(report, model->catalog, figures, &largest->first.figures);
    if (list.count > 1) {
        text_end_line(report);
        put_processes(report, model->catalog, &list);
    }
    free(sentence);
    free(remedy);
    vec_free(&list);
}
