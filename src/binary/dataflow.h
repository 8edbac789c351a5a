/* Which registers hold a function's argument and its result, at each of its instructions.
 *
 * The function becomes a control-flow graph with a node for each instruction. Two analyses run on it, each
 * until nothing changes. Both give only what holds on every path.
 *
 * - Forwards from the entry: the registers that still hold the argument, and the size of the frame.
 * - Backwards from each `ret`: the registers that already hold the value that will be returned.
 *
 *                                argument_in   result_in
 *         mov  %rdi, %rbx        rdi
 *         mov  (%rsi), %rdx      rdi rbx
 *         xor  %edi, %edi        rdi rbx       rdx
 *         mov  %rdx, %rax        rbx           rdx
 *         ret                    rbx           rax
 *
 * Code does not say which calls never return, so that is guessed. The facts hold provided that no call with
 * `is_assumed_fatal` returns. */
#pragma once

#include "binary/flow.h"

/* Special values of `result_in`. Every path that returns gives 0; or no path returns. The second has all bits
 * set, so it includes the first, and changes nothing where paths meet. */
#define RESULT_IS_ZERO REGISTER_BIT(63)
#define NEVER_RETURNS UINT64_MAX

struct flow_node {
    struct instruction instruction;
    struct flow_node *next;   /* where it falls through to, or NULL */
    struct flow_node *target; /* where it jumps to within the function, or NULL */
    bool is_reached;          /* from the entry */
    bool leaves_function;     /* by a jump or a branch */
    bool is_assumed_fatal;    /* a call that looks like that of an error handler */

    /* These hold just before the instruction runs. */
    int32_t frame_size;
    register_set argument_in;
    register_set result_in;
};

/* In the order of the addresses, so the entry comes first. */
typedef VEC(struct flow_node) flow_graph;

/* `code` is a whole function, and `argument` the register to follow. The graph is empty if the function is
 * too long, or has a jump or a stack pointer that cannot be followed. The caller frees it with vec_free(). */
flow_graph dataflow_of(const struct binary *binary, const instruction_vec *code, uint8_t argument);
