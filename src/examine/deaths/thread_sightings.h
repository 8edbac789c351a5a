/* Where the other threads of a dying process are.
 *
 * A *sighting* is one thread's stack, and the values that it holds. Those of a sleeping thread are exact. One
 * that is on a processor cannot be stopped, so its registers are those of its last entry into the kernel,
 * while its stack has moved on. If the two no longer agree, its frames are taken from the stack alone: they
 * are the innermost chain of return addresses that leads, rule by rule, to the start of the thread. Its inner
 * frames are marked as guessed. */
#pragma once

#include "examine/stacks/unwind.h"

/* A thread as BPF has copied it. */
struct copied_thread {
    struct hw_thread thread;
    VEC(struct hw_chunk) stack;
};

typedef VEC(struct copied_thread) copied_thread_vec;

/* A value in one of a thread's registers, or on its stack. */
struct held_value {
    uint64_t value;
    uint64_t slot; /* its address on the stack, or 0 for a register */
};

/* It owns its vectors. */
struct sighting {
    uint32_t tid;
    bool is_asleep;
    frame_vec frames; /* never empty */
    uint32_t stack;   /* in the catalog, with the Python frames */
    VEC(struct held_value) held;
};

typedef VEC(struct sighting) sighting_vec;

/* Makes the sighting of a thread whose frames are known. It takes the frames. */
struct sighting sighting_of(struct target *memory, uint32_t tid, const __u64 registers[HW_REGISTERS],
                            frame_vec frames, uint32_t stack);
/* Two threads may well have the same size or count at hand. This drops the values of up to 32 bits at which
 * nothing can be read. */
void sighting_drop_numbers(struct sighting *sighting, struct target *memory);
void sighting_free(struct sighting *sighting);

/* Returns all threads but `dying`. They are those of `copies` or, if that is NULL, those that `memory`
 * lists. This looks up no symbol. */
sighting_vec sightings_take(struct examined_process *process, struct target *memory, uint32_t dying,
                            const copied_thread_vec *copies);
void sightings_free(sighting_vec *sightings);
