#include "cli/options.h"

#include <assert.h>
#include <string.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "model/grouping.h"
#include "recording/recorder.h"
#include "records.h"

/* Sets of commands that share options. */
#define TRACING (COMMAND_RUN | COMMAND_ATTACH)
#define ON_CORES (COMMAND_INSPECT | COMMAND_MEMORY) /* these take --core */
#define LIVE (TRACING | ON_CORES)                   /* these can look at running processes */
#define REPLAYING (COMMAND_REPORT | COMMAND_EXPORT)
#define REPORTING (LIVE | COMMAND_REPORT)
#define WITH_LEAKS (TRACING | COMMAND_INSPECT | REPLAYING)
#define SCOPED (COMMAND_ATTACH | COMMAND_WATCH) /* these can take a cgroup or the host */
#define ALL_COMMANDS (~0U)

#define FIELD(name) offsetof(struct options, name)

/* Each with the type of the member that it sets. */
enum value_kind {
    VALUE_NONE,     /* bool */
    VALUE_TEXT,     /* const char * */
    VALUE_TEXTS,    /* string_vec; the option may be repeated */
    VALUE_DURATION, /* uint64_t */
    VALUE_SIZE,     /* uint64_t */
    VALUE_INTEGER,  /* long */
    VALUE_PERCENT,  /* double */
    VALUE_GROUPING, /* int */
    VALUE_START,    /* struct heap_start */
    VALUE_LEAKS,    /* int; the value may be left out, so it can only follow a = */
};

struct option {
    const char *name;       /* without the dashes */
    const char *value_name; /* for the help */
    unsigned commands;
    enum value_kind kind;
    size_t field;         /* the offset of its member in struct options */
    const char *help;     /* NULL hides the option */
    uint64_t least, most; /* for a number; a duration or a size has no upper limit if `most` is 0 */
    char letter;          /* of its short form, if it has one */
};

static const struct option table[] = {
    {"json", "FILE", REPORTING | COMMAND_WATCH, VALUE_TEXT, FIELD(json),
     .help = "write JSON Lines too; - is stdout"},
    {"sarif", "FILE", REPORTING, VALUE_TEXT, FIELD(sarif),
     .help = "write the findings as SARIF too, for code scanning"},
    {"record", "FILE", LIVE, VALUE_TEXT, FIELD(record),
     .help = "write a recording for report and export; - is stdout"},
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
    {"light", NULL, TRACING, VALUE_NONE, FIELD(light),
     .help = "do not follow malloc and free: cheap enough for a job of days"},
    {"start-after", "TIME|imports", COMMAND_RUN, VALUE_START, FIELD(start_after),
     "be light until then, and trace in full from there on", .least = MILLISECOND},
    {"quick", NULL, COMMAND_MEMORY, VALUE_NONE, FIELD(quick),
     .help = "do not look for what holds the memory, which takes seconds in a large process"},
    {"no-probes", NULL, COMMAND_MEMORY, VALUE_NONE, FIELD(no_probes),
     .help = "never trace allocations, not even for a few seconds when the heap grows"},
    {"repeat", "N", COMMAND_RUN, VALUE_INTEGER, FIELD(repeat),
     "run CMD up to N times: until it has an error, and then to explain that", .least = 1, .most = 1000000},
    {"no-python", NULL, TRACING, VALUE_NONE, FIELD(no_python),
     .help = "keep Python frames out of allocation and free stacks"},
    {"guard", "PATTERN", TRACING, VALUE_TEXT, FIELD(guard),
     .help = "catch accesses beside blocks whose stack matches, or after their free"},
    {"guard-block", "BLOCK", TRACING, VALUE_TEXT, FIELD(guard_block),
     .help = "only for this block, as a finding's hint names it"},
    {"locals", NULL, COMMAND_INSPECT, VALUE_NONE, FIELD(locals),
     .help = "show simple values of Python's local variables, which may be secrets"},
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
    /* Between the pytest plugin and its tracer. */
    {"checkpoints", NULL, COMMAND_ATTACH, VALUE_NONE, FIELD(has_checkpoints), .help = NULL},
    /* For tests, which cannot wait as long as the default. */
    {"sentinel-life", "SECONDS", COMMAND_WATCH, VALUE_DURATION, FIELD(sentinel_life), .help = NULL},
    {"top", "SECONDS", TRACING, VALUE_DURATION, FIELD(top), "show the growing stacks this often",
     .least = 10 * MILLISECOND},
    {"html", "FILE", COMMAND_REPORT, VALUE_TEXT, FIELD(html), .help = "write one offline page too"},
    {"diff", "BEFORE", COMMAND_REPORT, VALUE_TEXT, FIELD(diff),
     .help = "show what has grown, and which findings are new, since this recording"},
    {"debug-dir", "DIR", REPLAYING | COMMAND_INSPECT, VALUE_TEXTS, FIELD(debug_directories),
     .help = "look here for symbols that the host lacked"},
    {"format", "F", COMMAND_EXPORT, VALUE_TEXT, FIELD(format),
     .help = "perfetto, chrome, pprof, pytorch, folded or jsonl"},
    {"output", "FILE", COMMAND_EXPORT, VALUE_TEXT, FIELD(output), "where to write; - is stdout",
     .letter = 'o'},
    {"help", NULL, ALL_COMMANDS, VALUE_NONE, FIELD(wants_help), "show this", .letter = 'h'},
};

