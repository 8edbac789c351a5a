#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

#include "base/files.h"
#include "model/event_slots.h"
#include "model/stack.h"
#include "output/export/export.h"
#include "recording/decoder.h"
#include "recording/format.h"
#include "recording/reader.h"
#include "recording/recorder.h"
#include "support.h"

/* A digest of events that does not depend on a catalog's numbering. */
struct digest {
    struct catalog *catalog;
    struct recorder *recorder;
    uint64_t hash, count;
};

static void digest_event(void *context, const struct event *event)
{
    struct digest *digest = context;
    if (digest->recorder)
        recorder_take(digest->recorder, event);
    if (event->type == EVENT_BLIND_SPOT && !event->pid)
        return;
    uint64_t slots[EVENT_SLOTS];
    event_to_slots(event, slots);
    const uint64_t fields[] = {
        event->type,
        slots[SLOT_DETAIL],
        event->flags,
        event->pid,
        event->tid,
        slots[SLOT_OTHER],
        event->time,
        slots[SLOT_ADDRESS],
        slots[SLOT_SIZE],
        slots[SLOT_EXTRA],
        stack_fingerprint(digest->catalog, event->stack, 9),
        hash_string(catalog_text(digest->catalog, (uint32_t)slots[SLOT_TEXT])),
        hash_string(catalog_allocator_name(digest->catalog, (uint32_t)slots[SLOT_ALLOCATOR]))};
    digest->hash = hash_bytes(fields, sizeof(fields), digest->hash);
    digest->count++;
}

static struct event random_event(struct bench *bench, uint64_t *seed)
{
    struct event event = {.type = (uint8_t)random_below(seed, random_below(seed, 4) ? 2 : EVENT_TYPES)};
    uint64_t slots[EVENT_SLOTS] = {0};
    event.pid = PID + (uint32_t)random_below(seed, 2);
    event.tid = PID + (uint32_t)random_below(seed, 3);
    slots[SLOT_ADDRESS] =
        random_below(seed, 8) ? HEAP + 16 * random_below(seed, 40) : random_below(seed, UINT64_MAX);
    event.stack = catalog_add_call(bench->catalog, bench_stack(bench, (uint32_t)random_below(seed, 9), 0), 1);
    slots[SLOT_ALLOCATOR] = bench->glibc + (uint32_t)random_below(seed, 2);
    slots[SLOT_SIZE] = event.type == EVENT_FREE ? 0 : random_below(seed, 1000);
    if (event.type > EVENT_FREE) {
        slots[SLOT_OTHER] = PID + (uint32_t)random_below(seed, 3);
        slots[SLOT_EXTRA] = HEAP + 16 * random_below(seed, 40);
        event.flags = (uint16_t)random_below(seed, 16);
        slots[SLOT_DETAIL] = event.type == EVENT_THREAD_STATE ? (uint8_t)random_below(seed, WAIT_KINDS)
                             : event.type == EVENT_SNAPSHOT   ? (uint8_t)random_below(seed, 3)
                                                              : 0;
        slots[SLOT_TEXT] = catalog_add_text(bench->catalog, "text");
    }
    event_from_slots(&event, slots);
    return event;
}

struct sample {
    int fd;
    char path[32];
    struct digest digest;
};

static struct sample record_sample(uint64_t seed, size_t events, size_t events_a_chunk)
{
    struct bench bench = bench_open(true);
    struct sample sample = {.fd = memfd_create("recording", 0), .digest.catalog = bench.catalog};
    snprintf(sample.path, sizeof(sample.path), "/proc/self/fd/%d", sample.fd);
    sample.digest.recorder =
        recorder_open(&(struct recorder_options){.path = sample.path}, bench.analysis->model);
    bench.tap = (struct event_sink){digest_event, &sample.digest};
    for (size_t i = 1; i <= events; i++) {
        bench.time += TICK * (random_below(&seed, 8) / 6);
        bench_send(&bench, random_event(&bench, &seed));
        if (i % events_a_chunk == 0)
            recorder_flush(sample.digest.recorder);
    }
    assert_int_equal(recorder_close(sample.digest.recorder), 0);
    bench_close(&bench);
    return sample;
}

static struct digest read_back(const char *path)
{
    struct digest digest = {.catalog = catalog_new()};
    struct reader *reader = reader_open(path);
    assert_true(reader &&
                reader_replay(reader, digest.catalog, (struct event_sink){digest_event, &digest}, NULL));
    reader_close(reader);
    catalog_free(digest.catalog);
    return digest;
}

TEST(every_event_comes_back_as_it_was)
{
    struct sample sample = record_sample(5, 150000, 20000);
    struct digest replayed = read_back(sample.path);
    assert_int_equal(replayed.count, 150000);
    assert_int_equal(replayed.hash, sample.digest.hash);
    close(sample.fd);
}

