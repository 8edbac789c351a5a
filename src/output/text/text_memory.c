#include "output/text/text_memory.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"
#include "output/text/text_growth.h"
#include "output/text/text_holders.h"
#include "output/text/text_resources.h"
#include "output/text/text_stack.h"
#include "output/words/heap_words.h"
#include "output/words/memory_words.h"

#define DETAILS_SHOWN 4
#define PROCESSES_SHOWN 16
#define LEAST_DETAIL (256 << 10)
#define LEAST_REMEDY (8 << 20)
#define DETAIL_INDENT "                "
/* Each of these is one part in so many. Anything smaller is not shown. */
#define LEAST_DETAIL_SHARE 50 /* of the resident size */
#define LEAST_REMEDY_SHARE 10 /* the same */

static const char *const part_titles[MEMORY_PARTS] = {
    [PART_HEAP_IN_USE] = "heap in use",
    [PART_HEAP_FREE] = "heap that is free, but kept",
    [PART_PYTHON] = "Python's small objects",
    [PART_STACKS] = "thread stacks",
    [PART_FILES] = "files",
    [PART_SHARED] = "shared memory",
    [PART_OTHER] = "other mappings",
};

static int largest_first(const void *left, const void *right)
{
    const struct event *a = left, *b = right;
    return COMPARE(b->figure.bytes, a->figure.bytes);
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

/* What a figure's `count` and `index` mean depends on its kind: see enum figure_kind. */
static void put_detail(const struct text_report *report, struct catalog *catalog, const struct event *event)
{
    const char *name = catalog_text(catalog, event->figure.name);
    uint64_t count = event->figure.count;
    text_put(report, STYLE_FAINT, DETAIL_INDENT "%s ", text_bytes(event->figure.bytes).text);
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

static void put_kept_heap(const struct text_report *report, const struct heap_figures *heap,
                          const char *title)
{
    text_put(report, STYLE_FAINT, DETAIL_INDENT "%s kept by %s", text_bytes(heap->kept).text, title);
    if (heap->returned >= LEAST_DETAIL)
        text_put(report, STYLE_FAINT, ", which has returned or never touched %s more",
                 text_bytes(heap->returned).text);
    text_end_line(report);
}

/* Divides the heap in use, or that which is kept, among the allocators that have `least` bytes of it. */
static void put_heaps(const struct text_report *report, const struct catalog *catalog,
                      const event_vec *figures, enum memory_part part, uint64_t least)
{
    heap_figures_vec heaps = heaps_in_figures(catalog, figures);
    vec_each(heap, &heaps) {
        char *title = heap_title(heap);
        if (part == PART_HEAP_IN_USE && heap->resident_in_use >= least) {
            text_put(report, STYLE_FAINT, DETAIL_INDENT "%s from %s", text_bytes(heap->resident_in_use).text,
                     title);
            if (heap->in_use >= heap->resident_in_use + least)
                text_put(report, STYLE_FAINT, ", of %s allocated", text_bytes(heap->in_use).text);
            text_end_line(report);
        } else if (part == PART_HEAP_FREE && heap->kept >= least) {
            put_kept_heap(report, heap, title);
        }
        free(title);
    }
    vec_free(&heaps);
}

/* Says what to do about each allocator that keeps much, except the one that the verdict has dealt with. */
static void put_heap_remedies(const struct text_report *report, const struct catalog *catalog,
                              const struct footprint *footprint)
{
    const event_vec *figures = &footprint->latest.figures;
    heap_figures_vec heaps = heaps_in_figures(catalog, figures);
    uint64_t least = MAX(figures_bytes(figures, FIGURE_PART) / LEAST_REMEDY_SHARE, LEAST_REMEDY);
    size_t first = footprint_verdict(footprint).cause == MEMORY_FRAGMENTATION ? 1 : 0;
    for (size_t i = first; i < heaps.count && heaps.items[i].kept >= least; i++) {
        char *title = heap_title(&heaps.items[i]);
        char *remedy = heap_remedy(&heaps.items[i], figures);
        text_put_line(report, STYLE_HINT, "For the %s that %s keeps: %s",
                      text_bytes(heaps.items[i].kept).text, title, remedy);
        free(title);
        free(remedy);
    }
    vec_free(&heaps);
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
    uint64_t least = figures_bytes(figures, FIGURE_PART) / LEAST_DETAIL_SHARE;
    if (part == PART_HEAP_IN_USE || part == PART_HEAP_FREE)
        put_heaps(report, catalog, figures, part, MAX(least, LEAST_DETAIL));
    for (size_t i = 0; i < COUNT_OF(details); i++) {
        if (details[i].part != part)
            continue;
        event_vec largest = largest_figures(figures, details[i].kind);
        vec_each(event, &largest)
            if (event->figure.bytes >= least)
                put_detail(report, catalog, event);
        vec_free(&largest);
    }
}

/* Unless `before` is empty, a row also says by how much its part has changed since. */
static void put_part_rows(const struct text_report *report, struct catalog *catalog, const event_vec *figures,
                          const event_vec *before)
{
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++) {
        uint64_t bytes = figures_part(figures, part);
        uint64_t earlier = before->count ? figures_part(before, part) : bytes;
        uint64_t change = bytes > earlier ? bytes - earlier : earlier - bytes;
        if (!bytes && !change)
            continue;
        text_put(report, STYLE_PLAIN, "  %10s  %s", text_bytes(bytes).text, part_titles[part]);
        if (change >= LEAST_DETAIL)
            text_put(report, STYLE_STRONG, " (%c%s)", bytes > earlier ? '+' : '-', text_bytes(change).text);
        text_end_line(report);
        put_details(report, catalog, figures, part);
    }
    uint64_t swapped = figures_bytes(figures, FIGURE_SWAP);
    if (swapped)
        text_put_line(report, STYLE_PLAIN, "  %10s  more in swap", text_bytes(swapped).text);
}

void text_put_parts(const struct text_report *report, struct catalog *catalog, const event_vec *figures,
                    uint64_t unsurveyed)
{
    event_vec surveyed = {0};
    vec_append(&surveyed, figures);
    figures_each(part, &surveyed, FIGURE_PART)
        if (part->figure.index == PART_OTHER)
            part->figure.bytes -= MIN(unsurveyed, part->figure.bytes);
    if (unsurveyed)
        text_put_line(report, STYLE_PLAIN, "  %10s  too new to be divided into heap and mappings",
                      text_bytes(unsurveyed).text);
    put_part_rows(report, catalog, &surveyed, &(event_vec){0});
    vec_free(&surveyed);
}

/* The largest share of a survey that is not in live blocks. */
struct gap {
    enum memory_cause cause;
    uint64_t bytes;
};

static struct gap find_gap(const struct memory_survey *survey)
{
    static const struct {
        enum memory_part part;
        enum memory_cause cause;
    } reasons[] = {{PART_HEAP_IN_USE, MEMORY_HEAP},
                   {PART_HEAP_FREE, MEMORY_FRAGMENTATION},
                   {PART_PYTHON, MEMORY_PYTHON},
                   {PART_STACKS, MEMORY_STACKS},
                   {PART_OTHER, MEMORY_MAPPINGS}};
    struct gap largest = {.cause = MEMORY_HEAP};
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        uint64_t bytes = figures_part(&survey->figures, reasons[i].part);
        if (reasons[i].part == PART_HEAP_IN_USE)
            bytes -= MIN(bytes, survey->live_bytes);
        if (bytes > largest.bytes)
            largest = (struct gap){reasons[i].cause, bytes};
    }
    return largest;
}

