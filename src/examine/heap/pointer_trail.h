/* Finds out where a faulting instruction got its bad pointer from. If that was loaded from a freed block, the
 * crash is a use after free.
 *
 * A stale value in some other register proves nothing, so this follows the data through the instructions that
 * lead up to the fault:
 *
 *     load  a <- [b + 8]      loaded_from[1] = b + 8
 *     load  c <- [a + 16]     loaded_from[0] = a + 16
 *     store [c + 4]           pointer = c, address = c + 4: the fault */
#pragma once

#include "examine/stacks/unwind.h"

#define TRAIL_LENGTH 3

struct pointer_trail {
    bool is_known; /* whether the faulting instruction could be followed at all */
    bool is_write;
    uint64_t pointer;                   /* that the instruction used */
    uint64_t address;                   /* that it touched, which the processor does not always say */
    size_t count;                       /* of `loaded_from` */
    uint64_t loaded_from[TRAIL_LENGTH]; /* where the pointer was, then the pointer to that, and so on */
};

/* `frames` and `registers` are the thread's at the fault. `is_wild_jump` says that a call has taken it to an
 * address with no code. That call then counts as the faulting instruction. */
struct pointer_trail pointer_trail_of(struct examined_process *process, struct target *memory,
                                      const frame_vec *frames, const __u64 registers[HW_REGISTERS],
                                      bool is_wild_jump);
