#include "output/text/text_growth.h"

#include "base/text.h"
#include "output/text/text_stack.h"

#define LINES_SHOWN 5
/* Each of these is one part in so many. Anything smaller is not shown. */
#define LEAST_NOTED_SHARE 10   /* of a line's growth */
#define LEAST_GROWTH_SHARE 100 /* of the largest line's growth */

/* From malloc, or NULL. */
static char *note_on_line(const struct entry *line)
{
    uint64_t least = MAX(line->value / LEAST_NOTED_SHARE, 1);
    if (line->copied >= least)
        return must_format("%s of it copied on write", text_bytes(line->copied).text);
    if (line->kept >= least)
        return must_copy(
            "its blocks stayed while allocations were traced; the size is an estimate from that");
    return NULL;
}

static void put_lines(const struct text_report *report, struct catalog *catalog, const entry_vec *lines,
                      bool wants_unproved, const char *indent, const char *title)
{
    bool has_title = false;
    vec_each(line, lines) {
        bool is_negligible = line->value < lines->items[0].value / LEAST_GROWTH_SHARE;
        if (is_negligible || line_is_unproved(line->value, line->first_written) != wants_unproved)
            continue;
        if (!has_title)
            text_put_line(report, STYLE_STRONG, "%s%s:", indent, title);
        has_title = true;
        char *note = note_on_line(line);
        text_put_entry(report, catalog, text_bytes(line->value).text, line->stack, note);
        free(note);
    }
}

void text_put_growth_lines(const struct text_report *report, struct catalog *catalog, const entry_vec *lines,
                           const char *indent, const char *title)
{
    put_lines(report, catalog, lines, /*wants_unproved=*/false, indent, title);
    put_lines(report, catalog, lines, /*wants_unproved=*/true, indent,
              "Heap pages, by the line that first wrote to them. Another line's blocks may be there now");
}

/* Groups the entries, and frees them. */
static void put_entries(const struct text_report *report, struct catalog *catalog, entry_vec *entries,
                        const char *title)
{
    entries_group(catalog, report->grouping, entries, LINES_SHOWN);
    text_put_growth_lines(report, catalog, entries, "", title);
    if (entries->count)
        text_end_line(report);
    vec_free(entries);
}

void text_put_growth(const struct text_report *report, const struct model *model,
                     const struct footprint *example)
{
    entry_vec entries = {0};
    vec_each(footprint, &model->footprints)
        if (example ? footprint_was_beside(example, *footprint) : !(*footprint)->has_ended)
            entries_add_growth(&entries, model->catalog, &(*footprint)->growth);
    put_entries(report, model->catalog, &entries, "What has come and stayed, by line");
}

static uint64_t latest_size(const struct footprint *footprint)
{
    return figures_bytes(&footprint->latest.figures, FIGURE_PART);
}

void text_put_spike(const struct text_report *report, const struct model *model)
{
    const struct footprint *highest = NULL;
    uint64_t height = 0;
    vec_each(entry, &model->footprints) {
        const struct footprint *footprint = *entry;
        if (footprint_has_spike(footprint) && footprint->peak.resident - latest_size(footprint) > height) {
            highest = footprint;
            height = footprint->peak.resident - latest_size(footprint);
        }
    }
    if (!highest)
        return;
    text_put(report, STYLE_STRONG, "%s, process %u, had a peak of %s while it was watched",
             catalog_text(model->catalog, highest->name), highest->pid,
             text_bytes(highest->peak.resident).text);
    if (highest->has_ended)
        text_put_line(report, STYLE_STRONG, ".");
    else
        text_put_line(report, STYLE_STRONG, ", %s more than now.", text_bytes(height).text);
    entry_vec entries = {0};
    entries_add_growth(&entries, model->catalog, &highest->peak.growth);
    put_entries(report, model->catalog, &entries, "What had come by then");
}
