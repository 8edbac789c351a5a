/* The stacks of the HTML page, stored as one tree so that they share their callers. A *node* stands for the
 * stack that leads to it. The page's data gets two lists:
 * - `frames`: a function, its file and line, and whether it is the user's own.
 * - `nodes`: in pairs, the caller's node and a frame. The first pair is node 1. */
#pragma once

#include "model/origin.h"
#include "output/json/json_values.h"

#define ROOT_NODE 0

struct page_stacks {
    struct catalog *catalog;
    struct map frame_of_line; /* the index in `frames`, plus one */
    struct map node_of_call;  /* by the caller's node and the frame */
    json_object *frames, *nodes;
};

/* Adds the two lists to `data`, which owns them. */
struct page_stacks page_stacks_open(json_object *data, struct catalog *catalog);
void page_stacks_close(struct page_stacks *stacks);

/* Each of these adds what is new. */

/* Returns the line's index in `frames`. Calls from one line of one function are one frame. */
uint64_t page_frame(struct page_stacks *stacks, const struct stack_line *line);
/* Returns the node below `caller` that has this line. */
uint64_t page_callee_node(struct page_stacks *stacks, uint64_t caller, const struct stack_line *line);
/* Returns the node of the stack with all its lines. */
uint64_t page_whole_stack(struct page_stacks *stacks, uint32_t stack);

void page_append_number(json_object *array, uint64_t number);