/* The caller frees the result. */
static char *gap_phrase(const struct catalog *catalog, enum memory_cause cause, const event_vec *figures)
{
    if (cause != MEMORY_HEAP)
        return memory_cause_phrase(catalog, cause, figures);
    if (figures_find(figures, FIGURE_ALLOCATOR, 0))
        return must_copy("what the allocator keeps free, or had handed out before the tracing");
    return must_copy("heap from before the tracing, and the allocator's headers");
}

void text_put_gap(const struct text_report *report, const struct model *model,
                  const struct footprint *footprint, const struct memory_survey *survey)
{
    struct catalog *catalog = model->catalog;
    const event_vec *figures = &survey->figures;
    struct gap gap = find_gap(survey);
    text_put(report, STYLE_STRONG, "At %.1f s %s, process %u, had %s resident", (double)survey->time / SECOND,
             catalog_text(catalog, footprint->name), footprint->pid,
             text_bytes(figures_bytes(figures, FIGURE_PART)).text);
    char *phrase;
    if (model_profile_is_of_growth(model)) {
        /* Such a session does not count live blocks. */
        phrase = memory_cause_phrase(catalog, gap.cause, figures);
        text_put(report, STYLE_STRONG, ". The largest part");
    } else {
        phrase = gap_phrase(catalog, gap.cause, figures);
        text_put(report, STYLE_STRONG, " and %s in live blocks. Most of the rest",
                 text_bytes(survey->live_bytes).text);
    }
    text_put_line(report, STYLE_STRONG, ", %s, was %s.", text_bytes(gap.bytes).text, phrase);
    free(phrase);
    if (gap.cause == MEMORY_FRAGMENTATION) {
        char *remedy = memory_remedy(catalog, gap.cause, figures);
        put_details(report, catalog, figures, PART_HEAP_FREE);
        text_put_line(report, STYLE_HINT, "  %s", remedy);
        free(remedy);
    }
    text_end_line(report);
}

