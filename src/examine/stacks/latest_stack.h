/* Remembers the latest stack that BPF has walked to its end, to make the next one cheap. That mostly has the
 * same outer frames, and then only the inner ones are looked up:
 *
 *     room       [0] ...................................... [HW_MAX_FRAMES - 1]
 *     before                    malloc  parse  | read  run  main
 *     after            calloc  grow  insert    | read  run  main
 *                      new                       kept
 *
 * The frames lie at the end of the array, so that the kept ones need not move. A zeroed struct has no stack.
 * It points into itself, so it must not be copied. */
#pragma once

#include "examine/stacks/unwind.h"

struct latest_stack {
    struct walked_frame room[HW_MAX_FRAMES];
    frame_vec frames;     /* the used part of `room`; never to be grown or freed */
    size_t new_frames;    /* how many of them were not kept from the stack before */
    size_t native_frames; /* how many come before the first place where Python frames may have been put in */
    uint32_t stack;       /* in the catalog */
    /* What else the stack was made from. */
    uint64_t image_version, signal_return;
    python_calls calls;
};

/* Makes `walked` the latest stack. Its words are in the form of hw_walked_frame(), innermost first.
 * `is_caller_certain` says that the second frame was not found by a rule, and so cannot be a guess. */
void latest_stack_replace(struct latest_stack *latest, struct examined_process *process, const __u64 *walked,
                          size_t count, bool is_caller_certain, python_calls calls);
void latest_stack_free(struct latest_stack *latest);
