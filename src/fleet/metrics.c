#include "fleet/metrics.h"

#include <inttypes.h>
#include <string.h>

/* Each is a time series on every host. */
#define MAX_FINGERPRINTS 100
#define MAX_TEXTS 100
/* Then all are forgotten, and each is news once more. */
#define MAX_OTHER_FINGERPRINTS 100000

static bool add_once(string_vec *texts, const char *text)
{
    vec_each(known, texts)
        if (!strcmp(*known, text))
            return false;
    if (texts->count >= MAX_TEXTS)
        return false;
    vec_push(texts, must_copy(text));
    return true;
}

bool metrics_add_blind_spot(struct metrics *metrics, const char *text)
{
    return add_once(&metrics->blind_spots, text);
}

void metrics_free(struct metrics *metrics)
{
    vec_each(finding, &metrics->findings)
        json_object_put(finding->first);
    vec_free(&metrics->findings);
    map_free(&metrics->index_of_fingerprint);
    map_free(&metrics->others);
    string_vec_free(&metrics->allocators);
    string_vec_free(&metrics->blind_spots);
}

static uint64_t key_of(json_object *finding)
{
    return hash_string(json_field(finding, "fingerprint")) | 1;
}

bool metrics_knows(const struct metrics *metrics, json_object *finding)
{
    return map_get(&metrics->index_of_fingerprint, key_of(finding)) ||
           map_get(&metrics->others, key_of(finding));
}

bool metrics_add(struct metrics *metrics, json_object *finding)
{
    size_t index = map_get(&metrics->index_of_fingerprint, key_of(finding));
    if (index) {
        struct counted_finding *known = &metrics->findings.items[index - 1];
        bool names_writer = json_object_object_get(finding, "write_stack") &&
                            !json_object_object_get(known->first, "write_stack");
        known->count++;
        if (names_writer) {
            json_object_put(known->first);
            known->first = json_object_get(finding);
        }
        return names_writer;
    }
    if (metrics->findings.count < MAX_FINGERPRINTS) {
        vec_push(&metrics->findings, (struct counted_finding){json_object_get(finding), 1});
        map_put(&metrics->index_of_fingerprint, key_of(finding))->value = metrics->findings.count;
        return true;
    }
    for (size_t kind = 0; kind < FINDING_KINDS; kind++)
        metrics->beyond_limit[kind] += !strcmp(finding_kinds[kind].name, json_field(finding, "kind"));
    if (metrics->others.count >= MAX_OTHER_FINGERPRINTS)
        map_free(&metrics->others);
    return !map_put(&metrics->others, key_of(finding))->value++;
}

static void put_header(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP heapwarden_%s %s\n# TYPE heapwarden_%s %s\n", name, help, name, type);
}

static void put_finding_count(FILE *out, const char *kind, const char *severity, const char *fingerprint,
                              uint64_t count)
{
    fprintf(out, "heapwarden_findings_total{kind=\"%s\",severity=\"%s\",fingerprint=\"%s\"} %" PRIu64 "\n",
            kind, severity, fingerprint, count);
}

void metrics_put(const struct metrics *metrics, FILE *out)
{
    const struct {
        const char *name, *type, *help;
        double value;
    } totals[] = {
        {"events_total", "counter", "Allocations and frees traced.", (double)metrics->events},
        {"lost_events_total", "counter", "Events that did not fit in a ring buffer.", (double)metrics->lost},
        {"windows_total", "counter", "Windows of full tracing.", (double)metrics->windows},
        {"escalations_total", "counter", "Executables put under full tracing after a crash.",
         (double)metrics->escalations},
        {"overhead_seconds_total", "counter", "Estimated CPU time that windows cost their targets.",
         (double)metrics->overhead / SECOND},
        {"unsampled_seconds_total", "counter", "Time in which page faults were too many to sample.",
         (double)metrics->unsampled / SECOND},
        {"sent_findings_total", "counter", "Findings that an OTLP receiver or a webhook has taken.",
         (double)metrics->deliveries.sent},
        {"unsent_findings_total", "counter",
         "Findings that one has refused, or that did not fit in its queue.",
         (double)metrics->deliveries.dropped},
        {"watched_processes", "gauge", "Processes that the sentinel covers.", (double)metrics->watched},
        {"sampled_processes", "gauge", "Those of them that have had a window.", (double)metrics->sampled},
        {"escalated_executables", "gauge", "Executables under full tracing now.", (double)metrics->escalated},
    };
    put_header(out, "findings_total", "counter", "Occurrences of each finding.");
    vec_each(finding, &metrics->findings)
        put_finding_count(out, json_field(finding->first, "kind"), json_field(finding->first, "severity"),
                          json_field(finding->first, "fingerprint"), finding->count);
    for (size_t kind = 0; kind < FINDING_KINDS; kind++)
        if (metrics->beyond_limit[kind])
            put_finding_count(out, finding_kinds[kind].name,
                              finding_kinds[kind].is_error ? "error" : "warning", "other",
                              metrics->beyond_limit[kind]);
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        put_header(out, totals[i].name, totals[i].type, totals[i].help);
        fprintf(out, "heapwarden_%s %.15g\n", totals[i].name, totals[i].value);
    }
}

void metrics_put_findings(const struct metrics *metrics, FILE *out)
{
    vec_each(finding, &metrics->findings) {
        json_add_number(finding->first, "count", finding->count);
        json_put_line(out, json_object_get(finding->first));
    }
}

json_object *metrics_summary(const struct metrics *metrics)
{
    json_object *summary = json_record("summary");
    json_add_number(summary, "events", metrics->events);
    json_add_number(summary, "lost", metrics->lost);
    json_add_number(summary, "findings", metrics->findings.count + metrics->others.count);
    json_add_strings(summary, "allocators", &metrics->allocators);
    json_object *blind_spots = json_add_array(summary, "blind_spots");
    json_object_array_add(blind_spots,
                          json_text("outside windows and escalations, no allocation or free is seen"));
    vec_each(text, &metrics->blind_spots)
        json_object_array_add(blind_spots, json_text(*text));
    json_add_array(summary, "killed");
    return summary;
}

void metrics_add_summary(struct metrics *metrics, json_object *summary)
{
    json_object *allocators = json_object_object_get(summary, "allocators");
    metrics->events += json_number(summary, "events");
    metrics->lost += json_number(summary, "lost");
    for (size_t i = 0; allocators && i < json_object_array_length(allocators); i++)
        add_once(&metrics->allocators, json_object_get_string(json_object_array_get_idx(allocators, i)));
}
