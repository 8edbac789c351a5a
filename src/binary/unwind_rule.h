/* Unwind rules: how to get from a frame to its caller's. This file reads them from .eh_frame, through libdw.
 * For code that has no tables, guessed_rule.h works them out from the instructions.
 *
 * A frame's top is the caller's stack pointer, which DWARF calls the CFA. Saved registers lie at offsets from
 * it, which are negative:
 *
 *     top = base + offset ---> +----------------------+
 *     top + return_at -------> | return address       |
 *     top + saved[i] --------> | a callee-saved value |
 *                              | ...                  |
 *
 * A row of the tables is a range of code that has one rule. include/rules.h has the smaller form for BPF. */
#pragma once

#include "binary/binary.h"

enum unwind_kind {
    UNWIND_UNKNOWN,
    UNWIND_FRAME,  /* an ordinary frame; only with this kind do the other fields count */
    UNWIND_SIGNAL, /* the kernel's frame, which holds the interrupted registers */
    UNWIND_END,    /* the outermost frame */
};

struct unwind_rule {
    uint8_t kind;     /* enum unwind_kind */
    uint8_t base;     /* a register */
    bool is_indirect; /* the top is the word at base + offset, plus `addend` */
    bool is_guessed;  /* it comes from no table */
    bool is_fp_at_fp; /* a realigned frame: the saved frame pointer is where the frame pointer points */
    int32_t offset;
    int32_t addend;
    int32_t return_at;                   /* 0 if the address is still in the link register */
    int32_t saved[MOST_SAVED_REGISTERS]; /* from processor->first_saved on; 0 if the register is unchanged */
};

/* The rule at a function's first instruction. */
static inline struct unwind_rule frameless_rule(void)
{
    return (struct unwind_rule){.kind = UNWIND_FRAME,
                                .base = processor->sp,
                                .offset = processor->call_pushes,
                                .return_at = -processor->call_pushes};
}

/* The rule of a function whose frame pointer points at the caller's, with the return address above that. On
 * arm64 it may give too low a top, as a frame's variables can lie above those two words. */
static inline struct unwind_rule frame_pointer_rule(void)
{
    struct unwind_rule rule = {
        .kind = UNWIND_FRAME, .base = processor->fp, .offset = 16, .return_at = -8, .is_guessed = true};
    rule.saved[processor->fp - processor->first_saved] = -16;
    return rule;
}

/* Where the frame pointer is saved, from the top; 0 if it is not. */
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

/* The rule that the tables have for the instruction at `address`. For a frame that stands behind a call, give
 * an address inside that call. */
struct unwind_rule binary_table_rule(struct binary *binary, uint64_t address);
/* The first address behind the row that covers `address`, or 0 if none does. */
uint64_t binary_rule_end(struct binary *binary, uint64_t address);
/* Whether the row that covers the byte before `address` covers `address` too. */
bool binary_rule_goes_on(struct binary *binary, uint64_t address);
/* Where the next function or cold part after `address` starts, by the tables' index; or 0. */
uint64_t binary_next_unwind_entry(const struct binary *binary, uint64_t address);
