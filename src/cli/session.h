/* A live session: a tracer whose events go to a reporter and, with --record, to a recorder. `run`, `attach`,
 * `inspect` and `memory --duration` each use one, in these steps:
 *
 *   session_open()          loads the BPF programs and opens the outputs
 *   tracer_attach() or such gives the tracer its processes
 *   session_start_clock()   the command has started well
 *   session_continue()      in a loop
 *   session_finish()        writes the report
 *   session_close()         also after a failure at any step */
#pragma once

#include "cli/live_display.h"
#include "cli/reporter.h"
#include "recording/recorder.h"
#include "trace/tracing.h"

/* Its parts point at it, so it must not move. */
struct session {
    struct reporter reporter;
    struct tracer *tracer;
    struct recorder *recorder; /* NULL without --record, and once the recording has ended */
    struct live_display display;
    pool_function_vec pools; /* of --allocator */
    int signal_fd;           /* see cli/end_signals.h */
    uint64_t deadline;       /* of --duration, or UINT64_MAX */
    uint64_t next_flush;     /* of the recording */
    size_t findings_flushed; /* how many findings there were at the last one */

    /* The caller may change these two between steps. */
    int wake_fd;     /* ends a step's wait by being readable; at first it is `signal_fd` */
    bool skips_wait; /* the caller has waited already */
};

/* From here on, a signal that would end the command makes session_continue() return false instead. Logs a
 * failure. */
bool session_open(struct session *session, const struct options *options);
/* Starts the time of --duration and the display, and empties the output files. */
void session_start_clock(struct session *session);
/* Puts the command line of the process that the user has named into the report and the recording. */
void session_note_command(struct session *session, uint32_t pid);
/* Does the work that is due, waiting briefly for some. Returns whether `wake_fd` is readable. */
bool session_step(struct session *session);
/* Whether --duration has passed or --max-events has been reached. */
bool session_has_reached_limit(const struct session *session);
/* Takes one step. Returns false if a signal has come or a limit has been reached. */
bool session_continue(struct session *session);
/* Stops tracing, ends the recording and writes the summary. Returns false if an output could not
 * be written. */
bool session_finish(struct session *session);
/* The same, and returns the exit status that every command but `run` has. */
int session_finish_with_status(struct session *session);
void session_close(struct session *session);
