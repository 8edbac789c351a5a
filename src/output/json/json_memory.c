#include "output/json/json_memory.h"

#include "allocators/allocator.h"
#include "model/growth_lines.h"
#include "output/json/json_holders.h"
#include "output/json/json_resources.h"
#include "output/words/heap_words.h"
#include "output/words/memory_words.h"

#define STACKS_PER_PROCESS 100

/* The figures of an arena follow each other, and its FIGURE_ARENA_IN_USE comes first. */
static void add_arenas(json_object *glibc, const event_vec *figures)
{
    json_object *arenas = json_add_array(glibc, "arenas"), *arena = NULL;
    vec_each(event, figures) {
        if (event->figure.kind == FIGURE_ARENA_IN_USE) {
            arena = json_append_object(arenas);
            json_add_number(arena, "in_use", event->figure.bytes);
        } else if (arena && event->figure.kind == FIGURE_ARENA_FREE) {
            json_add_number(arena, "free", event->figure.bytes);
        } else if (arena && event->figure.kind == FIGURE_ARENA_KEPT) {
            json_add_number(arena, "free_resident", event->figure.bytes);
            json_add_number(arena, "trimmable", event->figure.count);
        }
    }
}

static void add_glibc(json_object *record, const event_vec *figures)
{
    bool has_arenas =
        figures_find(figures, FIGURE_ARENA_FREE, 0) || figures_bytes(figures, FIGURE_ARENA_IN_USE);
    if (!has_arenas)
        return;
    json_object *glibc = json_add_object(record, "glibc");
    json_add_number(glibc, "in_use", figures_bytes(figures, FIGURE_ARENA_IN_USE));
    json_add_number(glibc, "free", figures_bytes(figures, FIGURE_ARENA_FREE));
    json_add_number(glibc, "mapped", figures_bytes(figures, FIGURE_MAPPED_BLOCKS));
    json_add_number(glibc, "trimmable", figures_count(figures, FIGURE_ARENA_KEPT));
    add_arenas(glibc, figures);
}

/* Lists the figures of one kind under `key`, which is left out if there are none. */
static void add_list(json_object *record, struct catalog *catalog, const event_vec *figures,
                     enum figure_kind kind, const char *key)
{
    json_object *list = NULL;
    figures_each(event, figures, kind) {
        if (!list)
            list = json_add_array(record, key);
        json_object *entry = json_append_object(list);
        json_add_text(entry, "name", catalog_text(catalog, event->figure.name));
        json_add_number(entry, "bytes", event->figure.bytes);
        if (kind == FIGURE_OBJECTS || kind == FIGURE_PINNED)
            json_add_number(entry, "count", event->figure.count);
        if (event->stack)
            json_add_stack(entry, catalog, event->stack);
        else if (kind == FIGURE_PINNED)
            json_add_number(entry, "block_size", event->figure.index);
    }
}

static void add_allocators(json_object *record, const struct catalog *catalog, const event_vec *figures)
{
    heap_figures_vec heaps = heaps_in_figures(catalog, figures);
    json_object *list = heaps.count ? json_add_array(record, "allocators") : NULL;
    vec_each(heap, &heaps) {
        json_object *entry = json_append_object(list);
        char *remedy = heap_remedy(heap, figures);
        json_add_text(entry, "name", heap->allocator);
        json_add_text(entry, "file", heap->path);
        json_add_number(entry, "in_use", heap->in_use);
        json_add_number(entry, "in_use_resident", heap->resident_in_use);
        json_add_number(entry, "kept", heap->kept);
        json_add_number(entry, "returned", heap->returned);
        json_add_text(entry, "hint", remedy);
        free(remedy);
    }
    vec_free(&heaps);
}

static void add_other_heap(json_object *record, json_object **list, const char *name, uint64_t bytes)
{
    if (!*list)
        *list = json_add_array(record, "other_heaps");
    json_object *entry = json_append_object(*list);
    json_add_text(entry, "name", name);
    json_add_number(entry, "bytes", bytes);
}

/* The resident size of each heap that has no figures for its arenas, whether or not more is known of it. */
static void add_other_heaps(json_object *record, const struct catalog *catalog, const event_vec *figures)
{
    json_object *list = NULL;
    figures_each(event, figures, FIGURE_ALLOCATOR)
        add_other_heap(record, &list, catalog_text(catalog, event->figure.name), event->figure.bytes);
    heap_figures_vec heaps = heaps_in_figures(catalog, figures);
    vec_each(heap, &heaps)
        if (!allocator_kind_named(heap->allocator)->blocks.survey_heaps)
            add_other_heap(record, &list, heap->allocator, heap->resident_in_use + heap->kept);
    vec_free(&heaps);
}

