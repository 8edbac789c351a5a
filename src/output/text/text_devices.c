#include "output/text/text_devices.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/device_figures.h"
#include "output/text/text_stack.h"

#define LINES_SHOWN 5
#define LINES_SHOWN_NOW 3
/* The ranks of a job are alike, so only so many devices get their lines, and only so many get their totals.
 */
#define DEVICES_WITH_LINES 2
#define DEVICES_SHOWN 16
/* A line is shown only if it has at least one part in so many of the largest line's bytes. */
#define LEAST_SHARE_DIVISOR 100

static void put_amount(const struct text_report *report, uint64_t bytes, const char *what)
{
    if (!bytes)
        return;
    text_put(report, STYLE_STRONG, "  %10s", text_bytes(bytes).text);
    text_put_line(report, STYLE_PLAIN, "  %s", what);
}

static void put_unfollowed(const struct text_report *report, uint64_t bytes)
{
    put_amount(report, bytes, "allocated before the tracing, by lines that are not known");
}

static void put_line(const struct text_report *report, struct catalog *catalog,
                     const struct device_line *line)
{
    char *note = must_format("%" PRIu64 " block%s", line->held.blocks, text_plural(line->held.blocks));
    if (line->grown)
        text_append(&note, "; %s is left from earlier steps", text_bytes(line->grown).text);
    text_put_entry(report, catalog, text_bytes(line->held.bytes).text, line->stack, note);
    free(note);
}

void text_put_refusal(const struct text_report *report, struct catalog *catalog,
                      const struct device_refusal *refusal)
{
    text_end_line(report);
    text_put_line(report, STYLE_STRONG, "  On %s at that moment, %s was allocated%s",
                  catalog_text(catalog, refusal->request.device_refusal.name),
                  text_bytes(refusal->allocated).text, refusal->allocated ? ":" : ".");
    bool has_shown_growth = false;
    vec_each(line, &refusal->lines) {
        if (line->held.bytes < refusal->lines.items[0].held.bytes / LEAST_SHARE_DIVISOR)
            break;
        put_line(report, catalog, line);
        has_shown_growth |= line->stack == refusal->fastest_growing.stack;
    }
    if (refusal->cause == REFUSAL_GROWTH && !has_shown_growth)
        put_line(report, catalog, &refusal->fastest_growing);
    put_unfollowed(report, refusal->unfollowed);
    put_amount(report, refusal->unused, "more was reserved but unused");
    put_amount(report, refusal->outside, "more was taken outside the framework");
}

static void put_lines(const struct text_report *report, struct catalog *catalog,
                      const struct profile *profile, enum measure measure, size_t limit)
{
    entry_vec entries = profile_entries(catalog, report->grouping, profile, measure, limit);
    vec_each(entry, &entries)
        if (entry->value >= entries.items[0].value / LEAST_SHARE_DIVISOR)
            text_put_entry(report, catalog, text_bytes(entry->value).text, entry->stack, NULL);
    vec_free(&entries);
}

static void put_totals(const struct text_report *report, const struct catalog *catalog,
                       const struct device *device)
{
    uint64_t outside = device->outside.profile.live.bytes;
    text_put(report, STYLE_STRONG, "Device %s", catalog_text(catalog, device->name));
    text_put(report, STYLE_PLAIN, " in %s (%u): ", catalog_text(catalog, device->process_name), device->pid);
    if (!device->allocator) {
        text_put_line(report, STYLE_PLAIN, "%s taken from the driver, peak %s", text_bytes(outside).text,
                      text_bytes(device_peak_bytes(device)).text);
        return;
    }
    text_put(report, STYLE_PLAIN, "%s allocated, peak %s", text_bytes(device->allocated).text,
             text_bytes(device->peak).text);
    if (device->is_reserved_known)
        text_put(report, STYLE_PLAIN, "; %s reserved but unused",
                 text_bytes(device_unused_bytes(device)).text);
    if (outside)
        text_put(report, STYLE_PLAIN, "; %s taken outside %s", text_bytes(outside).text,
                 catalog_allocator_name(catalog, device->allocator));
    text_end_line(report);
}

static void put_details(const struct text_report *report, struct catalog *catalog,
                        const struct device *device)
{
    const struct profile *profile = device_main_profile(device);
    uint64_t live = device->allocator ? device->allocated : profile->live.bytes;
    uint64_t peak = device_peak_bytes(device);
    if (peak > live) {
        text_put_line(report, STYLE_STRONG, "  At the peak:");
        put_lines(report, catalog, profile, MEASURE_PEAK_BYTES, LINES_SHOWN);
        put_unfollowed(report, device->unfollowed_at_peak);
    }
    if (live > peak / LEAST_SHARE_DIVISOR) {
        text_put_line(report, STYLE_STRONG, "  At the end:");
        put_lines(report, catalog, profile, MEASURE_BYTES_IN_USE, LINES_SHOWN);
        put_unfollowed(report, device_unfollowed_bytes(device));
    }
    bool has_outside = device->outside.profile.live.bytes > 0;
    if (device->allocator && has_outside) {
        text_put_line(report, STYLE_STRONG, "  Taken from the driver, outside %s:",
                      catalog_allocator_name(catalog, device->allocator));
        put_lines(report, catalog, &device->outside.profile, MEASURE_BYTES_IN_USE, LINES_SHOWN);
    }
    if (!device->allocator || has_outside)
        text_put_line(
            report, STYLE_FAINT,
            "  That is all that is known: if a library keeps a pool in that memory, its use is unseen.");
}

/* Such a finding has shown the device's lines already. */
static bool has_fatal_refusal(const struct analysis *analysis, const struct device *device)
{
    vec_each(entry, &analysis->findings.in_order) {
        const struct finding *finding = *entry;
        bool is_fatal_refusal = finding->kind == FINDING_DEVICE_OUT_OF_MEMORY && finding->is_error;
        if (is_fatal_refusal && !finding->is_suppressed && finding->pid == device->pid &&
            finding->facts.device_refusal.request.device_refusal.name == device->name)
            return true;
    }
    return false;
}

void text_put_devices(const struct text_report *report, const struct analysis *analysis)
{
    device_vec devices = devices_by_peak(analysis->model);
    for (size_t i = 0; i < MIN(devices.count, DEVICES_SHOWN); i++) {
        const struct device *device = devices.items[i];
        struct text_report about_process = *report;
        about_process.pid = device->pid;
        if (i <= DEVICES_WITH_LINES)
            text_end_line(report);
        put_totals(report, analysis->catalog, device);
        if (i < DEVICES_WITH_LINES && !has_fatal_refusal(analysis, device))
            put_details(&about_process, analysis->catalog, device);
    }
    if (devices.count > DEVICES_SHOWN)
        text_put_line(report, STYLE_FAINT, "%zu more are listed only by --json",
                      devices.count - DEVICES_SHOWN);
    if (devices.count)
        text_end_line(report);
    vec_free(&devices);
}

void text_put_devices_now(const struct text_report *report, const struct model *model)
{
    device_vec devices = devices_by_peak(model);
    size_t shown = 0;
    vec_each(entry, &devices) {
        const struct device *device = *entry;
        if (device->has_ended || shown == DEVICES_SHOWN)
            continue;
        put_totals(report, model->catalog, device);
        if (shown < DEVICES_WITH_LINES) {
            put_lines(report, model->catalog, device_main_profile(device), MEASURE_BYTES_IN_USE,
                      LINES_SHOWN_NOW);
            put_unfollowed(report, device_unfollowed_bytes(device));
        }
        shown++;
    }
    vec_free(&devices);
    fflush(report->out);
}
