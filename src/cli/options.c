#include "cli/options.h"

#include <string.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "model/grouping.h"
#include "recording/recorder.h"
#include "records.h"
#include "target/labels.h"
#include "target/processes.h"

#define TRACING (COMMAND_RUN | COMMAND_ATTACH)
#define ON_CORES (COMMAND_INSPECT | COMMAND_MEMORY)
#define LIVE (TRACING | ON_CORES)
#define WITH_LEAKS (TRACING | COMMAND_INSPECT | READING)
#define REPORTING (LIVE | COMMAND_REPORT)
#define READING (COMMAND_REPORT | COMMAND_EXPORT)
#define SCOPED (COMMAND_ATTACH | COMMAND_WATCH)
#define FIELD(name) offsetof(struct options, name)

enum value_kind {
    VALUE_NONE,
    VALUE_TEXT,
    VALUE_TEXTS,
    VALUE_DURATION,
    VALUE_SIZE,
    VALUE_INTEGER,
    VALUE_PERCENT,
    VALUE_GROUPING,
    VALUE_LEAKS, /* its value may be left out, and follows only a = */
};

struct option {
    const char *name;
    const char *value_name;
    unsigned commands;
    enum value_kind kind;
    size_t field;
    const char *help;
    uint64_t least, most; /* 0: no upper limit */
    char letter;
};

