#include "fleet/publisher.h"

#include "base/files.h"
#include "fleet/spool.h"
#include "output/otlp.h"

#define LONGEST_HOLD (10 * SECOND)
/* Longer than any report of it takes, and too short for its PID to be used again. */
#define TIME_TO_DIE (2 * LONGEST_HOLD)
#define MAX_HELD 256
/* Each new sentinel finds a lasting hang again. */
#define LIVES_A_HANG 3

/* Returns whether it is news. */
static bool remember(struct publisher *publisher, json_object *finding, const char *what, uint64_t time)
{
    uint64_t now = clock_now();
    struct map_entry *entry =
        map_put(&publisher->counted_until, hash_combine(json_number(finding, "pid"), hash_string(what)) | 1);
    bool is_news = entry->value < now;
    entry->value = now + time;
    return is_news;
}

static void prune(struct publisher *publisher, uint64_t now)
{
    struct map kept = {0};
    map_each(entry, &publisher->counted_until)
        if (entry->value >= now)
            map_put(&kept, entry->key)->value = entry->value;
    map_free(&publisher->counted_until);
    publisher->counted_until = kept;
    publisher->next_pruning = now + TIME_TO_DIE;
}

static void put_headline(const struct text_report *text, json_object *finding)
{
    text_put_line(text, STYLE_STRONG, "heapwarden: %s: %s (%s, process %s, fingerprint %s)",
                  json_field(finding, "kind"), json_field(finding, "message"), json_field(finding, "process"),
                  json_field(finding, "pid"), json_field(finding, "fingerprint"));
}

static void send_out(struct publisher *publisher, json_object *finding)
{
    struct deliveries *deliveries = &publisher->metrics->deliveries;
    if (publisher->otlp)
        courier_add(publisher->otlp, otlp_logs_request(finding, clock_read(CLOCK_REALTIME)), deliveries);
    if (publisher->webhook) {
        byte_vec body = {0};
        bytes_append(&body, json_compact(finding), strlen(json_compact(finding)));
        courier_add(publisher->webhook, body, deliveries);
    }
}

static void publish(struct publisher *publisher, json_object *finding, const char *text, int recording)
{
    const struct agent_settings *settings = publisher->settings;
    if (!metrics_add(publisher->metrics, finding))
        return;
    if (settings->spool)
        spool_add(settings->spool, settings->spool_limit, finding, recording);
    if (settings->json) {
        json_put_line(settings->json, json_object_get(finding));
        fflush(settings->json);
    }
    if (text)
        fputs(text, settings->text.out);
    else
        put_headline(&settings->text, finding);
    fflush(settings->text.out);
    send_out(publisher, finding);
}

static bool is_of_the_heap(json_object *finding)
{
    static const enum finding_kind kinds[] = {
        FINDING_DOUBLE_FREE,     FINDING_INVALID_FREE,    FINDING_ALLOCATOR_MISMATCH,
        FINDING_HEAP_CORRUPTION, FINDING_ALLOCATOR_ABORT, FINDING_USE_AFTER_FREE,
        FINDING_CRASH,           FINDING_FORK_CRASH,      FINDING_OUT_OF_MEMORY};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (!strcmp(json_field(finding, "kind"), finding_kinds[kinds[i]].name))
            return true;
    return false;
}

void publisher_take_from_worker(struct publisher *publisher, struct worker *worker)
{
    for (; worker->recorded_findings; worker->recorded_findings--) {
        json_object *finding = worker->findings.items[0];
        vec_remove_at(&worker->findings, 0);
        if (is_of_the_heap(finding))
            remember(publisher, finding, "death", TIME_TO_DIE);
        if (remember(publisher, finding, json_field(finding, "fingerprint"), TIME_TO_DIE))
            publish(publisher, finding, NULL, worker->recording);
        json_object_put(finding);
    }
}

static void release(struct publisher *publisher, struct sentinel_finding *held)
{
    bool is_news = held->is_death
                       ? remember(publisher, held->finding, "death", TIME_TO_DIE)
                       : remember(publisher, held->finding, json_field(held->finding, "fingerprint"),
                                  LIVES_A_HANG * publisher->settings->sentinel_life + TIME_TO_DIE);
    if (is_news)
        publish(publisher, held->finding, held->text, held->recording);
    json_object_put(held->finding);
    free(held->text);
    file_close(held->recording);
}

void publisher_take_from_sentinel(struct publisher *publisher, struct sentinel_finding finding)
{
    finding.heard_at = clock_now();
    if (finding.is_death)
        vec_push(&publisher->held, finding);
    else
        release(publisher, &finding);
}

void publisher_step(struct publisher *publisher, uint64_t settled_until)
{
    uint64_t now = clock_now();
    while (publisher->held.count &&
           (publisher->held.items[0].heard_at < settled_until ||
            now - publisher->held.items[0].heard_at > LONGEST_HOLD || publisher->held.count > MAX_HELD)) {
        release(publisher, publisher->held.items);
        vec_remove_at(&publisher->held, 0);
    }
    if (now >= publisher->next_pruning)
        prune(publisher, now);
    courier_step(publisher->otlp, &publisher->metrics->deliveries);
    courier_step(publisher->webhook, &publisher->metrics->deliveries);
}

void publisher_free(struct publisher *publisher)
{
    publisher_step(publisher, UINT64_MAX);
    courier_close(publisher->otlp, &publisher->metrics->deliveries);
    courier_close(publisher->webhook, &publisher->metrics->deliveries);
    map_free(&publisher->counted_until);
    vec_free(&publisher->held);
}
