/* Reads CPython's global interpreter lock from outside.
 *
 * A thread that wants the GIL makes short timed waits on a condition variable inside it, and after each asks
 * the holder to let go. The holder does so between two instructions of Python. So if the GIL does not change
 * hands while a thread waits for it, its holder is inside a single call. */
#pragma once

#include "target/target.h"

struct gil {
    uint64_t address;  /* 0 if there is none, or if nobody holds it */
    uint64_t holder;   /* a PyThreadState */
    uint64_t switches; /* how often it has changed hands */
};

/* Returns zeros unless what lies at the address looks like a GIL that is held. */
struct gil gil_read(struct target *memory, uint64_t address);
/* The same for the one that the thread waits for. The thread may have been woken just now, to wait again. */
struct gil gil_awaited_by(struct target *memory, const struct hw_thread *thread);
