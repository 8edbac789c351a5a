/* Finds out who has tripped a hardware watchpoint, and with which instruction. */
#pragma once

#include "binary/lead_up.h"
#include "examine/stacks/unwind.h"

struct watched_access {
    uint32_t stack;
    bool is_allocators;    /* the allocator or the runtime made the access, and not on the program's behalf */
    size_t runtime_frames; /* at the top of the stack, as in memcpy() */
    bool is_decoded;       /* `instruction` is known; never for an allocator's access */
    struct pointer_use instruction;
};

/* `state` is the thread's at the trap, and `calls` are its Python frames. */
struct watched_access watched_access_examine(struct examined_process *process, struct target *memory,
                                             const struct hw_crash *state, python_calls calls);
