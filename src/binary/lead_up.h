/* The straight run of instructions that leads up to an address, and what each does with pointers. After a
 * fault or a watchpoint's trap, it tells where the pointer in a register came from. */
#pragma once

#include "binary/binary.h"

#define LEAD_UP_STEPS 16

struct lead_up {
    uint32_t count;                          /* 0 if the last instruction cannot be decoded */
    struct pointer_use steps[LEAD_UP_STEPS]; /* in the order in which they ran */
};

/* The last step is the instruction at `address` or, with `is_behind`, the one that ends there. */
struct lead_up binary_lead_up(const struct binary *binary, uint64_t address, bool is_behind);
