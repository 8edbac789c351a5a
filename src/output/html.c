/* One offline page. It holds the data as JSON, and the scripts in page/ draw it with the DOM, never with
 * markup. */
#include <sys/wait.h>

#include "base/text.h"
#include "output/export.h"
#include "output/page_profile.h"
#include "output/source_text.h"
#include "output/words/finding_words.h"

#define INCLUDE(path) ".incbin \"" path "\"\n"
#define EMBED(name, files)                                                                                   \
    __asm__(".pushsection .rodata\n.globl " #name "\n" #name ":\n" files ".byte 0\n.popsection");            \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(page_style, INCLUDE("src/output/page/style.css"));
EMBED(page_library, INCLUDE(D3_SCRIPT));
EMBED(page_script, INCLUDE("src/output/page/basics.js") INCLUDE("src/output/page/findings.js")
                       INCLUDE("src/output/page/timeline.js") INCLUDE("src/output/page/flame.js")
                           INCLUDE("src/output/page/table.js") INCLUDE("src/output/page/main.js"));

/* One recording. */
struct run {
    uint32_t host, command, pid;
    uint64_t started_at, duration;
    bool has_ended, has_status;
    int status;
};

struct page {
    struct usage_history *history;
    VEC(struct run) runs;
};

static void *begin(FILE *out, const struct analysis *analysis)
{
    struct page *page = must_alloc(sizeof(*page));
    (void)out;
    page->history = usage_history_new(analysis->model);
    return page;
}

/* An older recording has no command, and the name of its first process stands in. */
static void take(void *state, const struct event *event)
{
    struct page *page = state;
    usage_history_take(page->history, event);
    if (event->type == EVENT_SESSION)
        vec_push(&page->runs, (struct run){event->session.host, .started_at = event->session.started_at,
                                           .has_status = !(event->flags & SESSION_WITHOUT_PROBES)});
    if (!page->runs.count)
        return;
    struct run *run = &page->runs.items[page->runs.count - 1];
    run->duration = event->time;
    if (event->type == EVENT_COMMAND || (event->type == EVENT_PROCESS && !run->pid)) {
        run->command = event->type == EVENT_COMMAND ? event->command.text : event->process.name;
        run->pid = event->type == EVENT_COMMAND ? event->command.pid : event->pid;
    } else if (event->type == EVENT_EXIT && event->pid == run->pid && !run->has_ended) {
        run->has_ended = true;
        run->status = (int)event->exit.status;
    }
}

static void fill_run(json_object *object, const struct catalog *catalog, const struct run *run)
{
    char *ending = !run->has_ended ? must_copy("it was still running at the end")
                   : WIFSIGNALED(run->status)
                       ? must_format("it was killed by %s", text_signal(WTERMSIG(run->status)).text)
                   : run->has_status ? must_format("it exited with status %d", WEXITSTATUS(run->status))
                                     : must_copy("it ended");
    json_add_text(object, "command", catalog_text(catalog, run->command));
    json_add_text(object, "host", catalog_text(catalog, run->host));
    json_add_number(object, "pid", run->pid);
    json_add_seconds(object, "started_at", run->started_at);
    json_add_seconds(object, "duration", run->duration);
    json_add_text(object, "ending", ending);
    free(ending);
}

static void mark_frames(json_object *frames, struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = stack_expand(catalog, stack);
    for (size_t i = 0; i < lines.count; i++) {
        json_object *frame = json_object_array_get_idx(frames, i);
        json_add_flag(frame, "own", line_is_own(catalog, &lines.items[i]));
    }
    vec_free(&lines);
}

static json_object *finding_for_page(struct catalog *catalog, const struct finding *finding)
{
    json_object *record = json_finding(catalog, finding), *steps = json_add_array(record, "steps");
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
        mark_frames(json_object_object_get(record, stack_role_keys[role]), catalog, stack->stack);
    }
    finding_words_free(&words);
    for (size_t i = 0; i < finding->blocked.count; i++)
        mark_frames(json_object_object_get(
                        json_object_array_get_idx(json_object_object_get(record, "blocked"), i), "stack"),
                    catalog, finding->blocked.items[i].stack);
    struct origin origin = stack_origin(catalog, finding_cause_stack(finding));
    char *source = origin.is_own ? source_text_of(catalog, finding->pid, &origin.line) : NULL;
    json_add_text(record, "at", origin.is_own ? origin_describe(catalog, &origin) : NULL);
    json_add_text(record, "source", source);
    free(source);
    return record;
}

static json_object *gather(const struct page *page, const struct analysis *analysis)
{
    json_object *data = json_summary(analysis), *findings = json_add_array(data, "list"),
                *runs = json_add_array(data, "runs");
    vec_each(finding, &analysis->findings.in_order)
        if (!(*finding)->is_suppressed)
            json_object_array_add(findings, finding_for_page(analysis->catalog, *finding));
    vec_each(run, &page->runs)
        fill_run(json_append_object(runs), analysis->catalog, run);
    json_add_flag(data, "is_of_growth", analysis->model->session_flags & SESSION_OF_MEMORY);
    usage_history_finish(page->history);
    page_add_profile(data, page->history);
    return data;
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    struct page *page = state;
    json_object *data = gather(page, analysis);
    fprintf(out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
            "'unsafe-inline'; script-src 'unsafe-inline'\">\n"
            "<meta name=\"viewport\" content=\"width=device-width\">\n<title>heapwarden "
            "report</title>\n<style>\n%s</style>\n"
            "<body>\n<script id=\"data\" type=\"application/json\">",
            page_style);
    /* Nothing in the data may close the element. */
    for (const char *text = json_compact(data); *text; text++) {
        if (*text == '<')
            fputs("\\u003c", out);
        else
            fputc(*text, out);
    }
    fprintf(out, "</script>\n<script>\n%s</script>\n<script>\n%s</script>\n</body>\n</html>\n", page_library,
            page_script);
    json_object_put(data);
    usage_history_free(page->history);
    vec_free(&page->runs);
    free(page);
}

const struct export_format export_html = {"html", .begin = begin, .take = take, .end = end};