TEST(a_file_cut_anywhere_gives_its_whole_chunks)
{
    struct sample sample = record_sample(6, 100, 25);
    uint64_t previous = 100;
    for (off_t size = lseek(sample.fd, 0, SEEK_END); size >= (off_t)sizeof(struct file_header); size--) {
        assert_int_equal(ftruncate(sample.fd, size), 0);
        uint64_t count = read_back(sample.path).count;
        assert_true(count == previous || count == previous - 25);
        previous = count;
    }
    assert_int_equal(previous, 0);
    close(sample.fd);
}

TEST(a_blind_spot_from_before_the_codes_gets_its_code)
{
    struct bench bench = bench_open(true);
    int fd = memfd_create("recording", 0);
    char *path = must_format("/proc/self/fd/%d", fd);
    struct recorder *recorder =
        recorder_open(&(struct recorder_options){.path = path}, bench.analysis->model);
    const char *texts[] = {
        "Python's small objects are pooled by pymalloc, unseen; PYTHONMALLOC=malloc lifts that",
        "server ran for a moment without probes"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        recorder_take(recorder, &(struct event){.type = EVENT_BLIND_SPOT,
                                                .note.text = catalog_add_text(bench.catalog, texts[i])});
    assert_int_equal(recorder_close(recorder), 0);

    struct model *model = bench.analysis->model;
    struct reader *reader = reader_open(path);
    assert_true(reader_replay(reader, bench.catalog, (struct event_sink){model_take, model}, NULL));
    assert_int_equal(model->blind_spots.count, 2);
    assert_int_equal(model->blind_spots.items[0].code, BLIND_SPOT_PYTHON_POOLS);
    assert_int_equal(model->blind_spots.items[1].code, BLIND_SPOT_OTHER);
    reader_close(reader);
    free(path);
    close(fd);
    bench_close(&bench);
}

struct consumer {
    struct analysis *analysis;
    const struct export_format *format;
    void *state;
};

static void consume(void *context, const struct event *event)
{
    const struct consumer *consumer = context;
    if (consumer->format->take)
        consumer->format->take(consumer->state, event);
    analysis_take(consumer->analysis, event);
}

static bool decode_and_export(const uint8_t *bytes, size_t size, const struct export_format *format,
                              FILE *out)
{
    struct catalog *catalog = catalog_new();
    struct consumer consumer = {analysis_new(catalog, silent_listener()), format, NULL};
    struct decoder *decoder = decoder_new(catalog, (struct event_sink){consume, &consumer});
    consumer.state = format->begin ? format->begin(out, consumer.analysis) : NULL;
    decoder_start_segment(decoder);
    bool ok = decoder_take(decoder, bytes, size);
    analysis_end_session(consumer.analysis);
    analysis_report_leaks(consumer.analysis, false);
    format->end(consumer.state, out, consumer.analysis);
    decoder_free(decoder);
    analysis_free(consumer.analysis);
    catalog_free(catalog);
    return ok;
}

/* Checksums stop accidents. This is what a forger could get past them; the sanitizers are the judge. */
TEST(a_forged_chunk_is_refused_or_harmless)
{
    struct sample sample = record_sample(7, 300, 1000);
    size_t size, refused = 0;
    char *file = file_read(sample.path, 1 << 20, &size);
    uint8_t raw[16384], forged[sizeof(raw)];
    size = ZSTD_decompress(raw, sizeof(raw), file, size);
    FILE *out = fopen("/dev/null", "we");
    assert_true(!ZSTD_isError(size) && decode_and_export(raw, size, &export_html, out));
    for (uint64_t seed = 8, round = 0; round < 600; round++) {
        memcpy(forged, raw, size);
        for (uint64_t changes = 1 + random_below(&seed, 3); changes--;)
            forged[random_below(&seed, size)] = (uint8_t)random_below(&seed, round % 2 ? 256 : 8);
        refused +=
            !decode_and_export(forged, size, round % 6 < 5 ? export_formats[round % 6] : &export_html, out);
    }
    assert_in_range(refused, 1, 599);
    fclose(out);
    free(file);
    close(sample.fd);
}

TEST(a_call_has_one_stack_wherever_it_is_kept)
{
    struct catalog *catalog = catalog_new();
    struct map stack_of_call = {0};
    uint32_t stack = 0;
    for (uint64_t seed = 12, round = 0; round < 200000; round++) {
        uint32_t caller =
            random_below(&seed, 4) ? stack : (uint32_t)random_below(&seed, catalog->stacks.count);
        uint32_t frame = catalog_add_frame(catalog, 0, 1 + random_below(&seed, 3), 0);
        struct map_entry *known = map_put(&stack_of_call, (uint64_t)caller << 32 | frame);
        uint64_t expected = known->value ? known->value : catalog->stacks.count;
        known->value = stack = catalog_add_call(catalog, caller, frame);
        assert_int_equal(stack, expected);
        assert_true(stack_caller(catalog, stack) == caller && stack_frame_id(catalog, stack) == frame);
    }
    map_free(&stack_of_call);
    catalog_free(catalog);
}
