/* The words for device-out-of-memory. */
#include <inttypes.h>

#include "allocators/allocator.h"
#include "output/words/wording.h"

static const char *place_of(const struct wording *wording, uint32_t stack)
{
    struct origin origin = {.line = stack_origin_line(wording->catalog, stack)};
    return origin_describe(wording->catalog, &origin);
}

static void word_growth(const struct wording *wording, const struct device_refusal *refusal)
{
    const struct device_line *line = &refusal->fastest_growing;
    add_message(wording, "memory has grown from step to step: %s is left from earlier steps, ",
                text_bytes(refusal->grown).text);
    if (line->grown == refusal->grown)
        add_message(wording, "all from %s", place_of(wording, line->stack));
    else
        add_message(wording, "%s of it from %s", text_bytes(line->grown).text,
                    place_of(wording, line->stack));
    if (refusal->holder) {
        const char *holder = catalog_text(wording->catalog, refusal->holder);
        add_message(wording, ", held by %s", holder);
        add_hint(wording, "Keep less in %s; a smaller batch would only fail later. ", holder);
    } else {
        add_hint(wording,
                 "Something keeps what that line allocates, so a smaller batch would only fail later. "
                 "Look for a list or a sum that collects results. ");
    }
    add_hint(wording,
             "A tensor that has a gradient keeps all that it was computed from, so keep only its number, "
             "or a detached copy on the CPU.");
}

static void word_large_step(const struct wording *wording, const struct device_refusal *refusal)
{
    uint64_t size = wording->finding->size;
    uint64_t capacity = refusal->request.device_refusal.capacity;
    add_message(wording, "one step is too large: ");
    if (capacity && size > capacity) {
        add_message(wording, "the whole device has only %s", text_bytes(capacity).text);
        add_hint(wording, "Check the shape that this line asks for, or compute the result in parts.");
        return;
    }
    add_message(wording, "it needs at least %s", text_bytes(refusal->allocated + size).text);
    if (refusal->lines.count && refusal->lines.items[0].held.bytes > size) {
        const struct device_line *line = &refusal->lines.items[0];
        add_message(wording, ", and %s holds %s in %" PRIu64 " block%s", place_of(wording, line->stack),
                    text_bytes(line->held.bytes).text, line->held.blocks, text_plural(line->held.blocks));
    }
    add_hint(wording,
             "Make the step smaller: use a smaller batch and accumulate its gradients, checkpoint the "
             "activations, or lower the precision. Where no gradient is needed, turn gradients off.");
}

static void word_fragmentation(const struct wording *wording, const struct device_refusal *refusal)
{
    const struct device_pool *pool =
        allocator_kind_of(wording->catalog, wording->finding->allocator)->device_pool;
    add_message(wording, "memory is fragmented: %s is reserved but unused, in pieces that are each too small",
                text_bytes(refusal->unused).text);
    if (pool)
        add_hint(wording, "%s ", pool->fragmentation_remedy);
    add_hint(wording,
             "It also helps to pad inputs to a few fixed sizes, and to allocate what lives long before "
             "the temporaries.");
}

static void word_held_outside(const struct wording *wording, const struct device_refusal *refusal)
{
    add_message(wording, "%s was taken outside the framework, the most by %s",
                text_bytes(refusal->outside).text, place_of(wording, refusal->largest_outside.stack));
    add_hint(wording,
             "Two libraries that each keep a pool cannot use each other's. Limit the other one's pool, "
             "or have it release its memory first.");
}

static void word_held_by_others(const struct wording *wording, const struct device_refusal *refusal)
{
    add_message(wording, "the process was seen to use only %s of the device's %s",
                text_bytes(refusal->allocated + refusal->unused + refusal->outside).text,
                text_bytes(refusal->request.device_refusal.capacity).text);
    add_hint(wording, "Other processes may have the rest, which nvidia-smi lists, or another library took it "
                      "before the tracing. Or else the program has limited its share of the device.");
}

static void word_unknown(const struct wording *wording, const struct device_refusal *refusal)
{
    add_message(wording, "%s of its memory is from before the tracing, so the cause is not known",
                text_bytes(refusal->unfollowed).text);
    add_hint(wording, "Start the job with `heapwarden run --light`, to see which lines hold that memory.");
}

void word_device_refusal(const struct wording *wording)
{
    static void (*const word_cause[REFUSAL_CAUSES])(const struct wording *, const struct device_refusal *) = {
        [REFUSAL_GROWTH] = word_growth,
        [REFUSAL_LARGE_STEP] = word_large_step,
        [REFUSAL_FRAGMENTATION] = word_fragmentation,
        [REFUSAL_HELD_OUTSIDE] = word_held_outside,
        [REFUSAL_HELD_BY_OTHERS] = word_held_by_others,
        [REFUSAL_UNKNOWN] = word_unknown,
    };
    const struct finding *finding = wording->finding;
    const struct device_refusal *refusal = &finding->facts.device_refusal;
    set_title(wording, STACK_MAIN, "Refused");
    set_title(wording, STACK_ALLOC, "The most was allocated");
    add_message(wording, "%s had no room for %s; ",
                catalog_text(wording->catalog, refusal->request.device_refusal.name),
                text_bytes(finding->size).text);
    word_cause[refusal->cause](wording, refusal);
    if (!finding->is_error)
        add_hint(wording, " The process did not fail at once, so it may have caught the error on purpose.");
}