static bool is_in_range(const struct option *option, uint64_t value)
{
    return value >= option->least && (!option->most || value <= option->most);
}

/* Each of the set_ functions returns NULL, or what is wrong with the value. That text is from malloc, and
 * reads on from the option's name. */

static char *set_flag(bool *field, const char *value)
{
    *field = true;
    return value ? must_copy("takes no value") : NULL;
}

static char *set_duration(uint64_t *field, const struct option *option, const char *value)
{
    if (text_parse_duration(value, field) && is_in_range(option, *field))
        return NULL;
    return must_format("needs a time of %llu ms or more, such as 5, 500ms or 2m, not `%s`",
                       option->least / MILLISECOND, value);
}

static char *set_size(uint64_t *field, const struct option *option, const char *value)
{
    if (text_parse_size(value, field) && is_in_range(option, *field))
        return NULL;
    if (!option->most)
        return must_format("needs a size from %s up, such as 64M, not `%s`", text_bytes(option->least).text,
                           value);
    return must_format("needs a size from %s to %s, such as 64M, not `%s`", text_bytes(option->least).text,
                       text_bytes(option->most).text, value);
}

static char *set_integer(long *field, const struct option *option, const char *value)
{
    long least = (long)option->least, most = (long)option->most;
    if (text_parse_integer(value, least, most, field))
        return NULL;
    return must_format("needs a whole number from %ld to %ld, not `%s`", least, most, value);
}

/* The value may be "1", "1%" or "1 %", and the field gets 0.01 for that. */
static char *set_percent(double *field, const char *value)
{
    char *end;
    *field = strtod(value, &end) / 100;
    bool has_number = end != value;
    bool ends_well = *end == '\0' || !strcmp(end + strspn(end, " "), "%");
    bool is_share = *field >= 0 && *field <= 1;
    if (has_number && ends_well && is_share)
        return NULL;
    return must_format("needs a percentage from 0 to 100, such as 1 or 0.5%%, not `%s`", value);
}

static char *set_grouping(int *field, const char *value)
{
    for (int grouping = 0; grouping < GROUPINGS; grouping++) {
        if (!strcasecmp(value, grouping_names[grouping])) {
            *field = grouping;
            return NULL;
        }
    }
    return must_format("needs line, function, module or stack, not `%s`", value);
}

static char *set_leaks(int *field, const char *value)
{
    if (value && strcasecmp(value, "unreachable") != 0)
        return must_format("takes no value but =unreachable, not `%s`", value);
    *field = value ? LEAKS_UNREACHABLE : LEAKS_ALL;
    return NULL;
}

static char *set_start(struct heap_start *field, const struct option *option, const char *value)
{
    *field = (struct heap_start){.kind = HEAP_START_AFTER_IMPORTS};
    if (!strcasecmp(value, "imports"))
        return NULL;
    field->kind = HEAP_START_AFTER_TIME;
    if (text_parse_duration(value, &field->delay) && is_in_range(option, field->delay))
        return NULL;
    return must_format("needs `imports` or a time, such as 30, 500ms or 2m, not `%s`", value);
}

