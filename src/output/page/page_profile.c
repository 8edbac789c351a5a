#include "output/page/page_profile.h"

#include <assert.h>

#include "base/text.h"

/* Every site of the profile is counted in exactly one row, so that the totals are right:
 * - The largest WHOLE_STACKS by each measure get a row of their own.
 * - Other stacks lose the library frames that the user's own code has called. Those that are then alike
 *   share a row. Each measure may add CUT_STACKS such rows.
 * - One row takes all that are left. */
#define WHOLE_STACKS 1000
#define CUT_STACKS 1000
#define MAX_DEPTH 200 /* a deeper stack keeps only this many of its outermost lines */
#define NAME_LENGTH_LIMIT 120
#define ROOT_NODE 0

static const enum measure shown_measures[] = {MEASURE_PEAK_BYTES, MEASURE_BYTES_IN_USE,
                                              MEASURE_BYTES_ALLOCATED, MEASURE_ALLOCATIONS};

struct row {
    uint32_t stack;
    bool is_cut; /* it stands for several stacks that go on further */
    uint64_t peak;
};

/* Rows are numbered from 1 here, so that 0 is none. */
struct builder {
    struct catalog *catalog;
    const struct profile *profile;
    VEC(struct row) rows;
    u32_vec row_of_site;
    struct map row_of_cut_stack;
    struct map frame_of_line; /* the index in `frames`, plus one */
    struct map node_of_call;  /* by the caller's node and the frame */
    json_object *frames, *nodes;
};

static void append_number(json_object *array, int64_t number)
{
    json_object_array_add(array, json_object_new_int64(number));
}

/* Where the number of the site's row is kept. */
static uint32_t *row_slot(struct builder *builder, const struct profile_site *site)
{
    return u32_vec_slot(&builder->row_of_site, (uint32_t)(site - builder->profile->sites.items));
}

static uint32_t add_row(struct builder *builder, uint32_t stack, bool is_cut)
{
    vec_push(&builder->rows, (struct row){.stack = stack, .is_cut = is_cut});
    return (uint32_t)builder->rows.count;
}

static void choose_whole_stacks(struct builder *builder, enum measure measure)
{
    ranking ranks = profile_rank(builder->profile, measure, WHOLE_STACKS);
    vec_each(rank, &ranks)
        if (!*row_slot(builder, rank->site))
            *row_slot(builder, rank->site) = add_row(builder, rank->site->stack, /*is_cut=*/false);
    vec_free(&ranks);
}

static void choose_cut_stacks(struct builder *builder, enum measure measure)
{
    ranking ranks = profile_rank(builder->profile, measure, SIZE_MAX);
    size_t limit = builder->rows.count + CUT_STACKS;
    vec_each(rank, &ranks) {
        if (*row_slot(builder, rank->site))
            continue;
        uint32_t cut_stack = stack_from_own_code(builder->catalog, rank->site->stack);
        if (cut_stack && builder->rows.count < limit && !map_get(&builder->row_of_cut_stack, cut_stack))
            map_put(&builder->row_of_cut_stack, cut_stack)->value =
                add_row(builder, cut_stack, /*is_cut=*/true);
    }
    vec_free(&ranks);
}

/* 0 if the stack has no frame of the user's own, or that has got no row. */
static uint32_t find_cut_row(struct builder *builder, uint32_t stack)
{
    uint32_t cut_stack = stack_from_own_code(builder->catalog, stack);
    return cut_stack ? (uint32_t)map_get(&builder->row_of_cut_stack, cut_stack) : 0;
}

static void choose_rows(struct builder *builder)
{
    uint32_t rest = add_row(builder, /*stack=*/0, /*is_cut=*/true);
    for (size_t i = 0; i < COUNT_OF(shown_measures); i++)
        choose_whole_stacks(builder, shown_measures[i]);
    for (size_t i = 0; i < COUNT_OF(shown_measures); i++)
        choose_cut_stacks(builder, shown_measures[i]);
    vec_each(site, &builder->profile->sites) {
        uint32_t *row = row_slot(builder, site);
        if (!*row)
            *row = find_cut_row(builder, site->stack);
        if (!*row)
            *row = rest;
        builder->rows.items[*row - 1].peak += profile_bytes_at_peak(builder->profile, site);
    }
}

/* The index of the line in `frames`, to which it is added if it is new. Calls from one line of one function
 * are one frame. */
