#include "output/page/page_stacks.h"

#include "base/text.h"

#define NAME_LENGTH_LIMIT 120

struct page_stacks page_stacks_open(json_object *data, struct catalog *catalog)
{
    return (struct page_stacks){
        .catalog = catalog, .frames = json_add_array(data, "frames"), .nodes = json_add_array(data, "nodes")};
}

void page_stacks_close(struct page_stacks *stacks)
{
    map_free(&stacks->frame_of_line);
    map_free(&stacks->node_of_call);
}

/* A decrease that has wrapped around comes out as a negative number. */
void page_append_number(json_object *array, uint64_t number)
{
    json_object_array_add(array, json_object_new_int64((int64_t)number));
}

uint64_t page_frame(struct page_stacks *stacks, const struct stack_line *line)
{
    const char *file = *line->file ? line->file : line->module;
    /* The catalog stores each text once, so its address stands for it. */
    uint64_t place = hash_combine((uintptr_t)line->function, (uintptr_t)file);
    struct map_entry *known = map_put(&stacks->frame_of_line, hash_combine(place, line->line) | 1);
    if (!known->value) {
        json_object *frame = json_object_new_array();
        char *name = text_shorten_templates(line->function, NAME_LENGTH_LIMIT);
        json_object_array_add(frame, json_text(name));
        json_object_array_add(frame, json_text(file));
        page_append_number(frame, line->line);
        page_append_number(frame, line->frame && line_is_own(stacks->catalog, line));
        json_object_array_add(stacks->frames, frame);
        known->value = json_object_array_length(stacks->frames);
        free(name);
    }
    return known->value - 1;
}

uint64_t page_callee_node(struct page_stacks *stacks, uint64_t caller, const struct stack_line *line)
{
    uint64_t frame = page_frame(stacks, line);
    /* The root is node 0, and a map cannot have the key 0, so 1 is added. */
    struct map_entry *known = map_put(&stacks->node_of_call, ((caller + 1) << 32) | frame);
    if (!known->value) {
        page_append_number(stacks->nodes, caller);
        page_append_number(stacks->nodes, frame);
        /* Each node takes two numbers of the array, and the first is node 1. */
        known->value = json_object_array_length(stacks->nodes) / 2;
    }
    return known->value;
}

uint64_t page_whole_stack(struct page_stacks *stacks, uint32_t stack)
{
    stack_lines lines = stack_expand(stacks->catalog, stack_skip_remark(stacks->catalog, stack));
    uint64_t node = ROOT_NODE;
    for (size_t left = lines.count; left > 0; left--)
        node = page_callee_node(stacks, node, &lines.items[left - 1]);
    vec_free(&lines);
    return node;
}
