/* A live session: a tracer feeding a reporter and perhaps a recorder. */
#pragma once

#include <sys/signalfd.h>

#include "cli/reporter.h"
#include "output/text_profile.h"
#include "recording/recorder.h"
#include "trace/tracing.h"

struct session {
    struct reporter reporter;
    struct tracer *tracer;
    struct recorder *recorder;
    int signals;
    int wakes;         /* what ends a step's wait: the signals, unless the caller has more */
    bool is_hurried;   /* steps do not wait, because the caller does */
    uint64_t deadline; /* of --duration */
    uint64_t started, next_flush, next_top, top_interval, next_progress;
    bool has_redrawn;
    size_t findings_flushed;
    struct growth_history top_history;
    pool_function_vec pools;
};

/* Returns a signalfd for the signals that would otherwise end the command. */
int signals_take_over(enum command_id command);

/* From here on, the signals that would end us come through session_step(). Logs a failure. The session
 * must be closed either way, and must not move. */
bool session_open(struct session *session, const struct options *options);
void session_close(struct session *session);
/* Starts the clock for --duration and --top. */
void session_start_clock(struct session *session);
/* Puts the command line of the process that the user has named into the recording. */
void session_note_command(struct session *session, uint32_t pid);
/* Does one round of work. Returns whether a signal came. */
bool session_step(struct session *session, struct signalfd_siginfo *signal);
/* The same for commands that any such signal ends. Returns whether to go on. */
bool session_continue(struct session *session);
bool session_is_over_time(const struct session *session);
/* Stops tracing and writes the summary. Returns false if the JSON could not be written. */
bool session_finish(struct session *session);
