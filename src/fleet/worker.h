/* Full tracing for the agent is done by a child that runs `attach`. When it ends, all that it held goes
 * with it, so the agent does not grow with the programs that pass by. */
#pragma once

#include "output/json_report.h"

struct worker {
    int pid;       /* 0 if there is none */
    int input;     /* its stdin */
    int output;    /* its JSON */
    int recording; /* a file in memory */
    byte_vec partial_line;
    VEC(json_object *) findings;
    json_object *summary;
};

/* `arguments` follow `attach`. Takes them. */
bool worker_start(struct worker *worker, string_vec arguments);
/* Reads what it has written. Returns whether it has ended, and so its recording is whole. */
bool worker_has_ended(struct worker *worker);
void worker_ask_to_stop(const struct worker *worker);
void worker_free(struct worker *worker);
