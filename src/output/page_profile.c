#include "output/page_profile.h"

#include "base/text.h"

/* For each measure. So many stacks stay whole, and so many more keep their frames from the user's own code
 * on. */
#define WHOLE_STACKS 1000
#define CUT_STACKS 1000
#define MAX_DEPTH 200
#define NAME_LIMIT 120

static const enum measure shown_measures[] = {MEASURE_PEAK_BYTES, MEASURE_BYTES_IN_USE,
                                              MEASURE_BYTES_ALLOCATED, MEASURE_ALLOCATIONS};

struct row {
    uint32_t stack;
    bool is_cut;
    uint64_t peak;
};

struct builder {
    struct catalog *catalog;
    const struct profile *profile;
    VEC(struct row) rows;
    u32_vec row_of_site; /* plus one */
    struct map row_of_cut_stack, frame_of_line, node_of_call;
    json_object *frames, *nodes;
};

static void append_number(json_object *array, int64_t number)
{
    json_object_array_add(array, json_object_new_int64(number));
}

static uint32_t *row_slot(struct builder *builder, const struct profile_site *site)
{
    return u32_vec_slot(&builder->row_of_site, (uint32_t)(site - builder->profile->sites.items));
}

static uint32_t add_row(struct builder *builder, uint32_t stack, bool is_cut)
{
    vec_push(&builder->rows, (struct row){stack, is_cut, 0});
    return (uint32_t)builder->rows.count;
}

static void choose_whole_stacks(struct builder *builder, enum measure measure)
{
    ranking ranks = profile_rank(builder->profile, measure, WHOLE_STACKS);
    vec_each(rank, &ranks)
        if (!*row_slot(builder, rank->site))
            *row_slot(builder, rank->site) = add_row(builder, rank->site->stack, false);
    vec_free(&ranks);
}

static void choose_cut_stacks(struct builder *builder, enum measure measure)
{
    ranking ranks = profile_rank(builder->profile, measure, SIZE_MAX);
    size_t limit = builder->rows.count + CUT_STACKS;
    vec_each(rank, &ranks) {
        uint32_t own =
            *row_slot(builder, rank->site) ? 0 : stack_own_frame(builder->catalog, rank->site->stack);
        if (own && builder->rows.count < limit && !map_get(&builder->row_of_cut_stack, own))
            map_put(&builder->row_of_cut_stack, own)->value = add_row(builder, own, true);
    }
    vec_free(&ranks);
}

static void choose_rows(struct builder *builder)
{
    uint32_t rest = add_row(builder, 0, true);
    for (size_t i = 0; i < COUNT_OF(shown_measures); i++)
        choose_whole_stacks(builder, shown_measures[i]);
    for (size_t i = 0; i < COUNT_OF(shown_measures); i++)
        choose_cut_stacks(builder, shown_measures[i]);
    vec_each(site, &builder->profile->sites) {
        uint32_t *row = row_slot(builder, site),
                 own = *row ? 0 : stack_own_frame(builder->catalog, site->stack);
        *row = *row ?: (own ? (uint32_t)map_get(&builder->row_of_cut_stack, own) : 0) ?: rest;
        builder->rows.items[*row - 1].peak += profile_bytes_at_peak(builder->profile, site);
    }
}

/* Those of one function and line are one frame. Texts of a catalog are equal only if their addresses are. */
static uint64_t frame_for(struct builder *builder, const struct stack_line *line)
{
    const char *file = *line->file ? line->file : line->module;
    struct map_entry *known =
        map_put(&builder->frame_of_line,
                hash_combine(hash_combine((uintptr_t)line->function, (uintptr_t)file), line->line) | 1);
    if (!known->value) {
        json_object *frame = json_object_new_array();
        char *name = text_shorten_templates(line->function, NAME_LIMIT);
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

static uint64_t callee_node(struct builder *builder, uint64_t caller, const struct stack_line *line)
{
    uint64_t frame = frame_for(builder, line);
    struct map_entry *known = map_put(&builder->node_of_call, (caller + 1) << 32 | frame);
    if (!known->value) {
        append_number(builder->nodes, (int64_t)caller);
        append_number(builder->nodes, (int64_t)frame);
        known->value = json_object_array_length(builder->nodes) / 2;
    }
    return known->value;
}

/* Where Python frames say what the interpreter was doing, its own frames say nothing. */
static uint64_t node_for(struct builder *builder, const struct row *row)
{
    static const struct stack_line rest = {.function = "(smaller stacks)", .module = "", .file = ""};
    stack_lines lines = stack_expand(builder->catalog, row->stack);
    size_t count = lines.count;
    bool has_python = stack_find_role(builder->catalog, row->stack, FRAME_PYTHON);
    while (has_python && !(lines.items[count - 1].roles & FRAME_PYTHON) && count > 1 &&
           !line_is_own(builder->catalog, &lines.items[count - 1]))
        count--;
    uint64_t node = 0;
    for (size_t i = MIN(count, MAX_DEPTH); i--;)
        if (!has_python || !(lines.items[i].module_flags & MODULE_INTERPRETER))
            node = callee_node(builder, node, &lines.items[i]);
    vec_free(&lines);
    return row->is_cut || !node ? callee_node(builder, node, &rest) : node;
}

static void add_rows(json_object *rows, struct builder *builder, usage_change_vec *changes)
{
    vec_each(change, changes)
        change->site = builder->row_of_site.items[change->site] - 1;
    usage_changes_merge(changes);
    size_t next = 0;
    for (uint32_t index = 0; index < builder->rows.count; index++) {
        json_object *row = json_object_new_array();
        append_number(row, (int64_t)node_for(builder, &builder->rows.items[index]));
        append_number(row, (int64_t)builder->rows.items[index].peak);
        for (; next < changes->count && changes->items[next].site == index; next++) {
            append_number(row, changes->items[next].slice);
            append_number(row, (int64_t)changes->items[next].allocated.bytes);
            append_number(row, (int64_t)changes->items[next].allocated.blocks);
            append_number(row, changes->items[next].in_use);
        }
        json_object_array_add(rows, row);
    }
}

void page_add_profile(json_object *data, struct usage_history *history)
{
    json_object *live = json_add_array(data, "live"), *resident = json_add_array(data, "resident");
    for (size_t i = 0; i < history->steps; i++) {
        append_number(live, (int64_t)history->live[i]);
        append_number(resident, (int64_t)history->resident[i]);
    }
    json_add_seconds(data, "step", history->step);
    json_add_number(data, "steps_in_a_slice", STEPS_IN_A_SLICE);

    struct builder builder = {history->model->catalog, &history->model->history.profile,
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
