/* The latest stack that BPF has walked to its end. The next mostly has the same outer frames, and only the
 * others are looked up. */
#pragma once

#include "examine/stacks/unwind.h"

struct latest_stack {
    struct walked_frame room[HW_MAX_FRAMES]; /* the frames are at its end, so that outer ones stay in place */
    frame_vec frames;                        /* a view of that */
    size_t new_frames;                       /* those that the stack before did not have */
    size_t native_frames;                    /* those before any that Python's frames may stand among */
    uint32_t stack;
    uint64_t image_version, signal_return;
    python_calls calls;
};

/* `walked` is in the form of hw_walked_frame(). `is_caller_certain`: it was not found by a rule. */
void latest_stack_replace(struct latest_stack *latest, struct examined_process *process, const __u64 *walked,
                          size_t count, bool is_caller_certain, python_calls calls);
void latest_stack_free(struct latest_stack *latest);