void text_put_growth_so_far(const struct text_report *report, const struct model *model)
{
    text_put_line(
        report, STYLE_STRONG, "[%.0f s] %s resident in %zu process%s; %s has come and stayed. Ctrl+C stops.",
        (double)model->time / SECOND, text_bytes(model->resident).text, model->processes.count,
        model->processes.count == 1 ? "" : "es", text_bytes(model->history.profile.live.bytes).text);
    text_end_line(report);
    text_put_growth(report, model, NULL);
    fflush(report->out);
}

/* The bytes of the process's main cause. One that was watched and did not grow has nothing to explain. */
static uint64_t bytes_to_explain(const struct footprint *footprint)
{
    struct memory_verdict verdict = footprint_verdict(footprint);
    bool was_watched_over_time = footprint->first.figures.count;
    return was_watched_over_time && !verdict.is_growth ? 0 : verdict.bytes;
}

static int most_to_explain_first(const void *left, const void *right)
{
    const struct footprint *a = *(struct footprint *const *)left, *b = *(struct footprint *const *)right;
    int order = COMPARE(bytes_to_explain(b), bytes_to_explain(a));
    if (!order)
        order = COMPARE(footprint_verdict(b).whole, footprint_verdict(a).whole);
    return order ? order : COMPARE(a->pid, b->pid);
}

typedef VEC(struct footprint *) footprint_list;

/* Of the processes that have one main cause and something to explain. */
struct cause_total {
    uint64_t processes, bytes;
};

static void add_up_causes(const footprint_list *list, struct cause_total totals[MEMORY_CAUSES])
{
    vec_each(footprint, list) {
        struct cause_total *total = &totals[footprint_verdict(*footprint).cause];
        uint64_t bytes = bytes_to_explain(*footprint);
        if (bytes)
            total->processes++;
        total->bytes += bytes;
    }
}

/* The process that the report explains in full: the first of those whose cause has the largest total. Copying
 * a shared page leaves the original unshared too, so copies on write count twice. */
static const struct footprint *choose_example(const footprint_list *list,
                                              const struct cause_total totals[MEMORY_CAUSES])
{
    assert(list->count > 0);
    const struct footprint *example = list->items[0];
    uint64_t most = 0;
    vec_each(footprint, list) {
        enum memory_cause cause = footprint_verdict(*footprint).cause;
        uint64_t weight = totals[cause].bytes;
        if (cause == MEMORY_COPY_ON_WRITE)
            weight *= 2;
        if (weight > most) {
            most = weight;
            example = *footprint;
        }
    }
    return example;
}

static void put_process_row(const struct text_report *report, const struct catalog *catalog,
                            const struct footprint *footprint)
{
    const event_vec *figures = &footprint->latest.figures;
    uint64_t resident = figures_bytes(figures, FIGURE_PART);
    uint64_t proportional = figures_bytes(figures, FIGURE_PROPORTIONAL);
    uint64_t unshared = figures_count(figures, FIGURE_PART);
    text_put_line(
        report, STYLE_PLAIN, "  %8u  %10s  %10s  %10s  %-15s %s%s", footprint->pid, text_bytes(resident).text,
        text_bytes(proportional).text, text_bytes(unshared).text, catalog_text(catalog, footprint->name),
        memory_cause_names[footprint_verdict(footprint).cause], footprint->has_ended ? " (has ended)" : "");
}

/* Of the processes that still run. */
static uint64_t add_up_running(const footprint_list *list, enum figure_kind kind)
{
    uint64_t total = 0;
    vec_each(footprint, list)
        if (!(*footprint)->has_ended)
            total += figures_bytes(&(*footprint)->latest.figures, kind);
    return total;
}