static const struct option table[] = {
    {"json", "FILE", REPORTING | COMMAND_WATCH, VALUE_TEXT, FIELD(json),
     .help = "write JSON Lines too; - is stdout"},
    {"sarif", "FILE", REPORTING, VALUE_TEXT, FIELD(sarif),
     .help = "write the findings as SARIF too, for code scanning"},
    {"record", "FILE", LIVE, VALUE_TEXT, FIELD(record), .help = "write a recording for report and export"},
    {"record-limit", "SIZE", TRACING, VALUE_SIZE, FIELD(record_limit),
     "keep only the latest part of the recording", .least = MIN_RECORD_LIMIT},
    {"duration", "SECONDS", LIVE | COMMAND_WATCH, VALUE_DURATION, FIELD(duration),
     "stop tracing after this long", .least = MILLISECOND},
    {"hang-timeout", "SECONDS", REPORTING | COMMAND_WATCH, VALUE_DURATION, FIELD(hang_timeout),
     "how long without progress is a hang (default 5)", .least = 10 * MILLISECOND},
    {"leaks", NULL, WITH_LEAKS, VALUE_LEAKS, FIELD(leaks),
     .help = "report blocks still allocated at the end; =unreachable: only lost ones, as errors"},
    {"write-suppressions", "FILE", REPORTING, VALUE_TEXT, FIELD(write_suppressions),
     .help = "write a line that accepts each finding, as a baseline"},
    {"allocator", "FILE", TRACING, VALUE_TEXTS, FIELD(pool_files),
     .help = "trace the pools that this file declares, too"},
    {"own", "PATTERN", REPORTING | COMMAND_EXPORT, VALUE_TEXTS, FIELD(own_patterns),
     .help = "the functions, modules or files that are your own code"},
    {"group-by", "WHAT", REPORTING, VALUE_GROUPING, FIELD(grouping),
     .help = "make a profile's entries by line (default), function, module or stack"},
    {"full-stacks", NULL, REPORTING, VALUE_NONE, FIELD(full_stacks),
     .help = "show every frame, with no run of library frames folded"},
    {"error-exitcode", "N", REPORTING, VALUE_INTEGER, FIELD(error_exitcode),
     "exit with N if there was an error finding", .most = 255},
    {"suppressions", "FILE", REPORTING | COMMAND_WATCH | COMMAND_EXPORT, VALUE_TEXT, FIELD(suppressions),
     .help = "leave out findings that match a kind:pattern line"},
    {"depth", "N", TRACING, VALUE_INTEGER, FIELD(depth),
     "frames kept for each allocation and free (default 64)", .least = 4, .most = HW_MAX_FRAMES},
    {"no-python", NULL, TRACING, VALUE_NONE, FIELD(no_python),
     .help = "keep Python frames out of allocation and free stacks"},
    {"guard", "PATTERN", TRACING, VALUE_TEXT, FIELD(guard),
     .help = "catch accesses beside blocks whose stack matches, or after their free"},
    {"guard-block", "BLOCK", TRACING, VALUE_TEXT, FIELD(guard_block),
     .help = "only for this block, as a finding's hint names it"},
    {"core", "FILE", ON_CORES, VALUE_TEXT, FIELD(core), .help = "examine a core file in place of a process"},
    {"sysroot", "DIR", ON_CORES, VALUE_TEXT, FIELD(sysroot),
     .help = "where the core's programs and libraries are"},
    {"buffer", "SIZE", TRACING, VALUE_SIZE, FIELD(buffer), "the ring buffer's size (default 16M)",
     .least = 4096, .most = 1 << 30},
    {"user", "NAME", COMMAND_RUN | COMMAND_REPORT | ON_CORES, VALUE_TEXT, FIELD(user),
     .help = "run CMD, or read the files that a recording or core names, as this user"},
    {"cgroup", "PATH", SCOPED, VALUE_TEXT, FIELD(cgroup),
     .help = "trace every process in this cgroup and below"},
    {"container", "ID", COMMAND_ATTACH | ON_CORES, VALUE_TEXT, FIELD(container),
     .help = "the processes of this container, in place of a PID"},
    {"all", NULL, COMMAND_ATTACH, VALUE_NONE, FIELD(all), .help = "trace every process on the host"},
    {"no-children", NULL, COMMAND_ATTACH, VALUE_NONE, FIELD(no_children),
     .help = "only watch existing children for hangs; new ones are still traced"},
    {"only-name", "PATTERN", SCOPED, VALUE_TEXT, FIELD(filter.name),
     .help = "of a cgroup or the host: only processes with such a name"},
    {"only-executable", "PATTERN", SCOPED, VALUE_TEXT, FIELD(filter.executable),
     .help = "only those that run such a file"},
    {"only-user", "NAME", SCOPED, VALUE_TEXT, FIELD(filter.user), .help = "only those of this user"},
    {"only-cgroup", "PATTERN", SCOPED, VALUE_TEXT, FIELD(filter.cgroup),
     .help = "only those in such a cgroup"},
    {"max-events", "N", COMMAND_ATTACH, VALUE_INTEGER, FIELD(max_events),
     "stop after about this many allocations and frees", .least = 1, .most = INT64_MAX},
    {"budget", "PERCENT", COMMAND_WATCH, VALUE_PERCENT, FIELD(budget),
     .help = "of CPU time, for sampling (default 1; 0 for none)"},
    {"escalations", "N", COMMAND_WATCH, VALUE_INTEGER, FIELD(escalations),
     "instances traced in full after a crash of the heap (default 3)", .most = 1000},
    {"escalation-time", "SECONDS", COMMAND_WATCH, VALUE_DURATION, FIELD(escalation_time),
     "and for how long after it (default 1h)", .least = SECOND},
    {"escalation-cost", "SECONDS", COMMAND_WATCH, VALUE_DURATION, FIELD(escalation_cost),
     "the CPU time that this may cost them (default 1m)", .least = MILLISECOND},
    {"escalation-cooldown", "SECONDS", COMMAND_WATCH, VALUE_DURATION, FIELD(escalation_cooldown),
     .help = "the pause before the same program's next (default 1h)"},
    {"growth-window", "SECONDS", COMMAND_WATCH, VALUE_DURATION, FIELD(growth_window),
     "how long growth must last to count as steady (default 10m)", .least = 4 * SECOND},
    {"otlp", "URL", COMMAND_WATCH, VALUE_TEXT, FIELD(otlp),
     .help = "send findings as OpenTelemetry logs, over HTTP"},
    {"webhook", "URL", COMMAND_WATCH, VALUE_TEXT, FIELD(webhook), .help = "post each finding's JSON"},
    {"spool", "DIR", COMMAND_WATCH, VALUE_TEXT, FIELD(spool),
     .help = "keep each finding and its recording here"},
    {"spool-limit", "SIZE", COMMAND_WATCH, VALUE_SIZE, FIELD(spool_limit),
     "the oldest go beyond this (default 256M)", .least = 4096},
    {"listen", "ADDR:PORT", COMMAND_WATCH, VALUE_TEXT, FIELD(listen),
     .help = "serve metrics and findings; a bare port means loopback"},
    {"token-file", "FILE", COMMAND_WATCH, VALUE_TEXT, FIELD(token_file),
     .help = "the bearer token for stacks; only root on loopback needs none"},
    {"config", "FILE", COMMAND_WATCH, VALUE_TEXT, FIELD(config),
     .help = "options as `name = value` lines, read again on SIGHUP"},
    {"check", NULL, COMMAND_WATCH, VALUE_NONE, FIELD(only_checks),
     .help = "only check the settings, and exit"},
    /* Between the agent and its workers, and so without help. */
    {"as-worker", NULL, COMMAND_ATTACH, VALUE_NONE, FIELD(is_worker), .help = NULL},
    {"take-commands", NULL, COMMAND_ATTACH, VALUE_NONE, FIELD(takes_commands), .help = NULL},
    /* For tests, which cannot wait as long as the default. */
    {"sentinel-life", "SECONDS", COMMAND_WATCH, VALUE_DURATION, FIELD(sentinel_life), .help = NULL},
    {"top", "SECONDS", TRACING, VALUE_DURATION, FIELD(top), "show the growing stacks this often",
     .least = 10 * MILLISECOND},
    {"html", "FILE", COMMAND_REPORT, VALUE_TEXT, FIELD(html), .help = "write one offline page too"},
    {"diff", "BEFORE", COMMAND_REPORT, VALUE_TEXT, FIELD(diff),
     .help = "show what has grown, and which findings are new, since this recording"},
    {"debug-dir", "DIR", READING | COMMAND_INSPECT, VALUE_TEXTS, FIELD(debug_directories),
     .help = "look here for symbols that the host lacked"},
    {"format", "F", COMMAND_EXPORT, VALUE_TEXT, FIELD(format),
     .help = "perfetto, chrome, pprof, folded or jsonl"},
    {"output", "FILE", COMMAND_EXPORT, VALUE_TEXT, FIELD(output), "where to write; - is stdout",
     .letter = 'o'},
    {"help", NULL, ~0U, VALUE_NONE, FIELD(wants_help), "show this", .letter = 'h'},
};

