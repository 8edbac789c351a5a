#include "output/text_summary.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/text_stack.h"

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

/* Returns how many died violently. Those come first. */
static size_t put_killed(const struct text_report *report, const struct model *model)
{
    size_t violent = 0, shown = 0;
    for (int is_request = 0; is_request < 2; is_request++) {
        vec_each(process, &model->killed) {
            if (signal_asks_to_end(process->signal) != is_request)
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
                text_put_stack(report, model->catalog, process->stack, STACK_LINES);
        }
    }
    return violent;
}

void text_put_summary(const struct text_report *report, const struct analysis *analysis, bool has_probes,
                      size_t blind_spots)
{
    const struct model *model = analysis->model;
    size_t all = analysis_count_findings(analysis, false), errors = analysis_count_findings(analysis, true);
    size_t suppressed = analysis->findings.in_order.count - all;
    put_repeats(report, analysis);
    size_t violent_deaths = put_killed(report, model);
    if (model->session_flags & SESSION_OF_MEMORY && !all && !violent_deaths && !model->lost)
        return;
    text_put(report, STYLE_PLAIN, "heapwarden: ");
    if (all)
        text_put(report, errors ? STYLE_ERROR : STYLE_WARNING, "%zu error%s and %zu warning%s", errors,
                 text_plural(errors), all - errors, text_plural(all - errors));
    else if (violent_deaths)
        text_put(report, STYLE_WARNING, "%zu process%s killed, and %s", violent_deaths,
                 violent_deaths == 1 ? " was" : "es were",
                 suppressed ? "every finding is suppressed" : "nothing that was seen explains it");
    else
        text_put(report, STYLE_PLAIN,
                 !has_probes                  ? "no deadlock could be proved, which does not rule out a hang"
                 : blind_spots || model->lost ? "nothing wrong in what could be seen"
                                              : "no findings");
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
