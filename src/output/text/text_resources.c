#include "output/text/text_resources.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/text/text_stack.h"

#define GROUPS_SHOWN 4
#define PROCESSES_SHOWN 3
/* A group that is smaller than one in so many of the largest is not shown. */
#define LEAST_SHARE 50
/* Less than these is normal, and gets no section. */
#define LEAST_FILE_BYTES (1 << 20)
#define LEAST_RISE 16
#define MANY_DESCRIPTORS 512
#define MANY_THREADS 256

/* What a section ranks by, and shows in its first column. */
static uint64_t measure_of(const struct event *group, bool is_about_growth)
{
    if (resource_class_of(group->resource.kind) == CLASS_SHARED_FILES)
        return is_about_growth ? group->resource.grown : group->resource.bytes;
    return is_about_growth ? group->resource.number.added : group->resource.number.all;
}

/* Groups that would read the same, as their stacks differ only in what the report leaves out. */
struct row {
    uint64_t value, key;
    struct event largest;
    uint64_t count, bytes;
    bool names_differ;
};

typedef VEC(struct row) row_vec;

static int largest_first(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    return a->value != b->value ? COMPARE(b->value, a->value) : COMPARE(a->largest.stack, b->largest.stack);
}

static struct row *find_row(row_vec *rows, uint64_t key, const struct event *group)
{
    vec_each(row, rows)
        if (row->key == key)
            return row;
    vec_push(rows, (struct row){.key = key, .largest = *group});
    return &rows->items[rows->count - 1];
}

/* Whether a group's name, which may end in *, stands for this one too. */
static bool fits_name(const char *name, const char *pattern)
{
    if (!text_ends_with(pattern, "*"))
        return strcmp(name, pattern) == 0;
    return strncmp(name, pattern, strlen(pattern) - 1) == 0;
}

/* Groups arrive with the largest first. */
static row_vec list_rows(const struct text_report *report, struct catalog *catalog,
                         const struct inventory *inventory, enum resource_class wanted, bool is_about_growth)
{
    row_vec rows = {0};
    vec_each(group, &inventory->groups) {
        uint64_t value = measure_of(group, is_about_growth);
        if (resource_class_of(group->resource.kind) != wanted || !value)
            continue;
        uint64_t place =
            group->stack ? stack_group_key(catalog, report->grouping, group->stack) : group->resource.name;
        struct row *row = find_row(&rows, hash_combine(place, group->resource.kind), group);
        row->value += value;
        row->count += group->resource.number.all;
        row->bytes += group->resource.bytes;
        row->names_differ |= !fits_name(catalog_text(catalog, group->resource.name),
                                        catalog_text(catalog, row->largest.resource.name));
    }
    vec_sort(&rows, largest_first);
    rows.count = MIN(rows.count, GROUPS_SHOWN);
    return rows;
}

/* The caller frees the text. */
static char *describe(const struct catalog *catalog, const struct row *row)
{
    static const struct {
        const char *noun, *state;
    } words[RESOURCE_KINDS] = {
        [RESOURCE_NAMELESS_MEMORY] = {"file", ", in no directory, but still open or mapped"},
        [RESOURCE_NAMED_MEMORY] = {"file", ", open or mapped"},
        [RESOURCE_LEFT_MEMORY] = {"file", ", closed, but not removed"},
        [RESOURCE_FILE] = {"open file", ""},
        [RESOURCE_SOCKET] = {"socket", ""},
        [RESOURCE_PIPE] = {"pipe end", ""},
        [RESOURCE_OTHER_DESCRIPTOR] = {"descriptor", ""},
        [RESOURCE_THREAD] = {"live thread", ""},
        [RESOURCE_UNJOINED_THREAD] = {"ended thread", " that nobody has joined"},
    };
    enum resource_kind kind = row->largest.resource.kind;
    char *text = must_format("%" PRIu64 " %s%s", row->count, words[kind].noun, text_plural(row->count));
    if (row->largest.resource.name) {
        char *name = text_printable(catalog_text(catalog, row->largest.resource.name));
        text_append(&text, " (%s%s)", name, row->names_differ ? " and others" : "");
        free(name);
    }
    text_append(&text, "%s", words[kind].state);
    if (kind == RESOURCE_UNJOINED_THREAD)
        text_append(&text, ", with %s of stacks mapped", text_bytes(row->bytes).text);
    return text;
}

