/* How to get from a frame to its caller's. Rules come from libdw's reading of .eh_frame or, for code that
 * has none, from following the code to its return. */
#pragma once

#include "binary/binary.h"

enum unwind_kind {
    UNWIND_UNKNOWN,
    UNWIND_FRAME,
    UNWIND_SIGNAL,
    UNWIND_END,
};

/* The frame's top (the caller's stack pointer) is base + offset or, if indirect, the word there + addend.
 * The return address lies just below it. */
struct unwind_rule {
    uint8_t kind;
    uint8_t base;
    bool is_indirect;
    bool is_guessed;
    bool is_fp_at_fp; /* a realigned frame: the saved frame pointer is where the frame pointer points */
    int32_t offset;
    int32_t addend;
    int32_t saved[SAVED_REGISTERS]; /* from the top; 0 if the register is unchanged */
};

#define FRAMELESS_RULE ((struct unwind_rule){.kind = UNWIND_FRAME, .base = HW_SP, .offset = HW_CALL_PUSHES})
#define FRAME_POINTER_RULE                                                                                   \
    ((struct unwind_rule){                                                                                   \
        .kind = UNWIND_FRAME, .base = HW_FP, .offset = 16, .is_guessed = true, .saved[HW_FP] = -16})

/* Whether the return address lies `frame_size` bytes above the stack pointer. */
static inline bool rule_has_frame_size(const struct unwind_rule *rule, int32_t frame_size)
{
    return rule->kind == UNWIND_FRAME && rule->base == HW_SP && !rule->is_indirect &&
           rule->offset == frame_size + HW_CALL_PUSHES;
}

/* Whether the row of the tables that covers the byte before `address` covers `address` too. */
bool binary_rule_goes_on(struct binary *binary, uint64_t address);
struct unwind_rule binary_table_rule(struct binary *binary, uint64_t address);
/* Before 2.18, glibc waits for a lock in a stub outside the function, which jumps back and has no return
 * address of its own. Gives the rule for a call in such a stub, and in `home` where it jumps to. */
bool binary_stub_rule(struct binary *binary, uint64_t return_address, struct unwind_rule *rule,
                      uint64_t *home);
bool binary_is_signal_return(const struct binary *binary, uint64_t return_address);
/* `resume` is where the frame will go on: a return address, or the interrupted instruction. */
struct unwind_rule binary_guess_rule(const struct binary *binary, uint64_t resume, bool is_after_call);
