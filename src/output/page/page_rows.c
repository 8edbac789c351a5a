#include "output/page/page_rows.h"

#include "python.h"

/* For each measure. */
#define WHOLE_STACKS 1000
#define CUT_STACKS 1000
/* A deeper stack keeps half as many lines at each end. */
#define MAX_DEPTH 200

static const struct stack_line smaller_stacks = {.function = "(smaller stacks)", .module = "", .file = ""};
static const struct stack_line left_out = {.function = "(frames left out)", .module = "", .file = ""};
static const struct stack_line unknown_callers = {.function = "(callers unknown)", .module = "", .file = ""};
static const struct stack_line no_stack = {.function = "(no stack was taken)", .module = "", .file = ""};

/* What makes a stack large. The most that it ever had live stands for its share of any range's peak. */
enum weight {
    WEIGHT_HIGHEST,
    WEIGHT_LEFT,
    WEIGHT_BYTES_ALLOCATED,
    WEIGHT_ALLOCATIONS,
    WEIGHTS,
};

struct candidate {
    uint32_t stack;
    uint64_t weights[WEIGHTS];
    uint64_t weight; /* the one by which they are being sorted */
};

/* Rows are numbered from 1 here, so that 0 is none. */
struct builder {
    struct page_stacks *stacks;
    struct catalog *catalog;
    VEC(struct candidate) candidates;
    json_object *rows;
    struct map row_of_stack; /* by stack + 1 */
    struct map row_of_cut_stack;
    struct map row_of_origin; /* by the id of the frame that has it, plus one */
};

static struct candidate *candidate_of(struct builder *builder, struct map *numbers, uint32_t stack)
{
    struct map_entry *known = map_put(numbers, stack + 1ULL);
    if (!known->value) {
        vec_push(&builder->candidates, (struct candidate){.stack = stack});
        known->value = builder->candidates.count;
    }
    assert(known->value <= builder->candidates.count && builder->candidates.items);
    return &builder->candidates.items[known->value - 1];
}

static void weigh_stacks(struct builder *builder, const struct usage_history *history)
{
    struct map numbers = {0};
    vec_each(recording, &history->recordings) {
        vec_each(cell, &recording->total->cells) {
            uint64_t *weights = candidate_of(builder, &numbers, cell->change.stack)->weights;
            weights[WEIGHT_HIGHEST] = MAX(weights[WEIGHT_HIGHEST], cell->highest);
        }
        vec_each(slice, &recording->total->slices) {
            vec_each(change, &slice->changes) {
                uint64_t *weights = candidate_of(builder, &numbers, change->stack)->weights;
                weights[WEIGHT_LEFT] += change->amounts[USAGE_LEFT];
                weights[WEIGHT_BYTES_ALLOCATED] += change->amounts[USAGE_BYTES_ALLOCATED];
                weights[WEIGHT_ALLOCATIONS] += change->amounts[USAGE_ALLOCATIONS];
            }
        }
    }
    map_free(&numbers);
}

static int largest_first(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->weight != b->weight)
        return COMPARE(b->weight, a->weight);
    return COMPARE(a->stack, b->stack);
}

static void sort_candidates(struct builder *builder, enum weight weight)
{
    vec_each(candidate, &builder->candidates)
        candidate->weight = candidate->weights[weight];
    vec_sort(&builder->candidates, largest_first);
}

/* Whether the flame graph shows the line. Python frames say better than the interpreter's own what it was
 * doing. */
static bool is_shown(const struct stack_line *line, bool has_python)
{
    return !has_python || !(line->module_flags & MODULE_INTERPRETER);
}

/* A probe takes only the innermost frames, and a recording does not say where it stopped. A whole native
 * stack begins in libc or the loader, or in the entry point that calls libc. */
static bool may_lack_callers(const stack_lines *lines)
{
    size_t python_frames = 0;
    vec_each(line, lines)
        if (line->roles & FRAME_PYTHON)
            python_frames++;
    if (python_frames)
        return python_frames == HW_PYTHON_FRAMES;
    for (size_t outer = 1; outer <= MIN(lines->count, 2); outer++) {
        const struct stack_line *line = &lines->items[lines->count - outer];
        bool is_innermost = outer == lines->count;
        if (!strcmp(line->function, "_start") ||
            (!is_innermost && is_runtime_code(line->module_flags, line->roles)))
            return false;
    }
    return lines->count > 0;
}

/* The lines to show, outermost first. */
static stack_lines shown_lines(struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = stack_expand(catalog, stack), shown = {0};
    bool has_python = stack_find_role(catalog, stack, FRAME_PYTHON);
    for (size_t left = lines.count; left > 0; left--) {
        const struct stack_line *line = &lines.items[left - 1];
        bool only_starts_interpreter =
            has_python && !shown.count && !(line->roles & FRAME_PYTHON) && !line_is_own(catalog, line);
        if (is_shown(line, has_python) && !only_starts_interpreter)
            vec_push(&shown, *line);
    }
    if (may_lack_callers(&lines))
        vec_insert(&shown, 0, unknown_callers);
    vec_free(&lines);
    return shown;
}