static bool is_in_range(const struct option *option, uint64_t value)
{
    return value >= option->least && (!option->most || value <= option->most);
}

static bool parse_percent(const char *text, double *share)
{
    char *end;
    *share = strtod(text, &end) / 100;
    return end != text && (!*end || !strcmp(end + strspn(end, " "), "%")) && *share >= 0 && *share <= 1;
}

/* Returns what is wrong, from malloc, or NULL. */
static char *set_value(struct options *options, const struct option *option, const char *value)
{
    void *field = (char *)options + option->field;
    switch (option->kind) {
    case VALUE_NONE:
        *(bool *)field = true;
        return value ? must_copy("takes no value") : NULL;
    case VALUE_TEXT:
        *(const char **)field = value;
        return NULL;
    case VALUE_TEXTS:
        vec_push((string_vec *)field, must_copy(value));
        return NULL;
    case VALUE_DURATION:
        if (text_parse_duration(value, field) && is_in_range(option, *(uint64_t *)field))
            return NULL;
        return must_format("needs a time of %llu ms or more, such as 5, 500ms or 2m, not `%s`",
                           option->least / MILLISECOND, value);
    case VALUE_SIZE:
        if (text_parse_size(value, field) && is_in_range(option, *(uint64_t *)field))
            return NULL;
        return must_format("needs a size from %s%s%s, such as 64M, not `%s`", text_bytes(option->least).text,
                           option->most ? " to " : " up", option->most ? text_bytes(option->most).text : "",
                           value);
    case VALUE_LEAKS:
        *(int *)field = value && !strcasecmp(value, "unreachable") ? LEAKS_UNREACHABLE : LEAKS_ALL;
        return value && *(int *)field == LEAKS_ALL
                   ? must_format("takes no value but =unreachable, not `%s`", value)
                   : NULL;
    case VALUE_GROUPING:
        for (*(int *)field = 0; *(int *)field < GROUPINGS; ++*(int *)field)
            if (!strcasecmp(value, grouping_names[*(int *)field]))
                return NULL;
        return must_format("needs line, function, module or stack, not `%s`", value);
    case VALUE_PERCENT:
        return parse_percent(value, field)
                   ? NULL
                   : must_format("needs a percentage from 0 to 100, such as 1 or 0.5%%, not `%s`", value);
    default:
        if (text_parse_integer(value, (long)option->least, (long)option->most, field))
            return NULL;
        return must_format("needs a whole number from %ld to %ld, not `%s`", (long)option->least,
                           (long)option->most, value);
    }
}

