#include "fleet/heap_profile.h"

#include "detect/dispatch.h"
#include "output/pprof.h"
#include "recording/reader.h"

#define MAX_STACKS 300000

void heap_profile_free(struct heap_profile *profile)
{
    struct catalog *catalog = profile->analysis ? profile->analysis->catalog : NULL;
    analysis_free(profile->analysis);
    catalog_free(catalog);
    vec_free(&profile->counted);
    vec_free(&profile->estimated);
    *profile = (struct heap_profile){0};
}

static void ignore_finding(void *context, struct finding *finding)
{
    (void)context, (void)finding;
}

static struct model *model_of(struct heap_profile *profile)
{
    if (!profile->analysis) {
        profile->analysis = analysis_new(catalog_new(), (struct analysis_listener){.found = ignore_finding});
        profile->started_at = clock_read(CLOCK_REALTIME);
    }
    return profile->analysis->model;
}

struct replay {
    struct model *model;
    uint64_t first, last; /* of the allocations and frees */
};

static void take_event(void *context, const struct event *event)
{
    struct replay *replay = context;
    if (event->type <= EVENT_FREE) {
        replay->first = MIN(replay->first, event->time);
        replay->last = event->time;
    }
    model_take(replay->model, event);
}

void heap_profile_add(struct heap_profile *profile, int recording, uint64_t period, uint64_t length)
{
    if (model_of(profile)->catalog->stacks.count > MAX_STACKS)
        heap_profile_free(profile);
    struct replay replay = {model_of(profile), UINT64_MAX, 0};
    char *path = must_format("/proc/self/fd/%d", recording);
    struct reader *reader = reader_open(path);
    if (reader)
        reader_replay(reader, replay.model->catalog, (struct event_sink){take_event, &replay}, NULL);
    analysis_end_session(profile->analysis);
    reader_close(reader);
    free(path);

    length = length ? length : replay.last - MIN(replay.first, replay.last) + TICK;
    double scale = (double)MAX(period, length) / (double)length;
    for (size_t i = 0; i < replay.model->history.profile.sites.count; i++) {
        if (i == profile->counted.count) {
            vec_push(&profile->counted, 0);
            vec_push(&profile->estimated, 0);
        }
        uint64_t all = replay.model->history.profile.sites.items[i].allocated.bytes;
        profile->estimated.items[i] +=
            (uint64_t)(scale * (double)(all - MIN(all, profile->counted.items[i])));
        profile->counted.items[i] = all;
    }
}

void heap_profile_put(struct heap_profile *profile, FILE *out)
{
    const struct model *model = model_of(profile);
    struct pprof_writer *writer = pprof_begin(out, model->catalog);
    pprof_add_heap_types(writer);
    pprof_add_type(writer, "estimated_alloc_space", "bytes");
    for (size_t i = 0; i < profile->estimated.count; i++) {
        const struct profile_site *site = &model->history.profile.sites.items[i];
        uint64_t values[] = {[HEAP_SAMPLE_TYPES] = profile->estimated.items[i]};
        for (size_t measure = 0; measure < HEAP_SAMPLE_TYPES; measure++)
            values[measure] = profile_measure(&model->history.profile, site, (enum measure)measure);
        if (site->allocated.blocks)
            pprof_add_sample(writer, site->stack, values, NULL);
    }
    pprof_end(writer, measure_names[MEASURE_BYTES_IN_USE], profile->started_at,
              clock_read(CLOCK_REALTIME) - profile->started_at);
}