static bool needs_value(const struct option *option)
{
    return option->kind != VALUE_NONE && option->kind != VALUE_LEAKS;
}

/* `value` is NULL if none was given. */
static char *set_value(struct options *options, const struct option *option, const char *value)
{
    assert(value || !needs_value(option));
    void *field = (char *)options + option->field;
    switch (option->kind) {
    case VALUE_NONE:
        return set_flag(field, value);
    case VALUE_TEXT:
        *(const char **)field = value;
        break;
    case VALUE_TEXTS:
        vec_push((string_vec *)field, must_copy(value));
        break;
    case VALUE_DURATION:
        return set_duration(field, option, value);
    case VALUE_SIZE:
        return set_size(field, option, value);
    case VALUE_INTEGER:
        return set_integer(field, option, value);
    case VALUE_PERCENT:
        return set_percent(field, value);
    case VALUE_GROUPING:
        return set_grouping(field, value);
    case VALUE_START:
        return set_start(field, option, value);
    case VALUE_LEAKS:
        return set_leaks(field, value);
    }
    return NULL;
}

/* By the first `length` bytes of `name`. NULL if the command has no such option. */
static const struct option *find_by_name(const struct command *command, const char *name, size_t length)
{
    for (const struct option *option = table; option < table + COUNT_OF(table); option++) {
        bool has_name = strlen(option->name) == length && !strncmp(option->name, name, length);
        if (has_name && (option->commands & command->id))
            return option;
    }
    return NULL;
}

static const struct option *find_by_letter(const struct command *command, char letter)
{
    assert(letter != '\0');
    for (const struct option *option = table; option < table + COUNT_OF(table); option++)
        if (option->letter == letter && (option->commands & command->id))
            return option;
    return NULL;
}

/* The word is --name, --name=VALUE, -x or -xVALUE. `*value` becomes the value in it, or NULL. */
static const struct option *find_option(const struct command *command, const char *word, const char **value)
{
    if (!text_starts_with(word, "--")) {
        const char *after_letter = word + strlen("-x");
        *value = *after_letter ? after_letter : NULL;
        return find_by_letter(command, word[1]);
    }
    const char *name = word + strlen("--");
    const char *equals = strchr(name, '=');
    *value = equals ? equals + 1 : NULL;
    return find_by_name(command, name, strcspn(name, "="));
}

/* Parses the option in the first of these words. Returns how many it has used, or 0 after logging what is
 * wrong. */
static size_t parse_option(struct options *options, char **words)
{
    const struct command *command = options->given_to;
    const char *value;
    const struct option *option = find_option(command, words[0], &value);
    if (!option) {
        log_error("%s has no option %s; `heapwarden %s --help` lists them", command->name, words[0],
                  command->name);
        return 0;
    }
    size_t used = 1;
    bool can_next_be_value = words[1] && !text_starts_with(words[1], "--");
    if (needs_value(option) && !value && can_next_be_value)
        value = words[used++];
    if (needs_value(option) && (!value || !*value)) {
        log_error("--%s needs a value: %s", option->name, option->value_name);
        return 0;
    }
    char *problem = set_value(options, option, value);
    if (!problem)
        return used;
    log_error("--%s %s", option->name, problem);
    free(problem);
    return 0;
}

/* Options may follow operands, except under `run`, where all from the first operand on is the command's. */
static bool parse_command_line(struct options *options)
{
    bool are_options_over = false;
    options->operands.count = 0;
    for (char **words = options->arguments; *words;) {
        size_t used = 1;
        bool looks_like_option = words[0][0] == '-' && strcmp(words[0], "-") != 0;
        if (are_options_over || !looks_like_option) {
            vec_push(&options->operands, words[0]);
            if (options->command == COMMAND_RUN)
                are_options_over = true;
        } else if (!strcmp(words[0], "--")) {
            are_options_over = true;
        } else {
            used = parse_option(options, words);
        }
        if (!used)
            return false;
        words += used;
    }
    return true;
}

/* Returns a copy without the double quotes around it, if it has any, which lasts as long as the
 * options do. */
static const char *keep_config_value(struct options *options, const char *value)
{
    size_t length = strlen(value);
    bool is_quoted = length >= 2 && value[0] == '"' && value[length - 1] == '"';
    char *copy = is_quoted ? must_format("%.*s", (int)length - 2, value + 1) : must_copy(value);
    vec_push(&options->config_values, copy);
    return copy;
}