static const struct option *find_option(const struct command *command, const char *word, const char **value)
{
    size_t length = strcspn(word, "=");
    for (const struct option *option = table; option < table + COUNT_OF(table); option++) {
        if (!(option->commands & command->id))
            continue;
        if (word[1] == '-' && length - 2 == strlen(option->name) &&
            !strncmp(word + 2, option->name, length - 2)) {
            *value = word[length] ? word + length + 1 : NULL;
            return option;
        }
        if (word[1] == option->letter) {
            *value = word[2] ? word + 2 : NULL;
            return option;
        }
    }
    return NULL;
}

/* Leaves `*cursor` at the last word that it used. */
static bool parse_option(struct options *options, const struct command *command, char ***cursor)
{
    const char *word = **cursor, *value;
    const struct option *option = find_option(command, word, &value);
    if (!option) {
        log_error("%s has no option %s; `heapwarden %s --help` lists them", command->name, word,
                  command->name);
        return false;
    }
    bool needs_value = option->kind != VALUE_NONE && option->kind != VALUE_LEAKS;
    if (needs_value && !value && (*cursor)[1] && !text_starts_with((*cursor)[1], "--"))
        value = *++*cursor;
    char *problem = needs_value && !(value && *value) ? must_format("needs a value: %s", option->value_name)
                                                      : set_value(options, option, value);
    if (problem)
        log_error("--%s %s", option->name, problem);
    bool ok = !problem;
    free(problem);
    return ok;
}

static char *take_config_line(void *context, char *line, size_t number)
{
    (void)number;
    struct options *options = context;
    char *equals = strchr(line, '=');
    if (!equals)
        return must_copy("expected `name = value`, such as `budget = 1%`");
    *equals = 0;
    char *value = text_trim_comment(equals + 1), *word = must_format("--%s", text_trim(line)), *problem;
    size_t length = strlen(value);
    bool is_quoted = length >= 2 && *value == '"' && value[length - 1] == '"';
    vec_push(&options->config_values, must_format("%.*s", (int)length - 2 * is_quoted, value + is_quoted));
    value = options->config_values.items[options->config_values.count - 1];

    const char *unused;
    const struct option *option = find_option(options->given_to, word, &unused);
    if (!option || option->kind == VALUE_NONE || option->field == FIELD(config)) {
        problem = must_format("`%s` is no setting; `heapwarden %s --help` lists them", word + 2,
                              options->given_to->name);
    } else if ((problem = *value ? set_value(options, option, value) : must_copy("needs a value"))) {
        char *detail = problem;
        problem = must_format("%s %s", option->name, detail);
        free(detail);
    }
    free(word);
    return problem;
}

