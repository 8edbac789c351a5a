/* Where findings go. Two sentinels and a worker may all see the same one, and it counts once. */
#pragma once

#include "fleet/metrics.h"
#include "fleet/settings.h"
#include "fleet/worker.h"

struct sentinel_finding {
    json_object *finding;
    char *text;    /* NULL for a repeat */
    int recording; /* or -1 */
    bool is_death;
    uint64_t heard_at;
};

struct publisher {
    const struct agent_settings *settings;
    struct metrics *metrics;
    struct courier *otlp, *webhook; /* may be NULL */
    struct map counted_until;       /* of recent occurrences */
    uint64_t next_pruning;
    VEC(struct sentinel_finding) held;
};

/* Sends on what it holds. */
void publisher_free(struct publisher *publisher);
/* Takes those that the worker has recorded. */
void publisher_take_from_worker(struct publisher *publisher, struct worker *worker);
/* Takes its parts. A death waits for what the workers have to say of it, since they know its history. */
void publisher_take_from_sentinel(struct publisher *publisher, struct sentinel_finding finding);
/* After each poll. No worker will tell of a death before `settled_until` any more. */
void publisher_step(struct publisher *publisher, uint64_t settled_until);
