/* The recordings of a report and their processes, each with a track of its memory (usage_track.h).
 *
 * The memory of a process that has ended leaves its recording's total. But the process's own track stops just
 * before that, and so does the total if no process follows. So "at the end" means what it does in the text.
 */
#pragma once

#include "detect/analysis.h"
#include "output/page/usage_track.h"

/* Of each recording, only the largest processes keep their tracks. The others count in the total. */
#define PROCESSES_KEPT 20

struct ending {
    bool has_exited;
    int status; /* as wait() gives it */
};

struct process_usage {
    uint32_t pid;
    uint32_t name, rank; /* texts; the rank is a label, or 0 */
    struct ending ending;
    bool has_ended;      /* it has exited, or is no longer traced */
    bool has_left_total; /* its memory has been taken off the total */
    struct usage_track *track;
};

struct recording_usage {
    uint32_t host, command; /* texts */
    uint32_t pid;           /* of the process that the command has started */
    struct ending ending;   /* of that process */
    uint64_t started_at;
    uint64_t start, duration; /* a rolling window does not start at 0 */
    bool has_exit_codes;      /* a session without probes learns only of signals */
    bool is_of_growth;        /* see model_profile_is_of_growth() */
    struct usage_track *total;
    size_t process_count;
    VEC(struct process_usage *) processes; /* those that are kept, the largest first */
};

/* The model's profile points at it, so it must not move. */
struct usage_history {
    const struct analysis *analysis;
    VEC(struct recording_usage) recordings;
    struct recording_usage *open; /* the last one, or NULL before the first and once that is closed */
    struct map running;           /* by pid: a struct process_usage */
    u32_vec ended;                /* the pids of those in `running` that have just ended */
    uint32_t growing_pid;         /* the process whose EVENT_GROWTHs are arriving, or 0 */
};

struct usage_history *usage_history_new(const struct analysis *analysis);
void usage_history_free(struct usage_history *history);
/* To be called before the model sees the event. */
void usage_history_take(struct usage_history *history, const struct event *event);
/* Closes the last recording. All tracks of a recording then have steps of one length. */
void usage_history_finish(struct usage_history *history);