static bool parse_words(struct options *options, const struct command *command, char **arguments)
{
    options->operands.count = 0;
    for (bool only_operands = false; *arguments; arguments++) {
        if (only_operands || (*arguments)[0] != '-' || !(*arguments)[1]) {
            vec_push(&options->operands, *arguments);
            only_operands |= command->id == COMMAND_RUN;
        } else if (!strcmp(*arguments, "--")) {
            only_operands = true;
        } else if (!parse_option(options, command, &arguments)) {
            return false;
        }
    }
    return true;
}

bool options_parse(struct options *options, const struct command *command, char **arguments)
{
    *options = (struct options){.command = command->id,
                                .given_to = command,
                                .arguments = arguments,
                                .hang_timeout = 5 * SECOND,
                                .depth = 64,
                                .buffer = 16 << 20,
                                .error_exitcode = -1,
                                .budget = 0.01,
                                .escalations = 3,
                                .sentinel_life = 600 * SECOND,
                                .escalation_time = 3600 * SECOND,
                                .escalation_cooldown = 3600 * SECOND,
                                .escalation_cost = 60 * SECOND,
                                .growth_window = 600 * SECOND,
                                .spool_limit = 256 << 20};
    /* The command line wins over the file that it names. */
    if (!parse_words(options, command, arguments) ||
        (options->config && !(file_read_lines(options->config, take_config_line, options) &&
                              parse_words(options, command, arguments))))
        return false;
    vec_push(&options->operands, NULL);
    options->operands.count--;
    /* The kernel takes only powers of two. */
    while (options->buffer & (options->buffer - 1))
        options->buffer += options->buffer & -options->buffer;
    if (options->container && (options->operands.count || options->core)) {
        log_error("--container stands for the container's PIDs; give no PID or --core beside it");
        return false;
    }
    if (options->record_limit && !options->record)
        log_error("--record-limit needs --record FILE");
    return (options->record || !options->record_limit) && filter_prepare(&options->filter);
}

void options_free(struct options *options)
{
    string_vec_free(&options->config_values);
    string_vec_free(&options->debug_directories);
    string_vec_free(&options->pool_files);
    string_vec_free(&options->own_patterns);
    vec_free(&options->operands);
}

void options_print_help(FILE *out, const struct command *command)
{
    fprintf(out, "Usage: heapwarden %s [OPTIONS] %s\n%s\n\n", command->name, command->operands,
            command->summary);
    for (const struct option *option = table; option < table + COUNT_OF(table); option++) {
        if (!(option->commands & command->id) || !option->help)
            continue;
        char *usage = option->letter ? must_format("-%c, ", option->letter) : NULL;
        text_append(&usage, "--%s %s", option->name, option->value_name ? option->value_name : "");
        fprintf(out, "  %-26s %s\n", usage, option->help);
        free(usage);
    }
}

/* Kubernetes puts the runtime's name and :// before an id. */
static bool find_container(const char *given, u32_vec *pids)
{
    size_t count;
    const char *id = strrchr(given, '/') ? strrchr(given, '/') + 1 : given;
    *pids = processes_of_container(id, &count);
    if (count > 1)
        log_error("the ids of %zu containers start with `%s`; give more of it", count, id);
    else if (!pids->count)
        log_error("no running container has the id `%s`; give the id, not the name, from `docker ps`, "
                  "`podman ps` or `crictl ps`",
                  id);
    return count == 1 && pids->count;
}

bool options_parse_pids(const struct options *options, u32_vec *pids)
{
    if (options->container)
        return find_container(options->container, pids);
    vec_each(operand, &options->operands) {
        long id;
        if (!text_parse_integer(*operand, 1, INT32_MAX, &id)) {
            log_error("`%s` is not a PID; find one with pgrep or ps", *operand);
            return false;
        }
        uint32_t pid = process_of_thread((uint32_t)id);
        vec_push(pids, pid ? pid : (uint32_t)id);
    }
    return true;
}

char *options_cgroup(const struct options *options)
{
    char *directory = cgroup_directory(options->cgroup);
    if (!directory)
        log_error(
            "%s is not a cgroup; give a directory under /sys/fs/cgroup, or a name from /proc/PID/cgroup",
            options->cgroup);
    return directory;
}
