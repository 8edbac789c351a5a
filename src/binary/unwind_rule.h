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

/* The frame's top (the caller's stack pointer) is base + offset or, if indirect, the word there + addend. */
struct unwind_rule {
    uint8_t kind;
    uint8_t base;
    bool is_indirect;
    bool is_guessed;
    bool is_fp_at_fp; /* a realigned frame: the saved frame pointer is where the frame pointer points */
    int32_t offset;
    int32_t addend;
    int32_t return_at;                   /* from the top; 0 if the address is still in the link register */
    int32_t saved[MOST_SAVED_REGISTERS]; /* the same, from processor->first_saved on; 0 if it is unchanged */
};

static inline struct unwind_rule frameless_rule(void)
{
    return (struct unwind_rule){.kind = UNWIND_FRAME,
                                .base = processor->sp,
                                .offset = processor->call_pushes,
                                .return_at = -processor->call_pushes};
}

/* On arm64 it may give too low a top, as a frame's variables can lie above those two words. */
static inline struct unwind_rule frame_pointer_rule(void)
{
    struct unwind_rule rule = {
        .kind = UNWIND_FRAME, .base = processor->fp, .offset = 16, .return_at = -8, .is_guessed = true};
    rule.saved[processor->fp - processor->first_saved] = -16;
    return rule;
}

static inline int32_t rule_saved_fp(const struct unwind_rule *rule)
{
    return rule->saved[processor->fp - processor->first_saved];
}

/* Whether the function has moved the stack pointer down by so much since its entry. */
static inline bool rule_has_frame_size(const struct unwind_rule *rule, int32_t frame_size)
{
    return rule->kind == UNWIND_FRAME && rule->base == processor->sp && !rule->is_indirect &&
           rule->offset == frame_size + processor->call_pushes;
}

/* Whether the row of the tables that covers the byte before `address` covers `address` too. */
bool binary_rule_goes_on(struct binary *binary, uint64_t address);
struct unwind_rule binary_table_rule(struct binary *binary, uint64_t address);
/* That rule holds from the address up to this one. 0 if there is none. */
uint64_t binary_rule_end(struct binary *binary, uint64_t address);
/* Before 2.18, glibc waits for a lock in a stub outside the function, which jumps back and has no return
 * address of its own. Gives the rule for a call in such a stub, and in `home` where it jumps to. */
bool binary_stub_rule(struct binary *binary, uint64_t return_address, struct unwind_rule *rule,
                      uint64_t *home);
bool binary_is_signal_return(const struct binary *binary, uint64_t return_address);
/* `resume` is where the frame will go on: a return address, or the interrupted instruction. */
struct unwind_rule binary_guess_rule(const struct binary *binary, uint64_t resume, bool is_after_call);
