/* The page of `report --html`: one file that needs no network. It holds the data as JSON, and the scripts
 * beside this file draw it. They build DOM nodes and never markup, so that a target's text stays text.
 *
 * The words are those of the text report (output/text/transcript.h). The rest of the data is for what a text
 * cannot do: charts, drawings, and trees that open. */
#include "output/export/export.h"
#include "output/json/json_holders.h"
#include "output/page/page_devices.h"
#include "output/page/page_findings.h"
#include "output/page/page_recordings.h"
#include "output/page/page_text.h"

/* The assembler puts the files, one after the other, into a string of that name. */
#define INCLUDE(path) ".incbin \"" path "\"\n"
#define SCRIPT(name) INCLUDE("src/output/page/" name ".js")
#define EMBED(name, files)                                                                                   \
    __asm__(".pushsection .rodata\n.globl " #name "\n" #name ":\n" files ".byte 0\n.popsection");            \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(page_style, INCLUDE("src/output/page/style.css"));
EMBED(page_library, INCLUDE(D3_SCRIPT));
EMBED(page_script, SCRIPT("basics") SCRIPT("text") SCRIPT("findings") SCRIPT("holders") SCRIPT("chart")
                       SCRIPT("devices") SCRIPT("usage") SCRIPT("timeline") SCRIPT("flame") SCRIPT("table")
                           SCRIPT("profile") SCRIPT("main"));

struct page {
    struct transcript text;
    struct usage_history *history;
    struct device_histories devices;
};

static void *begin(FILE *out, const struct analysis *analysis)
{
    struct page *page = must_alloc(sizeof(*page));
    (void)out;
    page->history = usage_history_new(analysis);
    return page;
}

static struct transcript *transcript(void *state)
{
    return &((struct page *)state)->text;
}

static void take(void *state, const struct event *event)
{
    struct page *page = state;
    usage_history_take(page->history, event);
    device_histories_take(&page->devices, page->history->analysis->model, event);
}

/* Adds `holders`: for each process that has any, its `holder` records of the JSON report. */
static void add_holders(json_object *data, const struct model *model)
{
    json_object *processes = json_add_array(data, "holders");
    vec_each(entry, &model->footprints) {
        const struct footprint *footprint = *entry;
        if (!footprint->holders.holders.count)
            continue;
        json_object *process = json_append_object(processes);
        json_add_number(process, "pid", footprint->pid);
        json_add_text(process, "name", catalog_text(model->catalog, footprint->name));
        json_object *holders = json_add_array(process, "holders");
        vec_each(holder, &footprint->holders.holders)
            json_object_array_add(holders, json_holder(model->catalog, footprint, holder));
    }
}

static json_object *gather_data(struct page *page, const struct analysis *analysis)
{
    json_object *data = json_object_new_object();
    struct page_stacks stacks = page_stacks_open(data, analysis->catalog);
    usage_history_finish(page->history);
    page_add_text(data, &stacks, &page->text);
    page_add_findings(data, &stacks, analysis);
    page_add_recordings(data, &stacks, page->history);
    page_add_devices(data, &page->devices, analysis->model);
    add_holders(data, analysis->model);
    page_stacks_close(&stacks);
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
    transcript_free(&page->text);
    free(page);
}

const struct export_format export_html = {
    .name = "html", .begin = begin, .transcript = transcript, .take = take, .end = end};
