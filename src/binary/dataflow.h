/* Where a function keeps one argument and its result, at each of its instructions. Both hold on every path,
 * provided that no call marked `is_last` returns. */
#pragma once

#include "binary/flow.h"

#define RESULT_IS_ZERO REGISTER_BIT(63)
#define NEVER_RETURNS UINT64_MAX

struct step {
    struct instruction instruction;
    struct step *next, *target; /* within the function, or NULL */
    bool is_reached;
    bool departs; /* it may jump out of the function */
    bool is_last; /* a call that looks like a fatal error's, with padding behind it */
    /* All before the instruction runs. The sets have a bit for each register. */
    int32_t frame_size;
    register_set argument_in;
    register_set result_in; /* or RESULT_IS_ZERO, or NEVER_RETURNS */
};

typedef VEC(struct step) step_vec;

/* `code` is a whole function. Empty if it has a jump or a stack pointer that cannot be followed. */
step_vec dataflow_of(const struct binary *binary, const instruction_vec *code, uint8_t argument);
