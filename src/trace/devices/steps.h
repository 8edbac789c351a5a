/* Where in a training step a pool's block is allocated, for one process. The model counts rounds by that
 * (model/devices.h). A zeroed struct has seen nothing.
 *
 * A stack's *outer call* is the part of the step that it belongs to: the call of its outermost step function
 * (allocators/devices.h), or else its innermost Python line.
 *
 * PyTorch runs a backward pass on threads of its own, which have no Python frames. Their stacks are continued
 * with that of the thread which is waiting for them, so that they reach a line of the user's. */
#pragma once

#include "allocators/devices.h"
#include "model/catalog.h"

struct steps {
    struct map places;       /* a cache, by stack + 1 */
    struct map joined;       /* a cache, by a waiting stack and the stack of a framework's thread */
    struct map latest_calls; /* by a device's name: the outer call of its latest block */
    uint32_t waiting_tid, waiting_stack; /* of the thread whose latest block shows that it waits, or 0 */
};

/* One call to a pool. */
struct step_question {
    struct catalog *catalog;
    const struct device_pool *pool;
    uint32_t tid, stack;
    bool is_in_python; /* the process runs Python, whether or not this thread does */
};

struct step_place {
    uint32_t stack; /* as steps_complete_stack() gives it */
    uint16_t flags; /* for the EVENT_DEVICE_ALLOC */
};

void steps_free(struct steps *steps);
/* Returns the stack without the pool's own frames, which differ between a block and a refusal, and with those
 * of a thread that waits for it. */
uint32_t steps_complete_stack(struct steps *steps, struct step_question question);
/* For each new block of the device. */
struct step_place steps_place_block(struct steps *steps, struct step_question question, uint32_t device);
