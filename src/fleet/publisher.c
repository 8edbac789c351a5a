#include "fleet/publisher.h"

#include <assert.h>

#include "base/files.h"
#include "fleet/spool.h"
#include "output/export/otlp.h"

/* A worker that does not answer delays a death by no more than this. */
#define LONGEST_HOLD (10 * SECOND)
#define MAX_HELD 256
/* How long an occurrence is remembered: longer than any report of it takes, and too short for its PID to be
 * used again. */
#define REMEMBER_TIME (2 * LONGEST_HOLD)
/* Each new sentinel finds a lasting hang again, so that is remembered for several of their lives. */
#define SENTINEL_LIVES_TO_REMEMBER 3
/* Stands in for the fingerprint, which differs between the sentinel's and a worker's finding of one death. */
#define ANY_DEATH "death"

/* Remembers that `what`, a fingerprint or ANY_DEATH, has been counted for the finding's process. Returns
 * false if that was remembered already. */
static bool remember_if_new(struct publisher *publisher, json_object *finding, const char *what,
                            uint64_t duration)
{
    uint64_t now = clock_now();
    uint64_t key = hash_combine(json_number(finding, "pid"), hash_string(what)) | 1;
    struct map_entry *until = map_put(&publisher->remembered_until, key);
    bool is_new = until->value < now;
    until->value = now + duration;
    return is_new;
}

static void forget_expired(struct publisher *publisher, uint64_t now)
{
    struct map kept = {0};
    map_each(entry, &publisher->remembered_until)
        if (entry->value >= now)
            map_put(&kept, entry->key)->value = entry->value;
    map_free(&publisher->remembered_until);
    publisher->remembered_until = kept;
    publisher->next_pruning = now + REMEMBER_TIME;
}

/* Of a worker's finding we have only the JSON, so the log gets one line for it. */
static void put_headline(const struct text_report *text, json_object *finding)
{
    text_put_line(text, STYLE_STRONG, "heapwarden: %s: %s (%s, process %s, fingerprint %s)",
                  json_field(finding, "kind"), json_field(finding, "message"), json_field(finding, "process"),
                  json_field(finding, "pid"), json_field(finding, "fingerprint"));
}

static void enqueue_for_senders(struct publisher *publisher, json_object *finding)
{
    struct deliveries *deliveries = &publisher->metrics->deliveries;
    if (publisher->otlp)
        sender_enqueue(publisher->otlp, otlp_logs_request(finding, clock_read(CLOCK_REALTIME)), deliveries);
    if (publisher->webhook) {
        const char *json = json_compact(finding);
        byte_vec body = {0};
        bytes_append(&body, json, strlen(json));
        sender_enqueue(publisher->webhook, body, deliveries);
    }
}

/* Counts an occurrence, and sends it out unless an earlier one has said the same. `text` may be NULL, and
 * `recording` -1. */
static void publish(struct publisher *publisher, json_object *finding, const char *text, int recording)
{
    const struct agent_settings *settings = publisher->settings;
    if (!metrics_add_finding(publisher->metrics, finding))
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
    enqueue_for_senders(publisher, finding);
}

/* Whether a worker's finding is of a kind that accounts for its process's death, if one follows. */
static bool explains_death(json_object *finding)
{
    static const enum finding_kind kinds[] = {FINDING_DOUBLE_FREE,
                                              FINDING_INVALID_FREE,
                                              FINDING_ALLOCATOR_MISMATCH,
                                              FINDING_HEAP_CORRUPTION,
                                              FINDING_ALLOCATOR_ABORT,
                                              FINDING_USE_AFTER_FREE,
                                              FINDING_CRASH,
                                              FINDING_FORK_CRASH,
                                              FINDING_OUT_OF_MEMORY,
                                              FINDING_ABORT};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (!strcmp(json_field(finding, "kind"), finding_kinds[kinds[i]].name))
            return true;
    return false;
}

void publisher_take_from_worker(struct publisher *publisher, struct worker *worker)
{
    for (json_object *finding; (finding = worker_take_finding(worker));) {
        if (explains_death(finding))
            remember_if_new(publisher, finding, ANY_DEATH, REMEMBER_TIME);
        if (remember_if_new(publisher, finding, json_field(finding, "fingerprint"), REMEMBER_TIME))
            publish(publisher, finding, NULL, worker->recording);
        json_object_put(finding);
    }
}

static bool remember_from_sentinel(struct publisher *publisher, const struct sentinel_finding *finding)
{
    if (finding->is_death)
        return remember_if_new(publisher, finding->record, ANY_DEATH, REMEMBER_TIME);
    uint64_t duration = SENTINEL_LIVES_TO_REMEMBER * publisher->settings->sentinel_life + REMEMBER_TIME;
    return remember_if_new(publisher, finding->record, json_field(finding->record, "fingerprint"), duration);
}

/* Publishes it unless it has been counted, and frees its parts. */
static void release(struct publisher *publisher, struct sentinel_finding *finding)
{
    if (remember_from_sentinel(publisher, finding))
        publish(publisher, finding->record, finding->text, finding->recording);
    json_object_put(finding->record);
    free(finding->text);
    file_close(finding->recording);
}

void publisher_take_from_sentinel(struct publisher *publisher, struct sentinel_finding finding)
{
    finding.received_at = clock_now();
    if (finding.is_death)
        vec_push(&publisher->held, finding);
    else
        release(publisher, &finding);
}

static bool may_release_oldest(const struct publisher *publisher, uint64_t reported_until, uint64_t now)
{
    if (!publisher->held.count)
        return false;
    uint64_t received_at = publisher->held.items[0].received_at;
    bool have_workers_reported = received_at < reported_until;
    return have_workers_reported || now - received_at > LONGEST_HOLD || publisher->held.count > MAX_HELD;
}

void publisher_step(struct publisher *publisher, uint64_t reported_until)
{
    uint64_t now = clock_now();
    while (may_release_oldest(publisher, reported_until, now)) {
        release(publisher, &publisher->held.items[0]);
        vec_remove_at(&publisher->held, 0);
    }
    if (now >= publisher->next_pruning)
        forget_expired(publisher, now);
    sender_step(publisher->otlp, &publisher->metrics->deliveries);
    sender_step(publisher->webhook, &publisher->metrics->deliveries);
}

void publisher_free(struct publisher *publisher)
{
    publisher_step(publisher, UINT64_MAX);
    assert(publisher->held.count == 0);
    sender_close(publisher->otlp, &publisher->metrics->deliveries);
    sender_close(publisher->webhook, &publisher->metrics->deliveries);
    map_free(&publisher->remembered_until);
    vec_free(&publisher->held);
}
