/* The page of `report --html`: one file that needs no network. It holds the data as JSON, and the scripts
 * beside this file draw it. They build DOM nodes and never markup, so that a target's text stays text. */
#include <sys/wait.h>

#include "base/text.h"
#include "output/export/export.h"
#include "output/page/page_devices.h"
#include "output/page/page_profile.h"
#include "output/source_text.h"
#include "output/words/finding_words.h"

/* The assembler puts the files, one after the other, into a string of that name. */
#define INCLUDE(path) ".incbin \"" path "\"\n"
#define EMBED(name, files)                                                                                   \
    __asm__(".pushsection .rodata\n.globl " #name "\n" #name ":\n" files ".byte 0\n.popsection");            \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(page_style, INCLUDE("src/output/page/style.css"));
EMBED(page_library, INCLUDE(D3_SCRIPT));
EMBED(page_script, INCLUDE("src/output/page/basics.js") INCLUDE("src/output/page/findings.js")
                       INCLUDE("src/output/page/timeline.js") INCLUDE("src/output/page/flame.js")
                           INCLUDE("src/output/page/table.js") INCLUDE("src/output/page/devices.js")
                               INCLUDE("src/output/page/main.js"));

/* One recording. */
struct run {
    uint32_t host, command; /* texts */
    uint32_t pid;           /* of the process that the command has started */
    uint64_t started_at, duration;
    bool has_ended;
    bool has_exit_code; /* a session without probes learns only of signals */
    int status;         /* as wait() gives it */
};

struct page {
    struct usage_history *history;
    struct device_histories devices;
    VEC(struct run) runs;
};

static void *begin(FILE *out, const struct analysis *analysis)
{
    struct page *page = must_alloc(sizeof(*page));
    (void)out;
    page->history = usage_history_new(analysis->model);
    return page;
}

static void update_run(struct run *run, const struct event *event)
{
    run->duration = event->time;
    if (event->type == EVENT_COMMAND) {
        run->command = event->command.text;
        run->pid = event->command.pid;
    } else if (event->type == EVENT_PROCESS && !run->pid) {
        /* Some recordings have no command, and then the name of the first process stands in. */
        run->command = event->process.name;
        run->pid = event->pid;
    } else if (event->type == EVENT_EXIT && event->pid == run->pid && !run->has_ended) {
        run->has_ended = true;
        run->status = (int)event->exit.status;
    }
}

static void take(void *state, const struct event *event)
{
    struct page *page = state;
    usage_history_take(page->history, event);
    device_histories_take(&page->devices, page->history->model, event);
    if (event->type == EVENT_SESSION) {
        struct run run = {.host = event->session.host,
                          .started_at = event->session.started_at,
                          .has_exit_code = !(event->flags & SESSION_WITHOUT_PROBES)};
        vec_push(&page->runs, run);
    }
    if (page->runs.count)
        update_run(&page->runs.items[page->runs.count - 1], event);
}

/* From malloc. */
static char *describe_ending(const struct run *run)
{
    if (!run->has_ended)
        return must_copy("it was still running at the end");
    if (WIFSIGNALED(run->status))
        return must_format("it was killed by %s", text_signal(WTERMSIG(run->status)).text);
    if (run->has_exit_code)
        return must_format("it exited with status %d", WEXITSTATUS(run->status));
    return must_copy("it ended");
}

static void fill_run(json_object *object, const struct catalog *catalog, const struct run *run)
{
    char *ending = describe_ending(run);
    json_add_text(object, "command", catalog_text(catalog, run->command));
    json_add_text(object, "host", catalog_text(catalog, run->host));
    json_add_number(object, "pid", run->pid);
    json_add_seconds(object, "started_at", run->started_at);
    json_add_seconds(object, "duration", run->duration);
    json_add_text(object, "ending", ending);
    free(ending);
}

/* `frames` is the stack as json_stack() has made it. */
static void mark_own_frames(json_object *frames, struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = stack_expand(catalog, stack);
    for (size_t i = 0; i < lines.count; i++) {
        json_object *frame = json_object_array_get_idx(frames, i);
        json_add_flag(frame, "own", line_is_own(catalog, &lines.items[i]));
    }
    vec_free(&lines);
}

/* A step is one of the finding's stacks, with its title and its moment. */
static void add_steps(json_object *record, struct catalog *catalog, const struct finding *finding)
{
    json_object *steps = json_add_array(record, "steps");
    struct finding_words words = finding_words_of(catalog, finding);
    for (enum stack_role role = 0; role < STACK_ROLES; role++) {
        const struct finding_stack *stack = &finding->stacks[role];
        if (!stack->stack)
            continue;
        json_object *step = json_append_object(steps);
        json_add_text(step, "key", stack_role_keys[role]);
        json_add_text(step, "title", words.titles[role]);
        json_add_number(step, "tid", stack->tid);
        json_add_seconds(step, "time", stack->time);
        json_add_flag(step, "is_cause", role == finding_cause_role(finding));
        mark_own_frames(json_object_object_get(record, stack_role_keys[role]), catalog, stack->stack);
    }
    finding_words_free(&words);
}

static void add_own_line(json_object *record, struct catalog *catalog, const struct finding *finding)
{
    struct origin origin = stack_origin(catalog, finding_cause_stack(finding));
    if (!origin.is_own)
        return;
    char *source = source_text_of(catalog, finding->pid, &origin.line);
    json_add_text(record, "at", origin_describe(catalog, &origin));
    json_add_text(record, "source", source);
    free(source);
}

/* The record of the JSON report, and what the page shows beyond that. */
static json_object *finding_for_page(struct catalog *catalog, const struct finding *finding)
{
    json_object *record = json_finding(catalog, finding);
    add_steps(record, catalog, finding);
    json_object *blocked = json_object_object_get(record, "blocked");
    for (size_t i = 0; i < finding->blocked.count; i++) {
        json_object *thread = json_object_array_get_idx(blocked, i);
        mark_own_frames(json_object_object_get(thread, "stack"), catalog, finding->blocked.items[i].stack);
    }
    json_object *related = json_object_object_get(record, "related");
    for (size_t i = 0; i < finding->related.count; i++) {
        json_object *thread = json_object_array_get_idx(related, i);
        mark_own_frames(json_object_object_get(thread, "stack"), catalog, finding->related.items[i].stack);
    }
    for (size_t i = 0; i < finding->blocked_tasks.tasks.count; i++) {
        json_object *task = json_object_array_get_idx(blocked, finding->blocked.count + i);
        mark_own_frames(json_object_object_get(task, "stack"), catalog,
                        finding->blocked_tasks.tasks.items[i].stack);
    }
    add_own_line(record, catalog, finding);
    return record;
}

static json_object *gather_data(const struct page *page, const struct analysis *analysis)
{
    json_object *data = json_summary(analysis);
    json_object *findings = json_add_array(data, "list");
    json_object *runs = json_add_array(data, "runs");
    vec_each(finding, &analysis->findings.in_order)
        if (!(*finding)->is_suppressed)
            json_object_array_add(findings, finding_for_page(analysis->catalog, *finding));
    vec_each(run, &page->runs)
        fill_run(json_append_object(runs), analysis->catalog, run);
    json_add_flag(data, "is_of_growth", model_profile_is_of_growth(analysis->model));
    usage_history_finish(page->history);
    page_add_profile(data, page->history);
    return data;
}

/* A `<` is escaped, so that no text of a target's can close the script element. */
static void put_data(FILE *out, json_object *data)
{
    for (const char *text = json_compact(data); *text; text++) {
        if (*text == '<')
            fputs("\\u003c", out);
        else
            fputc(*text, out);
    }
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    struct page *page = state;
    json_object *data = gather_data(page, analysis);
    page_add_devices(data, &page->devices, analysis->model);
    fprintf(out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
            "'unsafe-inline'; script-src 'unsafe-inline'\">\n"
            "<meta name=\"viewport\" content=\"width=device-width\">\n<title>heapwarden "
            "report</title>\n<style>\n%s</style>\n"
            "<body>\n<script id=\"data\" type=\"application/json\">",
            page_style);
    put_data(out, data);
    fprintf(out, "</script>\n<script>\n%s</script>\n<script>\n%s</script>\n</body>\n</html>\n", page_library,
            page_script);
    json_object_put(data);
    usage_history_free(page->history);
    vec_free(&page->runs);
    free(page);
}

const struct export_format export_html = {.name = "html", .begin = begin, .take = take, .end = end};
