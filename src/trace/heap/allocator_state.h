/* The activity that keeps track of what an allocator may be doing in a process, beyond the calls themselves:
 * whether it passes its calls on through hooks, and when it may have written into freed blocks for reasons
 * of its own. The latter goes into `struct examined_process`, for the judgement of freed bytes.
 *
 * heap_calls.h and heap_checks.h both need it in the list. */
#pragma once

#include "trace/tracer.h"

/* For each process. A child inherits it. */
struct allocator_state {
    bool has_shown_chunk_layout; /* a block has been freed whose header was as we expect */
    bool has_unknown_hooks;      /* the malloc hooks point at code that we do not follow */
    bool has_asked_for_settings;
    uint32_t hooked_allocator; /* the known allocator that they point at, or 0 */
};

void allocator_state_add(struct tracer *tracer);

static inline struct allocator_state *allocator_state_of(const struct tracee *tracee)
{
    assert(tracee->states[ACTIVITY_ALLOCATOR_STATE]);
    return tracee->states[ACTIVITY_ALLOCATOR_STATE];
}

/* To be called for each HW_ALLOC and HW_FREE, before the model has it. */
void allocator_state_note_call(const struct tracer *tracer, struct tracee *tracee,
                               const struct hw_record *record, const struct site_info *site);
/* To be called for a function that deals with blocks which it does not name. */
void allocator_state_note_control(const struct tracer *tracer, struct tracee *tracee,
                                  enum control_effect effect);
/* Reads the hooks again. Up to 2.33, glibc passes its calls on to whatever __free_hook and the like
 * point at. */
void allocator_state_read_hooks(struct tracer *tracer, struct tracee *tracee, uint32_t tid);
/* Returns the block that starts at `address`, or NULL if the ledger has none or has it as freed. */
const struct block *tracee_live_block(const struct tracer *tracer, const struct tracee *tracee,
                                      uint64_t address);
