#include "output/text/text_summary.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/text/text_stack.h"

#define SHOWN_KILLED 10
#define STACK_LINES 10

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

static void put_killed_process(const struct text_report *report, struct catalog *catalog,
                               const struct killed_process *process, enum style style)
{
    text_put_line(report, style, "heapwarden: %s, process %u, was killed by %s",
                  catalog_text(catalog, process->name), process->pid, text_signal(process->signal).text);
    if (process->stack)
        text_put_stack(report, catalog, process->stack, STACK_LINES);
}

/* A death is abnormal unless its signal is a request to end, such as SIGTERM. The abnormal ones come first,
 * and their number is returned. */
static size_t put_killed(const struct text_report *report, const struct model *model)
{
    size_t abnormal = 0, requested = 0;
    vec_each(process, &model->killed) {
        if (signal_asks_to_end(process->signal))
            continue;
        if (abnormal < SHOWN_KILLED)
            put_killed_process(report, model->catalog, process, STYLE_WARNING);
        abnormal++;
    }
    vec_each(process, &model->killed) {
        if (!signal_asks_to_end(process->signal))
            continue;
        if (abnormal + requested < SHOWN_KILLED)
            put_killed_process(report, model->catalog, process, STYLE_PLAIN);
        requested++;
    }
    return abnormal;
}

struct totals {
    size_t errors, warnings, suppressed;
    size_t abnormal_deaths, blind_spots;
    uint64_t lost_events;
    bool has_probes;
};

static const char *all_clear(const struct totals *totals)
{
    if (!totals->has_probes)
        return "no deadlock could be proved, which does not rule out a hang";
    if (totals->blind_spots || totals->lost_events)
        return "nothing wrong in what could be seen";
    return "no findings";
}

static void put_verdict(const struct text_report *report, const struct totals *totals)
{
    if (totals->errors || totals->warnings) {
        text_put(report, totals->errors ? STYLE_ERROR : STYLE_WARNING, "%zu error%s and %zu warning%s",
                 totals->errors, text_plural(totals->errors), totals->warnings,
                 text_plural(totals->warnings));
    } else if (totals->abnormal_deaths) {
        const char *subject = totals->abnormal_deaths == 1 ? "process was" : "processes were";
        const char *reason =
            totals->suppressed ? "every finding is suppressed" : "nothing that was seen explains it";
        text_put(report, STYLE_WARNING, "%zu %s killed, and %s", totals->abnormal_deaths, subject, reason);
    } else {
        text_put(report, STYLE_PLAIN, "%s", all_clear(totals));
    }
}

static void put_what_was_traced(const struct text_report *report, const struct model *model, bool has_probes)
{
    bool is_without_heap = model->session_flags & SESSION_WITHOUT_HEAP;
    if (has_probes && (model->events || !is_without_heap))
        text_put(report, STYLE_PLAIN, "; %" PRIu64 " %s", model->events,
                 model->events == 1 ? "allocation or free" : "allocations and frees");
    string_vec allocators = model_allocator_names(model);
    for (size_t i = 0; i < allocators.count; i++)
        text_put(report, STYLE_PLAIN, "%s%s", i ? ", " : " in ", allocators.items[i]);
    string_vec_free(&allocators);
}

static void put_what_is_missing(const struct text_report *report, const struct model *model,
                                const struct totals *totals)
{
    if (model->killed.count > SHOWN_KILLED)
        text_put(report, STYLE_PLAIN, "; --json lists all %zu that a signal ended", model->killed.count);
    if (totals->suppressed)
        text_put(report, STYLE_PLAIN, "; %zu suppressed", totals->suppressed);
    if (totals->lost_events)
        text_put(report, STYLE_WARNING, "; %" PRIu64 " events lost", totals->lost_events);
    if (totals->blind_spots)
        text_put(report, STYLE_WARNING, "; %zu blind spot%s, noted above", totals->blind_spots,
                 text_plural(totals->blind_spots));
}

void text_put_summary(const struct text_report *report, const struct analysis *analysis, bool has_probes,
                      size_t blind_spots)
{
    const struct model *model = analysis->model;
    size_t shown = analysis_count_findings(analysis, /*only_errors=*/false),
           errors = analysis_count_findings(analysis, /*only_errors=*/true);
    struct totals totals = {.errors = errors,
                            .warnings = shown - errors,
                            .suppressed = analysis->findings.in_order.count - shown,
                            .blind_spots = blind_spots,
                            .lost_events = model->lost,
                            .has_probes = has_probes};
    put_repeats(report, analysis);
    totals.abnormal_deaths = put_killed(report, model);
    /* The memory command does not look for bugs, so it gives no all-clear. */
    bool has_bad_news = shown || totals.abnormal_deaths || totals.lost_events;
    if (model->session_flags & SESSION_OF_MEMORY && !has_bad_news)
        return;
    text_put(report, STYLE_PLAIN, "heapwarden: ");
    put_verdict(report, &totals);
    put_what_was_traced(report, model, has_probes);
    put_what_is_missing(report, model, &totals);
    text_end_line(report);
    fflush(report->out);
}
