#include "output/text_report.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "model/stack.h"

#define NAME_LIMIT 100
#define MAIN_STACK_LINES 48
#define OTHER_STACK_LINES 24
#define SHOWN_THREAD_IDS 6
#define SHOWN_KILLED 10
#define INNERMOST_KEPT 3

struct text_report text_report_to(FILE *out)
{
    const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return (struct text_report){out, isatty(fileno(out)) && !(no_colour && *no_colour) &&
                                         !(terminal && !strcmp(terminal, "dumb"))};
}

void text_put(const struct text_report *report, enum style style, const char *format, ...)
{
    static const char *const codes[] = {[STYLE_STRONG] = "1",
                                        [STYLE_FAINT] = "2",
                                        [STYLE_ERROR] = "1;31",
                                        [STYLE_WARNING] = "1;33",
                                        [STYLE_HINT] = "32"};
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments), *printable = text_printable(text);
    va_end(arguments);
    if (report->has_colour && style)
        fprintf(report->out, "\033[%sm%s\033[0m", codes[style], printable);
    else
        fputs(printable, report->out);
    free(printable);
    free(text);
}

void text_end_line(const struct text_report *report)
{
    fputc('\n', report->out);
}

static void put_line(const struct text_report *report, const struct stack_line *line, size_t number)
{
    char *name = text_shorten_templates(line->function, NAME_LIMIT);
    text_put(report, STYLE_FAINT, "    #%-2zu ", number);
    text_put(report, is_runtime_code(line->module_flags, line->roles) ? STYLE_PLAIN : STYLE_STRONG, "%s",
             name);
    if (*line->file)
        text_put(report, STYLE_PLAIN, " %s:%u", line->file, line->line);
    if (line->roles & FRAME_PYTHON)
        text_put(report, STYLE_FAINT, " (Python)");
    else if (line->is_inlined)
        text_put(report, STYLE_FAINT, " (inlined)");
    else if (line->is_named)
        text_put(report, STYLE_FAINT, " (%s+0x%" PRIx64 ")", text_basename(line->module), line->offset);
    if (line->roles & (FRAME_GUESSED | FRAME_SIGNAL))
        text_put(report, STYLE_FAINT, line->roles & FRAME_SIGNAL ? " (a signal came here)" : " (guessed)");
    text_end_line(report);
    free(name);
}

/* Where Python frames say what the interpreter was doing, its own frames say nothing. */
static bool is_folded(const struct stack_line *line, bool has_python)
{
    return has_python && line->module_flags & MODULE_INTERPRETER;
}

void text_put_stack(const struct text_report *report, struct catalog *catalog, uint32_t stack, size_t limit)
{
    stack_lines lines = stack_expand(catalog, stack);
    bool has_python = stack_find_role(catalog, stack, FRAME_PYTHON);
    size_t shown = 0, left_out = 0;
    /* Unless it has crashed right there. */
    size_t kept = lines.count && is_folded(lines.items, has_python) ? INNERMOST_KEPT : 0;
    vec_each(line, &lines) {
        if (line >= lines.items + kept && is_folded(line, has_python))
            continue;
        if (shown++ < limit)
            put_line(report, line, (size_t)(line - lines.items));
        else
            left_out++;
    }
    if (left_out) {
        text_put(report, STYLE_FAINT, "        and %zu more", left_out);
        text_end_line(report);
    }
    vec_free(&lines);
}

static bool is_shown_elsewhere(const struct finding *finding, size_t role)
{
    uint32_t stack = finding->stacks[role].stack;
    vec_each(thread, &finding->blocked)
        if (thread->stack == stack)
            return true;
    return role != STACK_MAIN && (role == STACK_WRITE || finding->kind == FINDING_LEAK);
}

static void put_stacks(const struct text_report *report, struct catalog *catalog,
                       const struct finding *finding)
{
    for (size_t role = 0; role < STACK_ROLES; role++) {
        const struct finding_stack *stack = &finding->stacks[role];
        if (!stack->stack || is_shown_elsewhere(finding, role))
            continue;
        text_end_line(report);
        text_put(report, STYLE_STRONG, "  %s here", stack->title);
        if (stack->tid)
            text_put(report, STYLE_PLAIN, " (thread %u)", stack->tid);
        text_put(report, STYLE_STRONG, ":");
        text_end_line(report);
        text_put_stack(report, catalog, stack->stack,
                       role == STACK_MAIN ? MAIN_STACK_LINES : OTHER_STACK_LINES);
    }
}