static uint64_t node_of(struct builder *builder, uint32_t stack)
{
    stack_lines lines = shown_lines(builder->catalog, stack);
    uint64_t node = ROOT_NODE;
    for (size_t i = 0; i < lines.count; i++) {
        if (i == MAX_DEPTH / 2 && lines.count > MAX_DEPTH) {
            node = page_callee_node(builder->stacks, node, &left_out);
            i = lines.count - MAX_DEPTH / 2;
        }
        node = page_callee_node(builder->stacks, node, &lines.items[i]);
    }
    vec_free(&lines);
    return node == ROOT_NODE ? page_callee_node(builder->stacks, node, &no_stack) : node;
}

static struct stack_line origin_of(struct builder *builder, uint32_t stack)
{
    struct stack_line origin = stack_origin_line(builder->catalog, stack);
    return origin.function ? origin : no_stack;
}

static uint64_t count_rows(const struct builder *builder)
{
    return json_object_array_length(builder->rows) / 2;
}

static uint64_t add_row(struct builder *builder, uint64_t node, uint32_t stack)
{
    struct stack_line origin = origin_of(builder, stack);
    page_append_number(builder->rows, node);
    page_append_number(builder->rows, page_frame(builder->stacks, &origin));
    return count_rows(builder);
}

static bool has_row(const struct builder *builder, uint32_t stack)
{
    return map_get(&builder->row_of_stack, stack + 1ULL);
}

static void set_row(struct builder *builder, uint32_t stack, uint64_t row)
{
    map_put(&builder->row_of_stack, stack + 1ULL)->value = row;
}

static void choose_whole_stacks(struct builder *builder)
{
    for (size_t i = 0; i < MIN(builder->candidates.count, WHOLE_STACKS); i++) {
        const struct candidate *candidate = &builder->candidates.items[i];
        uint32_t stack = candidate->stack;
        if (candidate->weight && !has_row(builder, stack))
            set_row(builder, stack, add_row(builder, node_of(builder, stack), stack));
    }
}

static void choose_cut_stacks(struct builder *builder)
{
    uint64_t limit = count_rows(builder) + CUT_STACKS;
    vec_each(candidate, &builder->candidates) {
        uint32_t stack = candidate->stack;
        uint32_t cut_stack = has_row(builder, stack) ? 0 : stack_from_own_code(builder->catalog, stack);
        if (!cut_stack)
            continue;
        uint64_t row = map_get(&builder->row_of_cut_stack, cut_stack);
        if (!row && candidate->weight && count_rows(builder) < limit) {
            uint64_t node = page_callee_node(builder->stacks, node_of(builder, cut_stack), &smaller_stacks);
            row = add_row(builder, node, cut_stack);
            map_put(&builder->row_of_cut_stack, cut_stack)->value = row;
        }
        if (row)
            set_row(builder, stack, row);
    }
}

static uint64_t row_of_origin(struct builder *builder, uint32_t stack)
{
    uint32_t from_origin = stack_from_own_code(builder->catalog, stack);
    if (!from_origin)
        from_origin = stack_from_culprit(builder->catalog, stack);
    struct map_entry *known =
        map_put(&builder->row_of_origin, stack_frame_id(builder->catalog, from_origin) + 1ULL);
    if (!known->value) {
        struct stack_line origin = origin_of(builder, stack);
        uint64_t rest = page_callee_node(builder->stacks, ROOT_NODE, &smaller_stacks);
        known->value = add_row(builder, page_callee_node(builder->stacks, rest, &origin), stack);
    }
    return known->value;
}

struct map page_add_rows(json_object *data, struct page_stacks *stacks, const struct usage_history *history)
{
    struct builder builder = {
        .stacks = stacks, .catalog = stacks->catalog, .rows = json_add_array(data, "rows")};
    weigh_stacks(&builder, history);
    for (enum weight weight = 0; weight < WEIGHTS; weight++) {
        sort_candidates(&builder, weight);
        choose_whole_stacks(&builder);
    }
    for (enum weight weight = 0; weight < WEIGHTS; weight++) {
        sort_candidates(&builder, weight);
        choose_cut_stacks(&builder);
    }
    vec_each(candidate, &builder.candidates)
        if (!has_row(&builder, candidate->stack))
            set_row(&builder, candidate->stack, row_of_origin(&builder, candidate->stack));
    vec_free(&builder.candidates);
    map_free(&builder.row_of_cut_stack);
    map_free(&builder.row_of_origin);
    return builder.row_of_stack;
}
