/* One offline page. It holds the data as JSON, and page.js draws it with the DOM, never with markup. */
#include "model/stack.h"
#include "output/export.h"
#include "output/json_report.h"

#define CHART_POINTS 1024
#define FLAME_STACKS 2000 /* for each measure */
#define FLAME_DEPTH 200

#define EMBED(name, path)                                                                                    \
    __asm__(".pushsection .rodata\n.globl " #name "\n" #name ": .incbin \"" path                             \
            "\"\n.byte 0\n.popsection");                                                                     \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(page_style, "src/output/page.css");
EMBED(page_script, "src/output/page.js");

static const enum measure flame_measures[] = {MEASURE_PEAK_BYTES, MEASURE_BYTES_IN_USE,
                                              MEASURE_BYTES_ALLOCATED, MEASURE_ALLOCATIONS};

/* The highest heap size in each step of time. Steps double when the points run out. */
struct chart {
    const struct model *model;
    uint64_t start; /* recordings follow each other */
    uint64_t step;
    size_t count;
    uint64_t points[CHART_POINTS];
};

static void *begin(FILE *out, const struct analysis *analysis)
{
    struct chart *chart = must_alloc(sizeof(*chart));
    (void)out;
    chart->model = analysis->model;
    chart->step = TICK;
    return chart;
}

static void take(void *state, const struct event *event)
{
    struct chart *chart = state;
    if (event->type == EVENT_SESSION)
        chart->start = chart->count * chart->step - event->time;
    while ((chart->start + event->time) / chart->step >= CHART_POINTS && chart->step < UINT64_MAX / 2) {
        for (size_t i = 0; i < CHART_POINTS; i++)
            chart->points[i] = i < CHART_POINTS / 2 ? MAX(chart->points[2 * i], chart->points[2 * i + 1]) : 0;
        chart->count = (chart->count + 1) / 2;
        chart->step *= 2;
    }
    /* The heap has had this size since the previous event. */
    size_t now = (chart->start + event->time) / chart->step;
    for (size_t i = chart->count ? chart->count - 1 : 0; i <= now; i++)
        chart->points[i] = MAX(chart->points[i], chart->model->history.profile.live.bytes);
    chart->count = MAX(chart->count, now + 1);
}

static json_object *finding_with_history(struct catalog *catalog, const struct finding *finding)
{
    json_object *record = json_finding(catalog, finding), *steps = json_add_array(record, "steps");
    for (size_t role = 0; role < STACK_ROLES; role++) {
        const struct finding_stack *stack = &finding->stacks[role];
        if (!stack->stack)
            continue;
        json_object *step = json_object_new_object();
        json_add_text(step, "key", stack_role_keys[role]);
        json_add_text(step, "title", stack->title);
        json_add_number(step, "tid", stack->tid);
        json_add_seconds(step, "time", stack->time);
        json_object_array_add(steps, step);
    }
    return record;
}

/* A row is a value, then indexes into the names, outermost first. */
static void add_flame_rows(json_object *rows, const struct model *model, enum measure measure,
                           json_object *names, struct map *indexes)
{
    ranking ranks = profile_rank(&model->history.profile, measure, SIZE_MAX);
    uint64_t rest = 0;
    for (size_t at = FLAME_STACKS; at < ranks.count; at++)
        rest += ranks.items[at].value;
    for (size_t at = 0; at < MIN(ranks.count, FLAME_STACKS + 1); at++) {
        json_object *row = json_object_new_array();
        json_object_array_add(row, json_object_new_uint64(at < FLAME_STACKS ? ranks.items[at].value : rest));
        stack_lines lines = stack_expand(model->catalog, at < FLAME_STACKS ? ranks.items[at].site->stack : 0);
        for (size_t i = MIN(lines.count, FLAME_DEPTH); i--;) {
            struct map_entry *entry = map_put(indexes, (uintptr_t)lines.items[i].function);
            if (!entry->value) {
                json_object_array_add(names, json_text(lines.items[i].function));
                entry->value = indexes->count;
            }
            json_object_array_add(row, json_object_new_uint64(entry->value - 1));
        }
        json_object_array_add(rows, row);
        vec_free(&lines);
    }
    vec_free(&ranks);
}

static json_object *gather(const struct chart *chart, const struct analysis *analysis)
{
    json_object *data = json_summary(analysis), *findings = json_add_array(data, "list"),
                *points = json_add_array(data, "heap");
    json_object *names = json_add_array(data, "names");
    struct map indexes = {0};
    vec_each(finding, &analysis->findings.in_order)
        if (!(*finding)->is_suppressed)
            json_object_array_add(findings, finding_with_history(analysis->catalog, *finding));
    for (size_t i = 0; i < chart->count; i++)
        json_object_array_add(points, json_object_new_uint64(chart->points[i]));
    json_add_seconds(data, "step", chart->step);
    for (size_t i = 0; i < COUNT_OF(flame_measures); i++)
        add_flame_rows(json_add_array(data, measure_names[flame_measures[i]]), analysis->model,
                       flame_measures[i], names, &indexes);
    map_free(&indexes);
    return data;
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    json_object *data = gather(state, analysis);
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
    fprintf(out, "</script>\n<script>\n%s</script>\n</body>\n</html>\n", page_script);
    json_object_put(data);
    free(state);
}

const struct export_format export_html = {"html", .begin = begin, .take = take, .end = end};
