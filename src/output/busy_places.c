#include "output/busy_places.h"

#include "base/text.h"

/* In a library's code, the function is as much as a reader can use. */
static bool is_same_place(const struct origin *a, const struct origin *b)
{
    if (strcmp(a->line.function, b->line.function) != 0)
        return false;
    return !a->is_own || (a->line.line == b->line.line && strcmp(a->line.file, b->line.file) == 0);
}

/* Keeps the places in order, and equally frequent ones in that of their first samples. */
static void count_sample(struct busy_places *busy, struct origin origin)
{
    /* Without symbols each sample has another address, so they are counted by their file. */
    if (!origin.line.is_named && *origin.line.module)
        origin.line.function = text_basename(origin.line.module);
    size_t at = 0;
    while (at < busy->places.count && !is_same_place(&busy->places.items[at].origin, &origin))
        at++;
    if (at == busy->places.count)
        vec_push(&busy->places, (struct busy_place){.origin = origin});
    struct busy_place place = busy->places.items[at];
    place.samples++;
    for (; at > 0 && busy->places.items[at - 1].samples < place.samples; at--)
        busy->places.items[at] = busy->places.items[at - 1];
    busy->places.items[at] = place;
    busy->samples++;
}

struct busy_places busy_places_of(struct catalog *catalog, const struct thread_view *thread,
                                  const event_vec *links)
{
    /* Far more than are ever taken. It bounds the work that a damaged recording can cause. */
    const uint32_t most_samples = 256;
    struct busy_places busy = {0};
    const struct event *time = thread_detail(thread, links, DETAIL_PROCESSOR_TIME);
    if (!time || !time->detail.second)
        return busy;
    busy.share = MIN((double)time->detail.number / (double)time->detail.second, 1.0);
    for (uint32_t i = 0; i < thread->details && busy.samples < most_samples; i++) {
        const struct event *detail = thread_detail_at(thread, links, i);
        if (detail->detail.kind == DETAIL_SAMPLE && detail->stack)
            count_sample(&busy, stack_origin(catalog, detail->stack));
    }
    return busy;
}
