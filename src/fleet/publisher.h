/* Counts each occurrence of a finding once, and sends the first of each fingerprint to the log, the JSON, the
 * spool and the senders.
 *
 * One occurrence can be reported several times: by two sentinels while they overlap, and by a worker that
 * traces the same process. So the publisher remembers for a while what it has counted for each process.
 *
 * A *death* is a crash or a kill for lack of memory. The sentinel sees every one, but a worker that traced
 * the process knows its history, and may report the same death as a double free. So the sentinel's finding is
 * *held* until the workers have reported up to that moment, and is dropped if one of them has
 * explained it. */
#pragma once

#include "fleet/metrics.h"
#include "fleet/settings.h"
#include "fleet/worker.h"

struct sentinel_finding {
    json_object *record;
    char *text;    /* for the log; NULL if its fingerprint is known */
    int recording; /* or -1 */
    bool is_death;
    uint64_t received_at; /* set by the publisher */
};

/* The owner zeroes it, and sets the first four members. */
struct publisher {
    const struct agent_settings *settings;
    struct metrics *metrics;
    struct sender *otlp, *webhook; /* each may be NULL; publisher_free() closes them */
    struct map remembered_until;   /* by a hash of the process and what was counted for it */
    uint64_t next_pruning;
    VEC(struct sentinel_finding) held; /* oldest first */
};

/* Publishes what it still holds first. */
void publisher_free(struct publisher *publisher);
/* Takes those of the worker's findings that its recording has by now. */
void publisher_take_from_worker(struct publisher *publisher, struct worker *worker);
/* Takes the record, the text and the descriptor. */
void publisher_take_from_sentinel(struct publisher *publisher, struct sentinel_finding finding);
/* Releases the held deaths that need wait no longer, and lets the senders work. Call it after each poll. The
 * workers have reported all that happened before `reported_until`. */
void publisher_step(struct publisher *publisher, uint64_t reported_until);
