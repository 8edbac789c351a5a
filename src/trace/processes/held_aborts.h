/* Keeps an abort's events back until the process really dies of it.
 *
 * A handler of SIGABRT may jump out and let the program go on, which is no error. It may also print something
 * and raise the signal again, and by then the first stack is hard to read. So one death can have several
 * records: that of the probe on abort(), and one for each signal. The first is examined, and its events are
 * *held*. A later record *continues* that abort, and releases them if it is fatal. */
#pragma once

#include "examine/stacks/unwind.h"
#include "model/footprint.h"

struct held_abort {
    uint32_t tid;
    bool is_from_probe;            /* and not from its signal */
    uint64_t caller_ip, caller_sp; /* of the frame that has called abort() or raise() */
    event_vec events;              /* empty once they have been emitted */
};

/* Those of one process, one for each thread at most. Zeroed, it is empty. */
typedef VEC(struct held_abort) held_abort_vec;

/* Returns the held abort that the record of a thread with these frames continues, or NULL. The record is
 * that of a signal, or else of a call of abort() or _exit(). */
struct held_abort *held_aborts_find_continued(held_abort_vec *held, uint32_t tid, const frame_vec *frames,
                                              bool is_signal);
/* Takes the events, and replaces the thread's earlier abort, which it has survived. */
struct held_abort *held_aborts_add(held_abort_vec *held, uint32_t tid, const frame_vec *frames,
                                   event_vec events);
void held_abort_release(struct held_abort *abort, struct emitter *emitter);
void held_aborts_free(held_abort_vec *held);
