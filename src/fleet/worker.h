/* A worker is a child of the agent that runs `attach`, and all full tracing is done by workers. When one
 * ends, all that it held goes with it, so the agent does not grow with the programs that pass by.
 *
 * A worker writes JSON Lines to a pipe, and a recording to a file in memory. One for a window traces the
 * process on its command line. One for an escalation takes commands: cli/worker_commands.c is that side. */
#pragma once

#include "output/json/json_report.h"

/* The commands. Each goes to the worker's stdin with its operand, and ends in a NUL. The worker answers with
 * a `status` record among its findings, once its recording has all that came before. */
#define WORKER_EXPECT "expect " /* a path: probe this file ahead */
#define WORKER_TRACE "trace "   /* a PID: attach to this process */
#define WORKER_REPORT "report"  /* only asks for an answer */

/* A zeroed one is no worker. */
struct worker {
    int pid;
    int command_pipe, output_pipe;
    int recording;
    uint64_t started_at;
    byte_vec partial_line; /* of its output */

    VEC(json_object *) findings; /* that nobody has taken yet, oldest first */
    size_t recorded_findings;    /* how many of those the recording has by now */

    /* These two are set once it has ended. One that has failed has no summary. */
    json_object *summary;
    uint64_t cpu_time;

    /* The rest is for a worker that takes commands, and follows its latest status. */
    u64_vec unanswered; /* when each such command was sent, oldest first */
    uint64_t answered;
    uint64_t events;
    uint64_t missed; /* processes that it could not attach to, mostly because they had ended */
    bool is_tracing;
};

/* `arguments` follow `attach`, and are freed here. `suppressions` may be NULL. After a failure, which it
 * logs, there is no worker. */
bool worker_start(struct worker *worker, string_vec arguments, const char *suppressions);
/* Never waits. Returns false if there is no worker, or its pipe is full. */
bool worker_send_command(struct worker *worker, const char *format, ...) PRINTF_LIKE(2, 3);
/* Reads what it has written, and never waits. Returns whether it has ended, and has then reaped it. */
bool worker_read_output(struct worker *worker);
/* Gives the caller the oldest finding that the recording has by now, or NULL. */
json_object *worker_take_finding(struct worker *worker);
/* Whether it is tracing, or has yet to answer a command. */
bool worker_is_busy(const struct worker *worker);
/* When its oldest unanswered command was sent, or UINT64_MAX. */
uint64_t worker_unanswered_since(const struct worker *worker);
/* It then detaches, writes its summary and ends. Does nothing if there is no worker. */
void worker_ask_to_stop(const struct worker *worker);
/* For one that has ended, or none. Leaves it zeroed. */
void worker_free(struct worker *worker);
