#include "fleet/metrics.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/log.h"

/* Each listed fingerprint is a time series on every host. */
#define MAX_LISTED 100
/* At this many the unlisted ones are forgotten, and each is published once more. */
#define MAX_UNLISTED 100000
/* Of allocators, and of each list of blind spots. */
#define MAX_TEXTS 100

/* Returns whether it has added the text. */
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
    vec_each(finding, &metrics->listed)
        json_object_put(finding->record);
    vec_free(&metrics->listed);
    map_free(&metrics->listed_by_fingerprint);
    map_free(&metrics->unlisted_fingerprints);
    string_vec_free(&metrics->allocators);
    string_vec_free(&metrics->blind_spots);
    string_vec_free(&metrics->worker_blind_spots);
}

/* A map has no key 0. */
static uint64_t key_of(json_object *finding)
{
    return hash_string(json_field(finding, "fingerprint")) | 1;
}

bool metrics_has_finding(const struct metrics *metrics, json_object *finding)
{
    uint64_t key = key_of(finding);
    return map_get(&metrics->listed_by_fingerprint, key) || map_get(&metrics->unlisted_fingerprints, key);
}

static bool names_write(json_object *finding)
{
    return json_object_object_get(finding, "write_stack") != NULL;
}

/* Returns whether this occurrence says more than the record that was kept, which it then replaces. */
static bool count_repeat(struct listed_finding *listed, json_object *finding)
{
    listed->count++;
    if (names_write(listed->record) || !names_write(finding))
        return false;
    json_object_put(listed->record);
    listed->record = json_object_get(finding);
    return true;
}

/* Returns whether its fingerprint is new. */
static bool count_unlisted(struct metrics *metrics, json_object *finding)
{
    for (size_t kind = 0; kind < FINDING_KINDS; kind++)
        if (!strcmp(finding_kinds[kind].name, json_field(finding, "kind")))
            metrics->unlisted_counts[kind]++;
    if (metrics->unlisted_fingerprints.count >= MAX_UNLISTED)
        map_free(&metrics->unlisted_fingerprints);
    struct map_entry *entry = map_put(&metrics->unlisted_fingerprints, key_of(finding));
    bool is_new = !entry->value;
    entry->value = true;
    return is_new;
}

bool metrics_add_finding(struct metrics *metrics, json_object *finding)
{
    size_t position = map_get(&metrics->listed_by_fingerprint, key_of(finding));
    assert(position <= metrics->listed.count);
    if (position)
        return count_repeat(&metrics->listed.items[position - 1], finding);
    if (metrics->listed.count >= MAX_LISTED)
        return count_unlisted(metrics, finding);
    vec_push(&metrics->listed, (struct listed_finding){.record = json_object_get(finding), .count = 1});
    map_put(&metrics->listed_by_fingerprint, key_of(finding))->value = metrics->listed.count;
    return true;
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

static void put_finding_counts(const struct metrics *metrics, FILE *out)
{
    put_header(out, "findings_total", "counter", "Occurrences of each finding.");
    vec_each(finding, &metrics->listed)
        put_finding_count(out, json_field(finding->record, "kind"), json_field(finding->record, "severity"),
                          json_field(finding->record, "fingerprint"), finding->count);
    for (size_t kind = 0; kind < FINDING_KINDS; kind++) {
        const char *severity = finding_kinds[kind].is_error ? "error" : "warning";
        if (metrics->unlisted_counts[kind])
            put_finding_count(out, finding_kinds[kind].name, severity, "other",
                              metrics->unlisted_counts[kind]);
    }
}

void metrics_put(const struct metrics *metrics, FILE *out)
{
    const struct {
        const char *name, *type, *help;
        double value;
    } series[] = {
        {"events_total", "counter", "Allocations and frees traced.", (double)metrics->events},
        {"lost_events_total", "counter", "Events that did not fit in a ring buffer.", (double)metrics->lost},
        {"windows_total", "counter", "Windows of full tracing.", (double)metrics->windows},
        {"escalations_total", "counter", "Executables put under full tracing after a crash.",
         (double)metrics->escalations},
        {"overhead_seconds_total", "counter", "Estimated CPU time that windows cost their targets.",
         (double)metrics->overhead / SECOND},
        {"unsampled_seconds_total", "counter", "Time in which page faults were too many to sample.",
         (double)metrics->unsampled_time / SECOND},
        {"sent_findings_total", "counter", "Findings that an OTLP receiver or a webhook has taken.",
         (double)metrics->deliveries.sent},
        {"unsent_findings_total", "counter",
         "Findings that one has refused, or that did not fit in its queue.",
         (double)metrics->deliveries.dropped},
        {"watched_processes", "gauge", "Processes that the sentinel covers.", (double)metrics->watched},
        {"sampled_processes", "gauge", "Those of them that have had a window.", (double)metrics->sampled},
        {"escalated_executables", "gauge", "Executables under full tracing now.", (double)metrics->escalated},
    };
    put_finding_counts(metrics, out);
    for (size_t i = 0; i < COUNT_OF(series); i++) {
        put_header(out, series[i].name, series[i].type, series[i].help);
        fprintf(out, "heapwarden_%s %.15g\n", series[i].name, series[i].value);
    }
}

void metrics_put_findings(const struct metrics *metrics, FILE *out)
{
    vec_each(finding, &metrics->listed) {
        json_add_number(finding->record, "count", finding->count);
        json_put_line(out, json_object_get(finding->record));
    }
}

json_object *metrics_summary(const struct metrics *metrics)
{
    json_object *summary = json_record("summary");
    json_add_number(summary, "events", metrics->events);
    json_add_number(summary, "lost", metrics->lost);
    json_add_number(summary, "findings", metrics->listed.count + metrics->unlisted_fingerprints.count);
    json_add_strings(summary, "allocators", &metrics->allocators);
    json_object *blind_spots = json_add_array(summary, "blind_spots");
    json_object_array_add(blind_spots,
                          json_text("outside windows and escalations, no allocation or free is seen"));
    vec_each(text, &metrics->blind_spots)
        json_object_array_add(blind_spots, json_text(*text));
    vec_each(text, &metrics->worker_blind_spots)
        json_object_array_add(blind_spots, json_text(*text));
    json_add_array(summary, "killed");
    return summary;
}

/* The text at this index of a list in the record, or NULL beyond the end. */
static const char *text_in_list(json_object *record, const char *key, size_t index)
{
    json_object *list = json_object_object_get(record, key);
    return list ? json_object_get_string(json_object_array_get_idx(list, index)) : NULL;
}

void metrics_add_summary(struct metrics *metrics, json_object *summary)
{
    metrics->events += json_number(summary, "events");
    metrics->lost += json_number(summary, "lost");
    const char *text;
    for (size_t i = 0; (text = text_in_list(summary, "allocators", i)); i++)
        add_once(&metrics->allocators, text);
    for (size_t i = 0; (text = text_in_list(summary, "blind_spots", i)); i++)
        if (add_once(&metrics->worker_blind_spots, text))
            log_note("blind spot in full tracing: %s", text);
}
