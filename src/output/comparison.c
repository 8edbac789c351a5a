#include "output/comparison.h"

#include "base/text.h"
#include "output/text/text_stack.h"

#define ENTRIES_IN_TEXT 5
#define ENTRIES_IN_JSON 10

static const struct {
    enum measure measure;
    const char *title;
} compared[COMPARED_MEASURES] = {{MEASURE_PEAK_BYTES, "Live at the peak"},
                                 {MEASURE_BYTES_IN_USE, "Still allocated at the end"},
                                 {MEASURE_BYTES_ALLOCATED, "Allocated in all"}};

static uint64_t place_of(struct catalog *catalog, const struct finding *finding)
{
    uint64_t function = stack_portable_key(catalog, GROUP_BY_FUNCTION, finding_cause_stack(finding));
    return hash_combine(finding->kind, function) | 1;
}

/* Fills `values` with the measure of each entry, by its portable key. Returns their total. */
static uint64_t add_up(const struct model *model, enum grouping grouping, enum measure measure,
                       struct map *values)
{
    entry_vec entries = profile_entries(model->catalog, grouping, &model->history.profile, measure, SIZE_MAX);
    uint64_t total = 0;
    vec_each(entry, &entries) {
        map_put(values, stack_portable_key(model->catalog, grouping, entry->stack))->value += entry->value;
        total += entry->value;
    }
    vec_free(&entries);
    return total;
}

struct earlier_run earlier_run_of(const struct analysis *analysis, enum grouping grouping)
{
    struct earlier_run earlier = {.grouping = grouping,
                                  .session_flags = analysis->model->session_flags,
                                  .is_partial = analysis->model->lost > 0};
    vec_each(finding, &analysis->findings.in_order)
        if (!(*finding)->is_suppressed)
            vec_push(&earlier.findings, (struct earlier_finding){(*finding)->fingerprint,
                                                                 place_of(analysis->catalog, *finding)});
    for (size_t i = 0; i < COMPARED_MEASURES; i++) {
        earlier.measures[i].total =
            add_up(analysis->model, grouping, compared[i].measure, &earlier.measures[i].by_entry);
        add_up(analysis->model, GROUP_BY_FUNCTION, compared[i].measure, &earlier.measures[i].by_function);
    }
    return earlier;
}

void earlier_run_free(struct earlier_run *earlier)
{
    vec_free(&earlier->findings);
    for (size_t i = 0; i < COMPARED_MEASURES; i++) {
        map_free(&earlier->measures[i].by_entry);
        map_free(&earlier->measures[i].by_function);
    }
}

/* A rebuild changes fingerprints. So for each earlier finding whose fingerprint has gone, one later finding
 * of the same kind in the same function is taken to be the same. */
void earlier_run_suppress_known(struct earlier_run *earlier, struct analysis *analysis)
{
    struct map gone_by_place = {0};
    vec_each(old, &earlier->findings) {
        struct finding *same = map_get_pointer(&analysis->findings.by_fingerprint, old->fingerprint);
        if (same) {
            same->is_suppressed = true;
        } else {
            map_put(&gone_by_place, old->place)->value++;
            earlier->findings_gone++;
        }
    }
    vec_each(finding, &analysis->findings.in_order) {
        struct map_entry *gone = map_put(&gone_by_place, place_of(analysis->catalog, *finding));
        if (!(*finding)->is_suppressed && gone->value) {
            (*finding)->is_suppressed = true;
            gone->value--;
            earlier->findings_gone--;
        }
    }
    earlier->findings_kept = earlier->findings.count - earlier->findings_gone;
    map_free(&gone_by_place);
}

struct increase {
    uint64_t bytes; /* by which it has grown */
    uint64_t after;
    uint32_t stack;
};

struct comparison {
    uint64_t total;                 /* of the later run */
    VEC(struct increase) increases; /* the largest first */
};

static int largest_first(const void *left, const void *right)
{
    const struct increase *a = left, *b = right;
    if (a->bytes != b->bytes)
        return COMPARE(b->bytes, a->bytes);
    return COMPARE(a->stack, b->stack);
}

static uint64_t increase_of(uint64_t before, uint64_t after)
{
    return after > before ? after - before : 0;
}

/* An edit moves lines, which then look new. So the lines of a function together may grow by no more than the
 * function has. Returns how much of `bytes` that leaves, and takes it off the function's value in
 * `by_function`. */
static uint64_t limit_to_function(const struct earlier_measure *before, struct map *by_function,
                                  uint64_t function, uint64_t bytes)
{
    struct map_entry *after = map_put(by_function, function);
    uint64_t unclaimed = increase_of(map_get(&before->by_function, function), after->value);
    bytes = MIN(bytes, unclaimed);
    after->value -= bytes;
    return bytes;
}

