/* Inside trace/devices: what the files of the activity share. driver_calls.c follows the driver, and
 * pool_calls.c the frameworks' pools. allocators/devices.h has the terms.
 *
 * A pool takes a segment before it says anything itself. So what a thread takes from the driver on a pool's
 * behalf is *held back*, until the pool's next call shows that it was a segment, and of which device. */
#pragma once

#include "trace/devices/contexts.h"
#include "trace/devices/steps.h"
#include "trace/tracer.h"

/* The entry of a call whose result is still to come. */
struct device_request {
    uint16_t site; /* 0 if there is none */
    uint32_t stack;
    uint64_t pointer, size;
    uint32_t number; /* the device in its properties, if it has any */
};

struct device_thread {
    struct device_request driver_request, pool_request;
    u64_vec held_back;     /* keys of the driver's blocks */
    uint64_t held_back_at; /* the time of the latest */
    uint64_t capacity;     /* of its device, as the driver has last told it; or 0 */
};

/* All for one process. */
struct device_state {
    struct contexts contexts;
    struct steps steps;
    struct map threads;       /* by tid: a struct device_thread */
    struct map driver_blocks; /* by key: see driver_calls.c */
    struct map handles;       /* by a handle that is not released: the key of its block */
    uint64_t handles_created;
    struct map mapped_handles; /* by address: the key of the block that is mapped there */
    struct map pools;          /* by the address of its object: see pool_calls.c */
    uint32_t refused_device;   /* a name, from a refusal until the detector has had time to judge it; or 0 */
    uint64_t refused_at;
    bool has_sought_holder;
};

/* One record, with all that its handlers need. */
struct device_call {
    struct tracer *tracer;
    struct tracee *tracee;
    struct device_state *state;
    struct device_thread *thread;
    const struct hw_record *record;
    const struct site_info *site;
    uint32_t stack;
    const __u64 *arguments; /* only for an HW_DEVICE_CALL */
};

/* driver_calls.c */

void driver_follow_entry(const struct device_call *call);
/* The request is the thread's `driver_request`, and the record has its result. */
void driver_follow_result(const struct device_call *call);
/* These two are for an HW_ALLOC and an HW_FREE. */
void driver_follow_allocation(const struct device_call *call);
void driver_follow_free(const struct device_call *call);
/* Reports what the thread has held back as segments of that device. With a name of 0 it was no pool's. */
void driver_report_held_back(struct tracer *tracer, struct tracee *tracee, struct device_thread *thread,
                             uint32_t device);

/* pool_calls.c */

void pool_follow_entry(const struct device_call *call);
void pool_follow_result(const struct device_call *call);
/* Reads the totals of the pools that do not report them. The model must be up to date with the process. */
void pools_read_totals(struct tracer *tracer, struct tracee *tracee);

/* grown_holder.c */

/* For after a refusal on the device has been sent. If growth explains that, this sends the holder's path. */
void pool_name_holder(const struct device_call *call, uint32_t name);

static inline struct device_state *device_state_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_DEVICES];
}

/* Returns NULL if the model has no such device. */
static inline const struct device *tracee_device(const struct tracer *tracer, const struct tracee *tracee,
                                                 uint32_t name)
{
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    return process ? devices_find(&process->devices, name) : NULL;
}