/* Takes a line `name = value` of --config. Returns what is wrong with it, from malloc, or NULL. */
static char *take_config_line(void *context, char *line, size_t number)
{
    (void)number;
    struct options *options = context;
    char *equals = strchr(line, '=');
    if (!equals)
        return must_copy("expected `name = value`, such as `budget = 1%`");
    *equals = '\0';
    const char *value = keep_config_value(options, text_trim_comment(equals + 1));
    const char *name = text_trim(line);

    const struct option *option = find_by_name(options->given_to, name, strlen(name));
    if (!option || option->kind == VALUE_NONE || option->field == FIELD(config))
        return must_format("`%s` is no setting; `heapwarden %s --help` lists them", name,
                           options->given_to->name);
    if (!*value)
        return must_format("%s needs a value", option->name);
    char *detail = set_value(options, option, value);
    char *problem = detail ? must_format("%s %s", option->name, detail) : NULL;
    free(detail);
    return problem;
}

static struct options default_options(void)
{
    return (struct options){.hang_timeout = 5 * SECOND,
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
}

static uint64_t round_up_to_power_of_two(uint64_t size)
{
    uint64_t power = 1;
    while (power < size)
        power *= 2;
    return power;
}

/* Of options that several commands have. Each command checks its own. */
/* Returns one that needs the probes on malloc and free, or NULL. */
static const char *find_option_of_full_tracing(const struct options *options)
{
    if (options->start_after.kind != HEAP_START_AT_ONCE)
        return "--start-after";
    if (options->leaks != LEAKS_NONE)
        return "--leaks";
    if (options->guard || options->guard_block)
        return "--guard";
    return options->pool_files.count ? "--allocator" : NULL;
}

static bool check_combinations(const struct options *options)
{
    const char *of_full_tracing = find_option_of_full_tracing(options);
    if (options->light && of_full_tracing) {
        log_error("%s follows allocations, which --light does not; leave one of the two out",
                  of_full_tracing);
        return false;
    }
    if (options->container && (options->operands.count || options->core)) {
        log_error("--container stands for the container's PIDs; give no PID or --core beside it");
        return false;
    }
    if (options->repeat && (options->top || options->write_suppressions)) {
        log_error("--top and --write-suppressions are for a single run; leave them or --repeat out");
        return false;
    }
    if (options->record_limit && !options->record) {
        log_error("--record-limit needs --record FILE");
        return false;
    }
    return true;
}

bool options_parse(struct options *options, const struct command *command, char **arguments)
{
    *options = default_options();
    options->command = command->id;
    options->given_to = command;
    options->arguments = arguments;
    if (!parse_command_line(options))
        return false;
    /* The command line wins over the file that it names, so it is parsed once more after that. */
    if (options->config) {
        if (!file_read_lines(options->config, take_config_line, options) || !parse_command_line(options))
            return false;
    }
    /* With a NULL that is not counted, the operands can serve as an argv. */
    vec_push(&options->operands, NULL);
    options->operands.count--;
    /* The kernel takes no other size for a ring buffer. */
    options->buffer = round_up_to_power_of_two(options->buffer);
    return check_combinations(options) && filter_prepare(&options->filter);
}

void options_free(struct options *options)
{
    string_vec_free(&options->config_values);
    string_vec_free(&options->debug_directories);
    string_vec_free(&options->pool_files);
    string_vec_free(&options->own_patterns);
    vec_free(&options->operands);
}

static void print_option(FILE *out, const struct option *option)
{
    char *usage = NULL;
    if (option->letter)
        text_append(&usage, "-%c, ", option->letter);
    text_append(&usage, "--%s %s", option->name, option->value_name ? option->value_name : "");
    fprintf(out, "  %-26s %s\n", usage, option->help);
    free(usage);
}

void options_print_help(FILE *out, const struct command *command)
{
    fprintf(out, "Usage: heapwarden %s [OPTIONS] %s\n%s\n\n", command->name, command->operands,
            command->summary);
    for (const struct option *option = table; option < table + COUNT_OF(table); option++)
        if ((option->commands & command->id) && option->help)
            print_option(out, option);
}