static int proved_and_largest_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    int order =
        COMPARE(line_is_unproved(a->value, a->first_written), line_is_unproved(b->value, b->first_written));
    if (!order)
        order = COMPARE(b->value, a->value);
    return order ? order : COMPARE(a->key, b->key);
}

static entry_vec group_growth(struct catalog *catalog, const growth_vec *growth, enum grouping grouping)
{
    entry_vec lines = {0};
    entries_add_growth(&lines, catalog, growth);
    entries_group(catalog, grouping, &lines, STACKS_PER_PROCESS);
    vec_sort(&lines, proved_and_largest_first);
    return lines;
}

static void add_line(json_object *object, struct catalog *catalog, const struct entry *line)
{
    json_add_number(object, "bytes", line->value);
    json_add_number(object, "copied", line->copied);
    json_add_number(object, "first_written", line->first_written);
    json_add_number(object, "kept", line->kept);
    json_add_stack(object, catalog, line->stack);
}

static void add_peak(json_object *record, struct catalog *catalog, const struct footprint *footprint)
{
    if (footprint_peak(footprint))
        json_add_number(record, "peak", footprint_peak(footprint));
    if (!footprint_has_spike(footprint))
        return;
    json_object *spike = json_add_object(record, "spike");
    json_add_number(spike, "rss", footprint->peak.resident);
    json_object *growth = json_add_array(spike, "growth");
    entry_vec lines = group_growth(catalog, &footprint->peak.growth, GROUP_BY_LINE);
    vec_each(line, &lines)
        add_line(json_append_object(growth), catalog, line);
    vec_free(&lines);
}

/* The memory command reports a process's latest survey. For a traced process the most telling one is the
 * survey at which its live blocks explained the least of its size. */
static json_object *memory_record(const struct model *model, const struct footprint *footprint)
{
    struct footprint shown = *footprint;
    if (!(model->session_flags & SESSION_OF_MEMORY))
        shown.latest = shown.least_explained;
    const event_vec *figures = &shown.latest.figures;
    enum memory_cause cause = footprint_verdict(&shown).cause;
    char *sentence = memory_sentence(model->catalog, &shown);
    char *remedy = memory_remedy(model->catalog, cause, figures);
    json_object *record = json_record("memory");
    json_add_number(record, "pid", shown.pid);
    json_add_text(record, "process", catalog_text(model->catalog, shown.name));
    json_add_seconds(record, "time", shown.latest.time);
    json_add_text(record, "cause", memory_cause_names[cause]);
    json_add_text(record, "message", sentence);
    json_add_text(record, "hint", remedy);
    json_add_number(record, "pss", figures_bytes(figures, FIGURE_PROPORTIONAL));
    json_add_number(record, "private", figures_count(figures, FIGURE_PART));
    json_add_parts(record, figures);
    add_peak(record, model->catalog, &shown);
    add_glibc(record, figures);
    add_allocators(record, model->catalog, figures);
    add_other_heaps(record, model->catalog, figures);
    add_list(record, model->catalog, figures, FIGURE_PINNED, "pinned");
    add_list(record, model->catalog, figures, FIGURE_OBJECTS, "python_objects");
    add_list(record, model->catalog, figures, FIGURE_FILE, "largest_files");
    json_add_resources(record, model->catalog, &footprint->inventory);
    free(sentence);
    free(remedy);
    return record;
}

static void put_growth(FILE *out, struct catalog *catalog, const struct footprint *footprint,
                       enum grouping grouping)
{
    entry_vec lines = group_growth(catalog, &footprint->growth, grouping);
    vec_each(line, &lines) {
        json_object *record = json_record("growth");
        json_add_number(record, "pid", footprint->pid);
        add_line(record, catalog, line);
        json_put_line(out, record);
    }
    vec_free(&lines);
}

void json_put_memory(FILE *out, const struct model *model, enum grouping grouping)
{
    vec_each(footprint, &model->footprints) {
        if ((*footprint)->latest.figures.count)
            json_put_line(out, memory_record(model, *footprint));
        json_put_holders(out, model->catalog, *footprint);
        put_growth(out, model->catalog, *footprint, grouping);
        json_put_shared_growth(out, model->catalog, *footprint, grouping);
    }
}
