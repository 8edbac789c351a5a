/* One run of a command under the tracer, from the fork to the report. `run` makes one, or with --repeat
 * several. */
#pragma once

#include "cli/child.h"
#include "cli/session.h"

/* Is called after each step of the session, and once more when the report is complete. */
typedef void run_observer(void *context, const struct reporter *reporter);

struct traced_run {
    const struct options *options;
    const struct inherited_state *inherited;
    run_observer *observe; /* or NULL */
    void *context;
};

/* How `run` itself is to end. */
struct run_ending {
    int exit_status;
    bool is_interrupted;   /* it is to die of SIGINT instead */
    bool has_report;       /* otherwise the tracer has failed, or the command could not be started */
    bool was_asked_to_end; /* a signal such as that of Ctrl+C has come meanwhile */
};

/* Returns once the command has ended. */
struct run_ending traced_run_execute(const struct traced_run *run);
