/* The activity that follows the traced processes and all that they start: their forks, threads, execs and
 * exits. It also takes each record from the ring, and finds the process that has sent it.
 *
 * It must be the last in its list, because its hooks for an exec and an exit drop the others' state. */
#pragma once

#include "trace/tracer.h"

struct process_tree_parameters {
    /* At the stop, tell the model of each process that lives on, so that it closes that one's history. */
    bool detaches_at_stop;
};

void process_tree_add(struct tracer *tracer, struct process_tree_parameters parameters);
