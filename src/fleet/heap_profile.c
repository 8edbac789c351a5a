#include "fleet/heap_profile.h"

#include <assert.h>

#include "detect/dispatch.h"
#include "output/export/pprof.h"
#include "recording/reader.h"

/* The catalog never forgets a stack, so at this many nodes the profile starts afresh. */
#define MAX_STACK_NODES 300000

void heap_profile_free(struct heap_profile *profile)
{
    struct catalog *catalog = profile->analysis ? profile->analysis->catalog : NULL;
    analysis_free(profile->analysis);
    catalog_free(catalog);
    vec_free(&profile->seen_bytes);
    vec_free(&profile->estimated_bytes);
    *profile = (struct heap_profile){0};
}

/* The window's worker has reported it already. */
static void ignore_finding(void *context, struct finding *finding)
{
    (void)context, (void)finding;
}

/* Makes it on first use. */
static struct model *model_of(struct heap_profile *profile)
{
    if (!profile->analysis) {
        profile->analysis = analysis_new(catalog_new(), (struct analysis_listener){.found = ignore_finding});
        profile->started_at = clock_read(CLOCK_REALTIME);
    }
    return profile->analysis->model;
}

struct window_replay {
    struct model *model;
    uint64_t first_time, last_time; /* of an allocation or a free */
};

static void take_event(void *context, const struct event *event)
{
    struct window_replay *replay = context;
    if (event->type == EVENT_ALLOC || event->type == EVENT_FREE) {
        replay->first_time = MIN(replay->first_time, event->time);
        replay->last_time = event->time;
    }
    model_take(replay->model, event);
}

/* Returns the time from its first allocation or free to its last, which is at least one tick. */
static uint64_t replay_window(struct heap_profile *profile, int recording)
{
    struct window_replay replay = {.model = model_of(profile), .first_time = UINT64_MAX};
    char *path = must_format("/proc/self/fd/%d", recording);
    struct reader *reader = reader_open(path);
    if (reader)
        reader_replay(reader, replay.model->catalog, (struct event_sink){take_event, &replay}, NULL);
    analysis_end_session(profile->analysis);
    reader_close(reader);
    free(path);
    uint64_t span = replay.last_time > replay.first_time ? replay.last_time - replay.first_time : 0;
    return span + TICK;
}

/* The model has only totals, so what a site has gained since the last call is the latest window's part. */
static void add_to_estimates(struct heap_profile *profile, double scale)
{
    const struct model *model = model_of(profile);
    for (size_t site = 0; site < model->history.profile.sites.count; site++) {
        bool is_new_site = site == profile->seen_bytes.count;
        if (is_new_site) {
            vec_push(&profile->seen_bytes, 0);
            vec_push(&profile->estimated_bytes, 0);
        }
        uint64_t total = model->history.profile.sites.items[site].allocated.bytes;
        uint64_t in_window = total - MIN(total, profile->seen_bytes.items[site]);
        profile->estimated_bytes.items[site] += (uint64_t)(scale * (double)in_window);
        profile->seen_bytes.items[site] = total;
    }
    assert(profile->seen_bytes.count == profile->estimated_bytes.count);
}

void heap_profile_add(struct heap_profile *profile, int recording, uint64_t period, uint64_t length)
{
    if (model_of(profile)->catalog->stacks.count > MAX_STACK_NODES)
        heap_profile_free(profile);
    uint64_t span_of_events = replay_window(profile, recording);
    if (length == WINDOW_LENGTH_UNKNOWN)
        length = span_of_events;
    add_to_estimates(profile, (double)MAX(period, length) / (double)length);
}

void heap_profile_put(struct heap_profile *profile, FILE *out)
{
    const struct model *model = model_of(profile);
    struct pprof_writer *writer = pprof_begin(out, model->catalog);
    pprof_add_heap_types(writer);
    pprof_add_type(writer, "estimated_alloc_space", "bytes");
    for (size_t i = 0; i < profile->estimated_bytes.count; i++) {
        const struct profile_site *site = &model->history.profile.sites.items[i];
        if (!site->allocated.blocks)
            continue;
        /* The usual measures of a heap profile come first, and then the estimate. */
        uint64_t values[HEAP_SAMPLE_TYPES + 1];
        for (size_t measure = 0; measure < HEAP_SAMPLE_TYPES; measure++)
            values[measure] = profile_measure(&model->history.profile, site, (enum measure)measure);
        values[HEAP_SAMPLE_TYPES] = profile->estimated_bytes.items[i];
        pprof_add_sample(writer, site->stack, values, NULL);
    }
    pprof_end(writer, measure_names[MEASURE_BYTES_IN_USE], profile->started_at,
              clock_read(CLOCK_REALTIME) - profile->started_at);
}