/* `index` is that of the measure in `compared`. */
static struct comparison compare(const struct earlier_run *earlier, size_t index, const struct model *model,
                                 size_t limit)
{
    enum measure measure = compared[index].measure;
    const struct earlier_measure *before = &earlier->measures[index];
    struct map by_function = {0};
    struct comparison result = {.total = add_up(model, GROUP_BY_FUNCTION, measure, &by_function)};
    entry_vec entries =
        profile_entries(model->catalog, earlier->grouping, &model->history.profile, measure, SIZE_MAX);
    /* Files of one name in different folders share a key. The largest of them is given their increase. */
    struct map unlisted = {0};
    add_up(model, earlier->grouping, measure, &unlisted);
    vec_each(entry, &entries) {
        uint64_t key = stack_portable_key(model->catalog, earlier->grouping, entry->stack);
        uint64_t after = map_get(&unlisted, key);
        map_remove(&unlisted, key);
        uint64_t bytes = increase_of(map_get(&before->by_entry, key), after);
        if (bytes && earlier->grouping == GROUP_BY_LINE) {
            uint64_t function = stack_portable_key(model->catalog, GROUP_BY_FUNCTION, entry->stack);
            bytes = limit_to_function(before, &by_function, function, bytes);
        }
        if (bytes)
            vec_push(&result.increases, (struct increase){bytes, after, entry->stack});
    }
    vec_sort(&result.increases, largest_first);
    result.increases.count = MIN(result.increases.count, limit);
    vec_free(&entries);
    map_free(&unlisted);
    map_free(&by_function);
    return result;
}

static void put_measure(const struct text_report *report, const struct earlier_run *earlier, size_t index,
                        const struct model *model)
{
    struct comparison result = compare(earlier, index, model, ENTRIES_IN_TEXT);
    text_put_line(report, STYLE_STRONG, "%s: %s before, %s after.%s", compared[index].title,
                  text_bytes(earlier->measures[index].total).text, text_bytes(result.total).text,
                  result.increases.count ? " What grew:" : "");
    vec_each(increase, &result.increases) {
        uint64_t before = increase->after - increase->bytes;
        char *amount = must_format("+%s", text_bytes(increase->bytes).text);
        char *note = must_format("from %s to %s", text_bytes(before).text, text_bytes(increase->after).text);
        text_put_entry(report, model->catalog, amount, increase->stack, note);
        free(amount);
        free(note);
    }
    text_end_line(report);
    vec_free(&result.increases);
}

void text_put_comparison(const struct text_report *report, const struct earlier_run *earlier,
                         const struct model *model)
{
    for (size_t i = 0; i < COMPARED_MEASURES; i++)
        put_measure(report, earlier, i, model);
    uint16_t differing_flags = earlier->session_flags ^ model->session_flags;
    if (differing_flags & (SESSION_WITHOUT_PROBES | SESSION_OF_MEMORY | SESSION_LIGHT))
        text_put_line(report, STYLE_WARNING,
                      "heapwarden: these were recorded by commands that see different things, so a "
                      "difference may mean nothing");
    if (earlier->is_partial)
        text_put_line(report, STYLE_WARNING,
                      "heapwarden: the earlier run lost events, so its figures may be too low");
    if (earlier->findings.count)
        text_put_line(report, STYLE_PLAIN,
                      "heapwarden: of the earlier run's findings, %zu %s gone; %zu came again, and count%s "
                      "as suppressed",
                      earlier->findings_gone, earlier->findings_gone == 1 ? "is" : "are",
                      earlier->findings_kept, earlier->findings_kept == 1 ? "s" : "");
}

json_object *json_comparison(const struct earlier_run *earlier, const struct model *model)
{
    json_object *record = json_record("diff");
    json_add_number(record, "findings_gone", earlier->findings_gone);
    json_add_number(record, "findings_kept", earlier->findings_kept);
    for (size_t i = 0; i < COMPARED_MEASURES; i++) {
        struct comparison result = compare(earlier, i, model, ENTRIES_IN_JSON);
        json_object *measure = json_add_object(record, measure_names[compared[i].measure]);
        json_add_number(measure, "before", earlier->measures[i].total);
        json_add_number(measure, "after", result.total);
        json_object *grown = json_add_array(measure, "grown");
        vec_each(increase, &result.increases) {
            json_object *entry = json_append_object(grown);
            json_add_number(entry, "before", increase->after - increase->bytes);
            json_add_number(entry, "after", increase->after);
            json_add_stack(entry, model->catalog, increase->stack);
        }
        vec_free(&result.increases);
    }
    return record;
}
