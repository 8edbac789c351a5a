/* The command line. One table of options gives the parser and the help. */
#pragma once

#include <stdio.h>

#include "fleet/filter.h"

enum exit_status {
    EXIT_CLEAN = 0,
    EXIT_FINDINGS = 1,
    EXIT_TOOL_FAILED = 2,
    EXIT_RUN_FAILED = 125,
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNALLED = 128,
};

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

/* Strings point into argv or into `config_values`. */
struct options {
    enum command_id command;
    const struct command *given_to;
    char **arguments;
    string_vec config_values;
    struct filter filter;
    const char *config, *spool, *listen, *token_file, *otlp, *webhook, *container;
    uint64_t spool_limit, escalation_time, escalation_cooldown, escalation_cost, growth_window, sentinel_life;
    long escalations, max_events;
    double budget;
    bool is_worker, takes_commands, only_checks;
    const char *json, *record, *suppressions, *cgroup, *user, *html, *format, *output, *guard, *guard_block,
        *core, *sysroot, *write_suppressions, *sarif, *diff;
    int leaks, grouping; /* enum leak_report and enum grouping */
    uint64_t record_limit, buffer;
    uint64_t duration, hang_timeout, top;
    long depth, error_exitcode;
    bool all, full_stacks, no_python, no_children, wants_help;
    string_vec debug_directories, pool_files, own_patterns;
    string_vec operands; /* with a NULL behind the last */
};

struct command {
    const char *name;
    enum command_id id;
    const char *operands;
    const char *summary;
    int (*execute)(const struct options *options);
};

/* `arguments` follow the command's name. Logs what is wrong. */
bool options_parse(struct options *options, const struct command *command, char **arguments);
void options_free(struct options *options);
void options_print_help(FILE *out, const struct command *command);
/* The operands, or the first processes of --container. A thread's id gives its process. Logs what is wrong.
 */
bool options_parse_pids(const struct options *options, u32_vec *pids);

/* The directory of --cgroup, from malloc. Logs what is wrong. */
char *options_cgroup(const struct options *options);

int command_watch(const struct options *options);
int command_run(const struct options *options);
int command_attach(const struct options *options);
int command_inspect(const struct options *options);
int command_memory(const struct options *options);
int command_report(const struct options *options);
int command_export(const struct options *options);
int command_doctor(const struct options *options);