static void put_threads(const struct text_report *report, struct catalog *catalog,
                        const struct finding *finding)
{
    vec_each(thread, &finding->blocked) {
        text_end_line(report);
        text_put(report, STYLE_STRONG, "  Thread %u stands here:", thread->tid);
        text_end_line(report);
        text_put_stack(report, catalog, thread->stack, MAIN_STACK_LINES);
    }
    if (finding->bystanders.count)
        text_end_line(report);
    vec_each(group, &finding->bystanders) {
        text_put(report, STYLE_FAINT, "  %zu other thread%s in %s (", group->tids.count,
                 text_plural(group->tids.count), stack_culprit(catalog, group->first.stack));
        for (size_t i = 0; i < MIN(group->tids.count, SHOWN_THREAD_IDS); i++)
            text_put(report, STYLE_FAINT, "%s%u", i ? ", " : "", group->tids.items[i]);
        text_put(report, STYLE_FAINT, "%s)", group->tids.count > SHOWN_THREAD_IDS ? ", ..." : "");
        text_end_line(report);
    }
}

static void put_headline(const struct text_report *report, const struct catalog *catalog,
                         const struct finding *finding)
{
    const struct finding_kind_info *kind = &finding_kinds[finding->kind];
    text_end_line(report);
    text_put(report, kind->is_error ? STYLE_ERROR : STYLE_WARNING,
             "heapwarden: %s: %s:", kind->is_error ? "ERROR" : "WARNING", kind->name);
    text_put(report, STYLE_STRONG, " %s", finding->message);
    text_end_line(report);
    text_put(report, STYLE_PLAIN, "  ");
    if (finding->pid)
        text_put(report, STYLE_PLAIN, "%s, process %u, ", catalog_text(catalog, finding->process_name),
                 finding->pid);
    vec_each(label, &finding->labels)
        text_put(report, STYLE_PLAIN, "%s, ", catalog_text(catalog, *label));
    if (finding->address)
        text_put(report, STYLE_PLAIN, "address 0x%" PRIx64 ", ", finding->address);
    text_put(report, STYLE_PLAIN, "fingerprint %016" PRIx64, finding->fingerprint);
    text_end_line(report);
}

static void put_damaged_bytes(const struct text_report *report, const char *hex)
{
    enum {
        LEAST_TEXT = 4
    };
    char *text = must_alloc(strlen(hex) + 1);
    size_t length = 0;
    text_put(report, STYLE_PLAIN, "  The damaged bytes:");
    for (size_t at = 0; at + 1 < strlen(hex); at += 2) {
        int byte = (int)strtol((char[]){hex[at], hex[at + 1], 0}, NULL, 16);
        text_put(report, STYLE_PLAIN, " %.2s", hex + at);
        if (2 * length == at && isprint(byte))
            text[length++] = (char)byte;
    }
    if (length >= LEAST_TEXT)
        text_put(report, STYLE_PLAIN, " (\"%s\")", text);
    text_end_line(report);
    free(text);
}

static void put_sentence(const struct text_report *report, const char *label, const char *sentence)
{
    if (!sentence)
        return;
    text_put(report, STYLE_PLAIN, "  %s: %s", label, sentence);
    text_end_line(report);
}

static void put_finding(const struct text_report *report, struct catalog *catalog,
                        const struct finding *finding)
{
    put_headline(report, catalog, finding);
    put_sentence(report, "Evidence", finding->evidence);
    if (finding->damaged_bytes)
        put_damaged_bytes(report, finding->damaged_bytes);
    put_sentence(report, "A second cause fits", finding->other_cause);
    if (finding->chain.count)
        text_end_line(report);
    for (size_t i = 0; i < finding->chain.count; i++) {
        text_put(report, STYLE_PLAIN, "  %zu. %s", i + 1, finding->chain.items[i]);
        text_end_line(report);
    }
    put_stacks(report, catalog, finding);
    put_threads(report, catalog, finding);
    text_end_line(report);
    text_put(report, STYLE_HINT, "  Hint: %s", finding->hint);
    text_end_line(report);
    text_end_line(report);
}

