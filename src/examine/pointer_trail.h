/* Where a faulting instruction got its pointer from. A dead value in some other register proves nothing, so
 * this follows the instructions before it. */
#pragma once

#include "examine/unwind.h"

#define TRAIL_LENGTH 3

struct pointer_trail {
    bool is_known;
    bool is_write;
    uint64_t pointer; /* that the instruction used */
    uint64_t address; /* that it touched, which the processor does not always say */
    size_t count;
    uint64_t loaded_from[TRAIL_LENGTH]; /* the pointer, then the pointer to that, and so on */
};

/* With `is_wild_jump` the thread stands where a call has taken it. */
struct pointer_trail pointer_trail_of(struct examined_process *process, struct target *memory,
                                      const frame_vec *frames, const __u64 registers[HW_REGISTERS],
                                      bool is_wild_jump);
