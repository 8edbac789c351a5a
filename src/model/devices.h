/* The memory that one process has on one device, such as a GPU. allocators/devices.h has the terms driver,
 * pool and segment.
 *
 *     +-------------------------- reserved by the pool --------------------------+ +----- outside -----+
 *     | allocated: followed blocks | allocated: from before the tracing | unused | | the driver's rest |
 *
 * A *round* of a stack is one turn of the program's loop, as that stack sees it. A new one begins when the
 * stack allocates again after the program has both moved on to another part of its step and freed something.
 * So the layers of a model are one round, and so are the weights that it loads.
 *
 * The model owns all devices. It keeps those of ended processes for the report, without their blocks. */
#pragma once

#include "base/map.h"
#include "model/event.h"
#include "model/profile.h"

/* A process that has been refused memory and neither goes on nor ends is reported after so long. */
#define DEVICE_REFUSAL_PATIENCE (60 * SECOND)

struct device_block {
    uint64_t size;
    uint64_t serial; /* the device's count of allocations, with this one */
    uint64_t round;  /* of its stack */
    uint32_t stack;
    bool is_segment;
};

/* How a stack's allocations divide into rounds. */
struct device_rounds {
    uint64_t count;
    uint64_t second_began;    /* the serial of the first block of its second round, or 0 */
    uint64_t calls, frees;    /* the device's counts at the stack's latest allocation */
    uint64_t live, most_live; /* its blocks now, and the most since it last had none */
    uint64_t most_released;   /* the most that it has had at once, and then freed to the last */
    bool is_inside_step;      /* see DEVICE_INSIDE_STEP */
};

/* The blocks of one level, the pool's or the driver's. */
struct device_blocks {
    struct map by_address;  /* a struct device_block for each that is live */
    struct profile profile; /* without segments */
};

struct device {
    uint32_t pid, process_name;
    uint32_t name;      /* a text, such as "cuda:0" */
    uint32_t allocator; /* of the pool, or 0 if none has been seen */
    bool has_ended;
    bool is_in_doubt; /* see device_note_loss() */

    struct device_blocks pool, outside;
    uint64_t allocated, reserved; /* by the pool's own account */
    uint64_t peak, peak_time;     /* of `allocated` */
    uint64_t unfollowed_at_peak;
    bool is_reserved_known;

    struct map rounds;                  /* by stack + 1: a struct device_rounds */
    uint64_t allocations, calls, frees; /* of the pool; `calls` counts DEVICE_NEW_CALL */
};

typedef VEC(struct device *) device_vec;

/* Why a pool had no room for a request. */
enum refusal_cause {
    REFUSAL_GROWTH,         /* blocks of earlier steps have piled up */
    REFUSAL_LARGE_STEP,     /* one step needs more than there is */
    REFUSAL_FRAGMENTATION,  /* the pool has enough unused memory, but not in one piece */
    REFUSAL_HELD_OUTSIDE,   /* the process has taken most from the driver, past the pool */
    REFUSAL_HELD_BY_OTHERS, /* the device is much larger than all that the process has */
    REFUSAL_UNKNOWN,        /* most was allocated before the tracing */
    REFUSAL_CAUSES,
};

/* A source line's live blocks at a refusal. */
struct device_line {
    uint32_t stack; /* the line's largest */
    struct amount held;
    uint64_t grown; /* the bytes among those that are left from earlier rounds */
};

typedef VEC(struct device_line) device_line_vec;

/* A request that a pool has refused, and the device at that moment. It owns `lines`. */
struct device_refusal {
    struct event request; /* the EVENT_DEVICE_REFUSAL */
    enum refusal_cause cause;
    uint64_t allocated, unused, unfollowed, outside, grown;
    bool is_reserved_known;
    uint32_t holder;                                     /* a text: see EVENT_DEVICE_HOLDER */
    device_line_vec lines;                               /* the largest first */
    struct device_line fastest_growing, largest_outside; /* each has no stack if there is none */
};

void device_free(struct device *device);
/* Returns NULL if the list has none of that name. */
struct device *devices_find(const device_vec *devices, uint32_t name);

/* Applies an EVENT_DEVICE_ALLOC, EVENT_DEVICE_FREE or EVENT_DEVICE_TOTALS. */
void device_apply(struct device *device, const struct event *event);
/* For when events may have been lost. Often none of the pool's were, and a job of days must not lose its
 * history for that. So the pool's blocks are only put in doubt. They stay if its next event has totals that
 * equal ours, and otherwise count as from before the tracing. */
void device_note_loss(struct device *device);
/* For when its process has left the model. Its totals and profiles stay as they are. */
void device_end(struct device *device);

/* The bytes that the pool had handed out before the tracing, and that are still in use. */
uint64_t device_unfollowed_bytes(const struct device *device);
/* The bytes that the pool has reserved and not handed out. */
uint64_t device_unused_bytes(const struct device *device);
/* The bytes that the process uses there in either way: the pool's allocated ones, and those outside. */
uint64_t device_live_bytes(const struct device *device);
/* Returns NULL for a stack that has had no block of the pool. */
const struct device_rounds *device_rounds_of(const struct device *device, uint32_t stack);
/* Returns the EVENT_DEVICE_TOTALS that gives a device these totals. The caller fills in the pid. */
struct event device_totals_to_event(const struct device *device);
/* Returns the name of the device whose memory the event changes, or 0 if it changes none. */
uint32_t event_changed_device(const struct event *event);