/* In one write, so that a target's output does not land in the middle. */
void text_put_finding(const struct text_report *report, struct catalog *catalog,
                      const struct finding *finding)
{
    char *text;
    size_t size;
    struct text_report buffered = {open_memstream(&text, &size), report->has_colour};
    put_finding(buffered.out ? &buffered : report, catalog, finding);
    if (buffered.out && !fclose(buffered.out)) {
        fwrite(text, 1, size, report->out);
        free(text);
    }
    fflush(report->out);
}

static void put_repeats(const struct text_report *report, const struct analysis *analysis)
{
    vec_each(entry, &analysis->findings.in_order) {
        const struct finding *finding = *entry;
        if (finding->is_suppressed || finding->count < 2)
            continue;
        text_put(report, STYLE_PLAIN, "heapwarden: %s %016" PRIx64 " was seen %" PRIu64 " times",
                 finding_kinds[finding->kind].name, finding->fingerprint, finding->count);
        for (size_t i = 0; finding->hosts.count > 1 && i < finding->hosts.count; i++)
            text_put(report, STYLE_PLAIN, "%s%s", i ? ", " : ", on ",
                     catalog_text(analysis->catalog, finding->hosts.items[i]));
        text_end_line(report);
    }
}

/* These ask a program to end, as every pipeline and service manager does. */
static bool is_request_to_end(uint32_t signal)
{
    return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGPIPE;
}

/* Returns how many died violently. Those come first. */
static size_t put_killed(const struct text_report *report, const struct model *model)
{
    size_t violent = 0, shown = 0;
    for (int is_request = 0; is_request < 2; is_request++) {
        vec_each(process, &model->killed) {
            if (is_request_to_end(process->signal) != is_request)
                continue;
            violent += !is_request;
            if (shown++ >= SHOWN_KILLED)
                continue;
            text_put(report, is_request ? STYLE_PLAIN : STYLE_WARNING,
                     "heapwarden: %s, process %u, was killed by %s",
                     catalog_text(model->catalog, process->name), process->pid,
                     text_signal(process->signal).text);
            text_end_line(report);
            if (process->stack)
                text_put_stack(report, model->catalog, process->stack, OTHER_STACK_LINES);
        }
    }
    return violent;
}

void text_put_summary(const struct text_report *report, const struct analysis *analysis, bool has_probes)
{
    const struct model *model = analysis->model;
    size_t all = analysis_count_findings(analysis, false), errors = analysis_count_findings(analysis, true);
    size_t suppressed = analysis->findings.in_order.count - all, blind_spots = model->blind_spots.count;
    put_repeats(report, analysis);
    size_t violent_deaths = put_killed(report, model);
    text_put(report, STYLE_PLAIN, "heapwarden: ");
    if (all)
        text_put(report, errors ? STYLE_ERROR : STYLE_WARNING, "%zu error%s and %zu warning%s", errors,
                 text_plural(errors), all - errors, text_plural(all - errors));
    else if (violent_deaths)
        text_put(report, STYLE_WARNING, "%zu process%s killed, and nothing that was seen explains it",
                 violent_deaths, violent_deaths == 1 ? " was" : "es were");
    else
        text_put(report, STYLE_PLAIN,
                 blind_spots || model->lost ? "nothing wrong in what could be seen"
                 : has_probes               ? "no findings"
                                            : "no hang found");
    if (has_probes)
        text_put(report, STYLE_PLAIN, "; %" PRIu64 " allocations and frees", model->events);
    string_vec allocators = model_allocator_names(model);
    vec_each(name, &allocators)
        text_put(report, STYLE_PLAIN, "%s%s", name == allocators.items ? " in " : ", ", *name);
    string_vec_free(&allocators);
    if (model->killed.count > SHOWN_KILLED)
        text_put(report, STYLE_PLAIN, "; --json lists all %zu that a signal ended", model->killed.count);
    if (suppressed)
        text_put(report, STYLE_PLAIN, "; %zu suppressed", suppressed);
    if (model->lost)
        text_put(report, STYLE_WARNING, "; %" PRIu64 " events lost", model->lost);
    if (blind_spots)
        text_put(report, STYLE_WARNING, "; %zu blind spot%s, noted above", blind_spots,
                 text_plural(blind_spots));
    text_end_line(report);
    fflush(report->out);
}
