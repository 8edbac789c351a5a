/* The command line. One table in options.c describes every option, and gives both the parser and the help.
 * Adding an option takes a member here and a row there. docs/commands.md says what each means. */
#pragma once

#include <stdio.h>

#include "fleet/filter.h"
#include "trace/options.h"

enum exit_status {
    EXIT_CLEAN = 0,
    EXIT_FINDINGS = 1,
    EXIT_TOOL_FAILED = 2,
    /* `run` passes its command's status on, so for its own failures it has those of a shell. */
    EXIT_RUN_FAILED = 125,
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNALLED = 128, /* plus the signal */
};

/* Each is a bit, so that an option can name the set of commands that have it. */
enum command_id {
    COMMAND_RUN = 1 << 0,
    COMMAND_ATTACH = 1 << 1,
    COMMAND_INSPECT = 1 << 2,
    COMMAND_REPORT = 1 << 3,
    COMMAND_EXPORT = 1 << 4,
    COMMAND_DOCTOR = 1 << 5,
    COMMAND_WATCH = 1 << 6,
    COMMAND_MEMORY = 1 << 7,
};

enum leak_report {
    LEAKS_NONE,
    LEAKS_ALL,
    LEAKS_UNREACHABLE,
};

/* Open streams for a report. Each is NULL if that form is not wanted. */
struct report_streams {
    FILE *text, *json, *sarif;
};

/* Most members have the name of their option. One that was not given has its default, or else is 0 or NULL.
 * Times are in nanoseconds and sizes in bytes. A single string points into argv or into `config_values`. */
struct options {
    enum command_id command;
    const struct command *given_to; /* the same command's row */
    char **arguments;               /* as they were given, for a reload to parse again */
    string_vec operands;            /* the words that are no options; a NULL lies behind the last */
    string_vec config_values;       /* the values in the file of --config */
    bool wants_help;

    /* What to look at. */
    const char *cgroup, *container;
    bool all, no_children;
    struct filter filter; /* --only-* */
    const char *core, *sysroot;
    const char *user;
    const char *diff;
    string_vec debug_directories;

    /* How to trace. */
    uint64_t duration, hang_timeout;
    long max_events;
    long depth;
    uint64_t buffer; /* a power of two */
    bool no_python;
    bool locals;
    bool quick;
    bool follows_devices; /* no option: `memory` sets it for a process that may use one */
    bool no_probes;
    long repeat;
    bool light;
    struct heap_start start_after;
    const char *guard, *guard_block;
    string_vec pool_files; /* --allocator */

    /* What to report. */
    int leaks;    /* enum leak_report */
    int grouping; /* enum grouping, of --group-by */
    uint64_t top;
    bool full_stacks;
    string_vec own_patterns;
    const char *suppressions;
    long error_exitcode; /* -1 if it was not given */

    /* Where to write. */
    const char *json, *sarif, *html, *write_suppressions;
    const char *record;
    uint64_t record_limit;
    const char *format, *output;

    /* The agent's. */
    const char *config;
    bool only_checks; /* --check */
    double budget;    /* from 0 to 1 */
    long escalations;
    uint64_t escalation_time, escalation_cooldown, escalation_cost;
    uint64_t growth_window, sentinel_life;
    const char *spool;
    uint64_t spool_limit;
    const char *listen, *token_file;
    const char *otlp, *webhook;

    /* What --repeat gives each run, in place of stderr, --json and --sarif. The reporter closes them. */
    const struct report_streams *streams;

    /* What the agent gives its workers. */
    bool is_worker, takes_commands;
    /* What the pytest plugin gives its tracer. */
    bool has_checkpoints;
};

struct command {
    const char *name;
    enum command_id id;
    const char *operands, *summary; /* for the help */
    /* Returns the exit status. */
    int (*execute)(const struct options *options);
};

/* `arguments` follow the command's name, end in NULL, and must outlive the options. Logs what is wrong. The
 * options must be freed either way. */
bool options_parse(struct options *options, const struct command *command, char **arguments);
void options_free(struct options *options);
void options_print_help(FILE *out, const struct command *command);

/* Each is in the file of its name. */
int command_watch(const struct options *options);
int command_run(const struct options *options);
int command_attach(const struct options *options);
int command_inspect(const struct options *options);
int command_memory(const struct options *options);
int command_report(const struct options *options);
int command_export(const struct options *options);
int command_doctor(const struct options *options);
