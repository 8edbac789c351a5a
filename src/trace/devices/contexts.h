/* Which device a thread's calls to the driver go to, as far as one process's calls have shown it.
 * allocators/devices.h has the terms. A zeroed struct knows nothing. */
#pragma once

#include "allocators/devices.h"
#include "base/map.h"

/* A device and a context. Either may be unknown, as after an attach. */
struct device_place {
    bool has_number;
    uint32_t number;
    uint64_t context; /* or 0 */
};

struct contexts {
    struct map numbers; /* by context: its device's number + 1 */
    struct map threads; /* by tid: its stack of places */
    bool has_seen_all; /* the process is traced from its start, so a thread that chose no device has the first
                        */
};

void contexts_free(struct contexts *contexts);
void contexts_forget_thread(struct contexts *contexts, uint32_t tid);

struct device_place contexts_current(const struct contexts *contexts, uint32_t tid);
struct device_place contexts_find(const struct contexts *contexts, uint64_t context);
/* Follows a call that changes a context. `context` and `number` are its arguments or its result, if it has
 * such. */
void contexts_follow(struct contexts *contexts, uint32_t tid, enum device_action action, uint64_t context,
                     uint32_t number);
/* For when something else has shown the thread's current device. That holds for its context too. */
void contexts_learn_number(struct contexts *contexts, uint32_t tid, uint32_t number);

/* False only if the two are known to differ. */
bool places_may_be_same(struct device_place a, struct device_place b);
