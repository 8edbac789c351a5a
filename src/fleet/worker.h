/* Full tracing for the agent is done by a child that runs `attach`. When it ends, all that it held goes
 * with it, so the agent does not grow with the programs that pass by. cli/standby.c is the other side. */
#pragma once

#include "output/json_report.h"

struct worker {
    int pid;                       /* 0 if there is none */
    int input;                     /* its stdin */
    int output;                    /* its JSON */
    int recording;                 /* a file in memory */
    uint64_t started_at, cpu_time; /* the second once it has ended */
    byte_vec partial_line;
    VEC(json_object *) findings;
    size_t recorded_findings; /* the first of those, which the recording has by now */
    json_object *summary;
    /* Of one that takes commands. */
    u64_vec unanswered; /* when each was sent */
    uint64_t answered;
    uint64_t events, missed; /* the second are processes that had ended before it could attach */
    bool is_tracing;
};

/* `arguments` follow `attach`. Takes them. `suppressions` may be NULL. */
bool worker_start(struct worker *worker, string_vec arguments, const char *suppressions);
bool worker_tell(struct worker *worker, const char *format, ...) PRINTF_LIKE(2, 3);
/* Reads what it has written. Returns whether it has ended. */
bool worker_listen(struct worker *worker);
void worker_ask_to_stop(const struct worker *worker);
void worker_free(struct worker *worker);
