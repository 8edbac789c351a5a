#include "binary/dataflow.h"

#include <assert.h>

#define MAX_NODES 512

static struct flow_node *node_at(const flow_graph *graph, uint64_t address)
{
    size_t count = vec_count_up_to(graph, instruction.address, address);
    if (!count || graph->items[count - 1].instruction.address != address)
        return NULL;
    return &graph->items[count - 1];
}

static bool takes_address_of_constant(const struct binary *binary, const struct instruction *instruction)
{
    if (!instruction->points_at)
        return false;
    const struct elf_segment *segment = elf_file_segment_at(binary->file, instruction->points_at);
    return segment && !segment->is_writable;
}

/* A call to an error handler is given a constant, such as a message. And since nothing falls through to the
 * code behind it, the compiler aligns that with a nop. */
static bool looks_fatal(const struct binary *binary, const flow_graph *graph, const struct flow_node *call)
{
    if (!call->next || !call->next->instruction.is_plain_nop)
        return false;
    for (size_t i = (size_t)(call - graph->items); i > 0; i--) {
        const struct instruction *before = &graph->items[i - 1].instruction;
        if (before->flow != FLOW_NEXT)
            return false;
        if (takes_address_of_constant(binary, before))
            return true;
    }
    return false;
}

/* Returns false if the code runs on past the function's end. */
static bool link_next(const struct binary *binary, const flow_graph *graph, struct flow_node *node)
{
    const struct instruction *instruction = &node->instruction;
    node->next = node_at(graph, instruction->next);
    if (instruction->flow != FLOW_CALL)
        return node->next || instruction->is_padding;
    node->is_assumed_fatal = looks_fatal(binary, graph, node);
    if (node->is_assumed_fatal)
        node->next = NULL;
    return true;
}

/* Returns false if the jump goes through a table, or into the middle of an instruction. */
static bool link_target(const flow_graph *graph, struct flow_node *node)
{
    const struct instruction *jump = &node->instruction;
    node->target = node_at(graph, jump->target);
    if (node->target)
        return true;
    node->leaves_function = true;
    uint64_t start = graph->items[0].instruction.address;
    uint64_t end = graph->items[graph->count - 1].instruction.next;
    return !is_computed_transfer(jump) &&
           !function_contains((struct function){start, end - start}, jump->target);
}

static bool link_nodes(const struct binary *binary, flow_graph *graph)
{
    vec_each(node, graph) {
        enum flow flow = node->instruction.flow;
        bool falls_through = flow == FLOW_NEXT || flow == FLOW_BRANCH || flow == FLOW_CALL;
        if (falls_through && !link_next(binary, graph, node))
            return false;
        if (is_jump_or_branch(&node->instruction) && !link_target(graph, node))
            return false;
    }
    return true;
}

/* Empty for anything but a general register. */
static register_set set_of(uint8_t number)
{
    return number < HW_REGISTERS ? REGISTER_BIT(number) & GENERAL_REGISTERS : 0;
}

static register_set argument_after(const struct flow_node *node)
{
    const struct instruction *instruction = &node->instruction;
    if (instruction->flow == FLOW_CALL)
        return node->argument_in & SAVED_MASK;
    register_set holders = node->argument_in & ~instruction->written;
    if (node->argument_in & set_of(instruction->copy_from))
        holders |= set_of(instruction->copy_to);
    return holders;
}

/* Takes in one more way to a node. Returns whether that has changed what is known there. */
static bool merge_into(struct flow_node *node, register_set holders, int32_t frame_size)
{
    if (node->is_reached)
        holders &= node->argument_in;
    bool has_changed = !node->is_reached || holders != node->argument_in;
    node->is_reached = true;
    node->frame_size = frame_size;
    node->argument_in = holders;
    return has_changed;
}

/* Passes a node's facts on to its successors. Returns false if the frame has no one known size there. */
static bool propagate_forwards(const struct flow_node *from, bool *has_changed)
{
    int64_t frame_size = (int64_t)from->frame_size - from->instruction.sp_change;
    if (!has_known_sp_change(&from->instruction) || frame_size < 0 || frame_size > UINT16_MAX)
        return false;
    struct flow_node *successors[] = {from->next, from->target};
    for (size_t i = 0; i < COUNT_OF(successors); i++) {
        struct flow_node *to = successors[i];
        if (!to)
            continue;
        if (to->is_reached && to->frame_size != frame_size)
            return false;
        *has_changed |= merge_into(to, argument_after(from), (int32_t)frame_size);
    }
    return true;
}

/* Sets only shrink once a node is reached, so the loop ends. */
static bool follow_argument(flow_graph *graph, uint8_t argument)
{
    assert(graph->count > 0);
    merge_into(&graph->items[0], set_of(argument), 0);
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        vec_each(node, graph)
            if (node->is_reached && !propagate_forwards(node, &has_changed))
                return false;
    }
    return true;
}

static register_set result_at(const struct flow_node *successor)
{
    return successor ? successor->result_in : NEVER_RETURNS;
}

static register_set result_before(const struct flow_node *node)
{
    const struct instruction *instruction = &node->instruction;
    if (instruction->flow == FLOW_RETURN)
        return set_of(processor->result);
    if (node->leaves_function)
        return 0;
    register_set after = result_at(node->next) & result_at(node->target);
    if (after == NEVER_RETURNS)
        return after;
    /* A callee might allocate or free, and the result must be reported after that. So no register counts as
     * holding it across a call. */
    if (instruction->flow == FLOW_CALL)
        return after & RESULT_IS_ZERO;
    if (after & set_of(instruction->cleared))
        return RESULT_IS_ZERO;
    register_set holders = after & ~(instruction->written & GENERAL_REGISTERS);
    if (after & set_of(instruction->copy_to))
        holders |= set_of(instruction->copy_from);
    return holders;
}

/* Sets start full and only shrink, so the loop ends. */
static void follow_result(flow_graph *graph)
{
    vec_each(node, graph)
        node->result_in = NEVER_RETURNS;
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (size_t i = graph->count; i > 0; i--) {
            struct flow_node *node = &graph->items[i - 1];
            register_set holders = node->result_in & result_before(node);
            has_changed |= holders != node->result_in;
            node->result_in = holders;
        }
    }
}

flow_graph dataflow_of(const struct binary *binary, const instruction_vec *code, uint8_t argument)
{
    flow_graph graph = {0};
    if (code->count > MAX_NODES)
        return graph;
    vec_each(instruction, code)
        vec_push(&graph, (struct flow_node){.instruction = *instruction});
    if (graph.items && link_nodes(binary, &graph) && follow_argument(&graph, argument))
        follow_result(&graph);
    else
        vec_free(&graph);
    return graph;
}
