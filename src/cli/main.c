/* Chooses a command by the first argument. The helper processes are this same program, started with an
 * argument of their own. */
#include <malloc.h>
#include <string.h>

#include "base/caller.h"
#include "base/fatal.h"
#include "base/files.h"
#include "base/log.h"
#include "binary/parse_helper.h"
#include "cli/options.h"
#include "cli/outputs.h"
#include "cli/sudo_command.h"
#include "examine/replica/replica.h"
#include "fleet/http_poster.h"

/* Our own malloc takes blocks of this size and more straight from the kernel. */
#define LEAST_MAPPED_BLOCK (1 << 20)

static const struct command commands[] = {
    {"run", COMMAND_RUN, "-- CMD...", "Start CMD, and trace it and its descendants.", command_run},
    {"attach", COMMAND_ATTACH, "PID|NAME...", "Trace running processes and their descendants.",
     command_attach},
    {"inspect", COMMAND_INSPECT, "PID|NAME",
     "Explain why a process or a descendant hangs, or what a core file died of.", command_inspect},
    {"memory", COMMAND_MEMORY, "PID|NAME...",
     "Say where memory is, who holds it and, with --duration, which lines make it grow.", command_memory},
    {"watch", COMMAND_WATCH, "",
     "Watch every process for crashes, hangs and growth, and sample within a budget.", command_watch},
    {"report", COMMAND_REPORT, "FILE...", "Show the findings and the heap profile of recordings.",
     command_report},
    {"export", COMMAND_EXPORT, "--format F -o OUT FILE", "Convert a recording for another viewer.",
     command_export},
    {"doctor", COMMAND_DOCTOR, "[PID|NAME]", "Check this host, or a process, before tracing.",
     command_doctor},
};

static void print_usage(FILE *out)
{
    fputs("heapwarden explains why an unmodified program crashes, grows or hangs.\n\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-8s %-24s %s\n", commands[i].name, commands[i].operands, commands[i].summary);
    fputs("\n`heapwarden COMMAND --help` lists a command's options.\n", out);
}

/* Applies --user where it says with whose rights the files that a core or a recording names are read. Under
 * `run` the option is for the command, and a live process has its own user. Logs what is wrong. */
static bool choose_reader(const struct options *options)
{
    if (!options->user || options->command == COMMAND_RUN)
        return true;
    if (options->core || options->command == COMMAND_REPORT)
        return caller_choose_reader(options->user);
    log_error("--user is for a core file; add --core FILE, or leave it out");
    return false;
}

static int failure_status_of(const struct command *command)
{
    return command->id == COMMAND_RUN ? EXIT_RUN_FAILED : EXIT_TOOL_FAILED;
}

static int execute_with_options(const struct command *command, const struct options *options)
{
    if (options->wants_help) {
        options_print_help(stdout, command);
        return EXIT_CLEAN;
    }
    if (!outputs_are_distinct(options) || !choose_reader(options))
        return failure_status_of(command);
    int status = command->execute(options);
    if (status == failure_status_of(command) && caller_needs_root())
        sudo_command_suggest(options);
    return status;
}

/* `arguments` follow the command's name. Returns the exit status. */
static int execute(const struct command *command, char **arguments)
{
    int status = failure_status_of(command);
    fatal_set_status(status);
    caller_learn_from_environment();
    struct options options;
    if (options_parse(&options, command, arguments))
        status = execute_with_options(command, &options);
    options_free(&options);

    /* A report that could not be written is a failure. Under `run`, stdout is the command's. */
    bool must_check_stdout = command->id != COMMAND_RUN && status != EXIT_TOOL_FAILED;
    if (must_check_stdout && !output_close(stdout, "the report"))
        return EXIT_TOOL_FAILED;
    return status;
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(name, commands[i].name))
            return &commands[i];
    return NULL;
}

static bool asks_for_help(const char *word)
{
    return !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

int main(int count, char **arguments)
{
    file_reserve_standard_streams();
    if (count < 2) {
        print_usage(stderr);
        return EXIT_TOOL_FAILED;
    }
    const char *name = arguments[1];
    if (asks_for_help(name)) {
        print_usage(stdout);
        return EXIT_CLEAN;
    }
    if (!strcmp(name, "--version")) {
        puts("heapwarden " HEAPWARDEN_VERSION);
        return EXIT_CLEAN;
    }

    if (!strcmp(name, PARSE_HELPER_ARGUMENT))
        return parse_helper_main();
    if (!strcmp(name, REPLICA_ARGUMENT))
        return replica_helper_main();
    if (!strcmp(name, HTTP_POSTER_ARGUMENT) && count == 3)
        return http_poster_main(arguments[2]);

    const struct command *command = find_command(name);
    if (!command) {
        log_error("`%s` is no command; `heapwarden --help` lists them", name);
        return EXIT_TOOL_FAILED;
    }
    /* Left alone, glibc raises this threshold as large blocks are freed. The old copies of our growing tables
     * would then stay in its heap. */
    mallopt(M_MMAP_THRESHOLD, LEAST_MAPPED_BLOCK);
    return execute(command, arguments + 2);
}