static void put_rows(const struct text_report *report, struct catalog *catalog,
                     const struct inventory *inventory, enum resource_class wanted, bool is_about_growth)
{
    row_vec rows = list_rows(report, catalog, inventory, wanted, is_about_growth);
    vec_each(row, &rows) {
        if (row->value < rows.items[0].value / LEAST_SHARE)
            break;
        struct short_text amount = text_bytes(row->value);
        if (wanted != CLASS_SHARED_FILES)
            snprintf(amount.text, sizeof(amount.text), "%" PRIu64, row->value);
        char *description = describe(catalog, row);
        if (row->largest.stack)
            text_put_entry(report, catalog, amount.text, row->largest.stack, description);
        else
            text_put_line(report, STYLE_PLAIN, "  %10s  %s%s", amount.text, description,
                          is_about_growth ? "; no line was seen" : "");
        free(description);
    }
    text_end_line(report);
    vec_free(&rows);
}

static void put_shared_files(const struct text_report *report, struct catalog *catalog,
                             const struct footprint *footprint)
{
    struct resource_total total = inventory_total(&footprint->inventory, CLASS_SHARED_FILES);
    bool has_grown = total.grown >= LEAST_FILE_BYTES;
    text_put(report, STYLE_STRONG, "Process %u keeps %s in shared memory files", footprint->pid,
             text_bytes(total.bytes).text);
    if (has_grown)
        text_put(report, STYLE_STRONG, " (+%s)", text_bytes(total.grown).text);
    if (total.resident)
        text_put_line(report, STYLE_STRONG,
                      ", of which its resident size shows %s:", text_bytes(total.resident).text);
    else
        text_put_line(report, STYLE_STRONG, ", which its resident size does not show:");
    put_rows(report, catalog, &footprint->inventory, CLASS_SHARED_FILES, has_grown);
}

static void put_count(const struct text_report *report, struct catalog *catalog,
                      const struct footprint *footprint, enum resource_class wanted)
{
    const struct inventory *inventory = &footprint->inventory;
    uint64_t rise = inventory_rise(inventory, wanted);
    uint64_t limit = inventory->closing.inventory.descriptor_limit;
    text_put(report, STYLE_STRONG, "Process %u has %" PRIu64 " %s", footprint->pid,
             inventory_total(inventory, wanted).count, wanted == CLASS_THREADS ? "threads" : "descriptors");
    if (rise)
        text_put(report, STYLE_STRONG, " (+%" PRIu64 ")", rise);
    if (wanted == CLASS_DESCRIPTORS && limit)
        text_put(report, STYLE_STRONG, ", and may have %" PRIu64, limit);
    text_put_line(report, STYLE_STRONG, "%s", rise >= LEAST_RISE ? ". The new ones:" : ":");
    put_rows(report, catalog, inventory, wanted, rise >= LEAST_RISE);
}

/* Returns 0 for a process that gets no section. One in which they pile up goes before all others. */
static uint64_t rank_of(const struct inventory *inventory, enum resource_class wanted)
{
    const uint64_t piles_up = 1ULL << 63;
    struct resource_total total = inventory_total(inventory, wanted);
    if (wanted == CLASS_SHARED_FILES) {
        if (total.grown >= LEAST_FILE_BYTES)
            return piles_up | total.grown;
        return total.bytes >= LEAST_FILE_BYTES ? total.bytes : 0;
    }
    uint64_t rise = inventory_rise(inventory, wanted);
    if (rise >= LEAST_RISE)
        return piles_up | rise;
    uint64_t many = wanted == CLASS_THREADS ? MANY_THREADS : MANY_DESCRIPTORS;
    return total.count >= many ? total.count : 0;
}

struct ranked_process {
    uint64_t rank; /* first, for compare_u64() */
    const struct footprint *footprint;
};

static void put_class(const struct text_report *report, const struct model *model, enum resource_class wanted)
{
    VEC(struct ranked_process) processes = {0};
    vec_each(footprint, &model->footprints) {
        uint64_t rank = rank_of(&(*footprint)->inventory, wanted);
        /* What a child had has gone with it, or counts for another process now. */
        bool is_outdated = (*footprint)->has_ended && footprint != model->footprints.items;
        if (rank && !is_outdated)
            vec_push(&processes, (struct ranked_process){rank, *footprint});
    }
    vec_sort(&processes, compare_u64);
    for (size_t i = 0; i < MIN(processes.count, PROCESSES_SHOWN); i++) {
        const struct footprint *footprint = processes.items[processes.count - 1 - i].footprint;
        if (wanted == CLASS_SHARED_FILES)
            put_shared_files(report, model->catalog, footprint);
        else
            put_count(report, model->catalog, footprint, wanted);
    }
    vec_free(&processes);
}

void text_put_resources(const struct text_report *report, const struct model *model)
{
    for (enum resource_class wanted = 0; wanted < RESOURCE_CLASSES; wanted++)
        put_class(report, model, wanted);
}