static uint64_t frame_for(struct builder *builder, const struct stack_line *line)
{
    const char *file = *line->file ? line->file : line->module;
    /* The catalog stores each text once, so its address stands for it. */
    uint64_t place = hash_combine((uintptr_t)line->function, (uintptr_t)file);
    struct map_entry *known = map_put(&builder->frame_of_line, hash_combine(place, line->line) | 1);
    if (!known->value) {
        json_object *frame = json_object_new_array();
        char *name = text_shorten_templates(line->function, NAME_LENGTH_LIMIT);
        json_object_array_add(frame, json_text(name));
        json_object_array_add(frame, json_text(file));
        append_number(frame, line->line);
        append_number(frame, line->frame && line_is_own(builder->catalog, line));
        append_number(frame, is_runtime_code(line->module_flags, line->roles));
        json_object_array_add(builder->frames, frame);
        known->value = json_object_array_length(builder->frames);
        free(name);
    }
    return known->value - 1;
}

/* The node below `caller` that has this line, which is added if it is new. */
static uint64_t callee_node(struct builder *builder, uint64_t caller, const struct stack_line *line)
{
    uint64_t frame = frame_for(builder, line);
    /* The root is node 0, and a map cannot have the key 0, so 1 is added. */
    struct map_entry *known = map_put(&builder->node_of_call, ((caller + 1) << 32) | frame);
    if (!known->value) {
        append_number(builder->nodes, (int64_t)caller);
        append_number(builder->nodes, (int64_t)frame);
        /* Each node takes two numbers of the array, and the first is node 1. */
        known->value = json_object_array_length(builder->nodes) / 2;
    }
    return known->value;
}

/* How many lines are left without the outermost ones that only start the interpreter. */
static size_t count_without_startup(struct catalog *catalog, const stack_lines *lines)
{
    size_t count = lines->count;
    for (; count > 1; count--) {
        const struct stack_line *outermost = &lines->items[count - 1];
        if (outermost->roles & FRAME_PYTHON || line_is_own(catalog, outermost))
            break;
    }
    return count;
}

/* The node of the row's innermost frame. The interpreter's own frames are left out of a stack that has Python
 * frames, which say better what it was doing. */
static uint64_t node_for(struct builder *builder, const struct row *row)
{
    static const struct stack_line smaller_stacks = {
        .function = "(smaller stacks)", .module = "", .file = ""};
    stack_lines lines = stack_expand(builder->catalog, row->stack);
    bool has_python = stack_find_role(builder->catalog, row->stack, FRAME_PYTHON);
    size_t count = has_python ? count_without_startup(builder->catalog, &lines) : lines.count;
    uint64_t node = ROOT_NODE;
    for (size_t left = MIN(count, MAX_DEPTH); left > 0; left--) {
        const struct stack_line *line = &lines.items[left - 1];
        if (!has_python || !(line->module_flags & MODULE_INTERPRETER))
            node = callee_node(builder, node, line);
    }
    vec_free(&lines);
    if (row->is_cut || node == ROOT_NODE)
        return callee_node(builder, node, &smaller_stacks);
    return node;
}

static void append_change(json_object *row, const struct usage_change *change)
{
    append_number(row, change->slice);
    append_number(row, (int64_t)change->allocated.bytes);
    append_number(row, (int64_t)change->allocated.blocks);
    append_number(row, change->in_use);
}

static void add_rows(json_object *rows, struct builder *builder, usage_change_vec *changes)
{
    /* From here on a change's `site` is the index of its row, and the changes are in the order of
     * the rows. */
    vec_each(change, changes) {
        assert(change->site < builder->row_of_site.count);
        change->site = builder->row_of_site.items[change->site] - 1;
    }
    usage_changes_merge(changes);
    size_t next = 0;
    for (uint32_t index = 0; index < builder->rows.count; index++) {
        json_object *row = json_object_new_array();
        append_number(row, (int64_t)node_for(builder, &builder->rows.items[index]));
        append_number(row, (int64_t)builder->rows.items[index].peak);
        for (; next < changes->count && changes->items[next].site == index; next++)
            append_change(row, &changes->items[next]);
        json_object_array_add(rows, row);
    }
    assert(next == changes->count);
}

void page_add_profile(json_object *data, struct usage_history *history)
{
    json_object *live = json_add_array(data, "live"), *resident = json_add_array(data, "resident");
    for (size_t i = 0; i < history->steps; i++) {
        append_number(live, (int64_t)history->live[i]);
        append_number(resident, (int64_t)history->resident[i]);
    }
    json_add_seconds(data, "step", history->step);
    json_add_number(data, "steps_in_a_slice", STEPS_PER_SLICE);

    struct builder builder = {.catalog = history->model->catalog,
                              .profile = &history->model->history.profile,
                              .frames = json_add_array(data, "frames"),
                              .nodes = json_add_array(data, "nodes")};
    choose_rows(&builder);
    add_rows(json_add_array(data, "rows"), &builder, &history->changes);
    vec_free(&builder.rows);
    vec_free(&builder.row_of_site);
    map_free(&builder.row_of_cut_stack);
    map_free(&builder.frame_of_line);
    map_free(&builder.node_of_call);
}