static void put_processes(const struct text_report *report, const struct catalog *catalog,
                          const footprint_list *list)
{
    text_put_line(report, STYLE_STRONG, "  %8s  %10s  %10s  %10s  %-15s %s", "process", "resident", "PSS",
                  "its own", "name", "mostly");
    for (size_t i = 0; i < MIN(list->count, PROCESSES_SHOWN); i++)
        put_process_row(report, catalog, list->items[i]);
    if (list->count > PROCESSES_SHOWN)
        text_put_line(report, STYLE_FAINT, "  and %zu smaller ones, which --json lists",
                      list->count - PROCESSES_SHOWN);
    size_t running = 0;
    vec_each(footprint, list)
        running += !(*footprint)->has_ended;
    if (!running)
        return;
    text_put_line(report, STYLE_PLAIN, "%s take %s, with shared pages counted once, and %s of swap.",
                  running == list->count ? "Together they" : "Those that still run",
                  text_bytes(add_up_running(list, FIGURE_PROPORTIONAL)).text,
                  text_bytes(add_up_running(list, FIGURE_SWAP)).text);
}

/* Of the processes with the example's name and cause that were there at the same time. */
static struct cause_total add_up_like(const footprint_list *list, const struct footprint *example)
{
    footprint_list alike = {0};
    vec_each(footprint, list)
        if ((*footprint)->name == example->name && footprint_was_beside(example, *footprint))
            vec_push(&alike, *footprint);
    struct cause_total totals[MEMORY_CAUSES] = {0};
    add_up_causes(&alike, totals);
    vec_free(&alike);
    return totals[footprint_verdict(example).cause];
}

static void put_verdict(const struct text_report *report, struct catalog *catalog,
                        const struct footprint *example, struct cause_total total)
{
    enum memory_cause cause = footprint_verdict(example).cause;
    char *sentence = memory_sentence(catalog, example);
    char *remedy = memory_remedy(catalog, cause, &example->latest.figures);
    if (total.processes > 1)
        text_append(&sentence, " In %" PRIu64 " such processes that comes to %s.", total.processes,
                    text_bytes(total.bytes).text);
    text_put_line(report, STYLE_STRONG, "%s", sentence);
    /* The remedy for a holder is more exact than that for a cause. */
    if (!holders_explain_footprint(example))
        text_put_line(report, STYLE_HINT, "%s", remedy);
    text_end_line(report);
    free(sentence);
    free(remedy);
}

static void put_example(const struct text_report *report, struct catalog *catalog,
                        const struct footprint *example)
{
    const event_vec *figures = &example->latest.figures;
    text_put(report, STYLE_STRONG, "Process %u %s %s resident (PSS %s", example->pid,
             example->has_ended ? "has ended. It last had" : "has",
             text_bytes(figures_bytes(figures, FIGURE_PART)).text,
             text_bytes(figures_bytes(figures, FIGURE_PROPORTIONAL)).text);
    if (footprint_peak(example))
        text_put(report, STYLE_STRONG, ", peak %s", text_bytes(footprint_peak(example)).text);
    text_put_line(report, STYLE_STRONG, "):");
    put_part_rows(report, catalog, figures, &example->first.figures);
    put_heap_remedies(report, catalog, example);
}

void text_put_memory(const struct text_report *report, const struct model *model)
{
    footprint_list surveyed = {0};
    /* A kill's finding has said it all, and the last survey may be from before the growth. */
    vec_each(footprint, &model->footprints)
        if ((*footprint)->latest.figures.count && !(*footprint)->was_killed_for_memory)
            vec_push(&surveyed, *footprint);
    if (!surveyed.count)
        return;
    vec_sort(&surveyed, most_to_explain_first);
    struct cause_total totals[MEMORY_CAUSES] = {0};
    add_up_causes(&surveyed, totals);
    const struct footprint *example = choose_example(&surveyed, totals);
    bool opens_with_holder = holders_explain_footprint(example);
    if (opens_with_holder)
        text_put_holder_headline(report, model->catalog, example);
    put_verdict(report, model->catalog, example, add_up_like(&surveyed, example));
    text_put_resources(report, model);
    text_put_spike(report, model);
    text_put_growth(report, model, example);
    if (!opens_with_holder)
        text_put_holder_list(report, model->catalog, example);
    put_example(report, model->catalog, example);
    if (surveyed.count > 1) {
        text_end_line(report);
        put_processes(report, model->catalog, &surveyed);
    }
    vec_free(&surveyed);
}
