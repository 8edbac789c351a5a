/* Examines a thread that has crashed: where it was, what kind of address it touched, and whether it was
 * inside an allocator. If the heap may be the cause, heap_exam.h is asked to look for damage.
 *
 *     fault       a signal that the processor raised at an instruction, and not one that somebody sent
 *     wild jump   a fault on fetching an instruction, after a call or a return to where there is no code
 *
 * A program's handler may catch a fault, print something, and then abort, raise the signal again or exit.
 * What is reported then is the fault. */
#pragma once

#include "examine/deaths/death_scene.h"
#include "examine/heap/heap_exam.h"

/* How a thread came to our attention. */
struct crash_moment {
    uint32_t pid, tid;
    uint32_t signal;   /* 0 for an exit, which is a crash only inside the handler of a fault */
    bool is_fault;     /* the signal is a fault that has just happened */
    bool is_fatal;     /* the signal has no handler */
    bool knows_faults; /* `state` has the thread's latest fault, if it has had any; a core file does not */
    const struct hw_crash *state;
    const struct copied_surroundings *copies; /* NULL if the memory itself can list threads and areas */
    struct death_scene *scene;                /* may be NULL; it is filled in if the process dies of this */
};

/* Returns the events about any damage to the heap, and then an EVENT_CRASH. Returns none for an exit that is
 * no crash. `calls` are the thread's Python frames.
 *
 * The caller emits the events and frees the vector. They are not emitted here, because a finding may have to
 * wait for symbols, and the paused thread must be resumed before that. */
event_vec crash_examine(struct examined_process *process, struct target *memory,
                        const struct crash_moment *moment, python_calls calls,
                        const struct heap_knowledge *heap);
/* Inserts the clues that a scene gives before the EVENT_CRASH that ends `events`. It may look up symbols, so
 * the thread must have been resumed. */
void crash_add_clues(struct examined_process *process, const struct model *model,
                     const struct death_scene *scene, event_vec *events);
