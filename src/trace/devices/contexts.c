#include "trace/devices/contexts.h"

/* A program that only pushes must not make the tracer grow. */
#define MAX_PUSHED_CONTEXTS 64

/* The last is the current one. */
typedef VEC(struct device_place) place_vec;

static void free_places(place_vec *places)
{
    if (places)
        vec_free(places);
    free(places);
}

void contexts_free(struct contexts *contexts)
{
    map_each(entry, &contexts->threads)
        free_places(entry->pointer);
    map_free(&contexts->threads);
    map_free(&contexts->numbers);
}

void contexts_forget_thread(struct contexts *contexts, uint32_t tid)
{
    free_places(map_get_pointer(&contexts->threads, tid));
    map_remove(&contexts->threads, tid);
}

static struct device_place place_of_number(uint32_t number)
{
    return (struct device_place){.has_number = true, .number = number};
}

struct device_place contexts_find(const struct contexts *contexts, uint64_t context)
{
    uint64_t known = context ? map_get(&contexts->numbers, context) : 0;
    struct device_place place = known ? place_of_number((uint32_t)(known - 1)) : (struct device_place){0};
    place.context = context;
    return place;
}

struct device_place contexts_current(const struct contexts *contexts, uint32_t tid)
{
    const place_vec *places = map_get_pointer(&contexts->threads, tid);
    if (!places || !places->count)
        return (struct device_place){.has_number = contexts->has_seen_all};
    struct device_place place = places->items[places->count - 1];
    return place.has_number ? place : contexts_find(contexts, place.context);
}

static place_vec *places_of(struct contexts *contexts, uint32_t tid)
{
    struct map_entry *entry = map_put(&contexts->threads, tid);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(place_vec));
    return entry->pointer;
}

static void pop(place_vec *places)
{
    if (places->count)
        places->count--;
}

static void push(place_vec *places, struct device_place place)
{
    if (places->count == MAX_PUSHED_CONTEXTS)
        vec_remove_at(places, 0);
    vec_push(places, place);
}

static void replace(place_vec *places, struct device_place place)
{
    pop(places);
    push(places, place);
}

void contexts_follow(struct contexts *contexts, uint32_t tid, enum device_action action, uint64_t context,
                     uint32_t number)
{
    place_vec *places = places_of(contexts, tid);
    switch (action) {
    case DEVICE_SELECTS_NUMBER:
        replace(places, place_of_number(number));
        break;
    case DEVICE_RETAINS_CONTEXT:
    case DEVICE_CREATES_CONTEXT:
        assert(context);
        map_put(&contexts->numbers, context)->value = number + 1ULL;
        if (action == DEVICE_CREATES_CONTEXT)
            push(places, contexts_find(contexts, context));
        break;
    case DEVICE_SETS_CONTEXT:
        if (context)
            replace(places, contexts_find(contexts, context));
        else
            pop(places);
        break;
    case DEVICE_PUSHES_CONTEXT:
        push(places, contexts_find(contexts, context));
        break;
    case DEVICE_POPS_CONTEXT:
        pop(places);
        break;
    case DEVICE_DESTROYS_CONTEXT:
        if (places->count && places->items[places->count - 1].context == context)
            pop(places);
        if (context)
            map_remove(&contexts->numbers, context);
        break;
    default:
        break;
    }
}

void contexts_learn_number(struct contexts *contexts, uint32_t tid, uint32_t number)
{
    struct device_place place = contexts_current(contexts, tid);
    if (place.has_number)
        return;
    if (place.context)
        map_put(&contexts->numbers, place.context)->value = number + 1ULL;
    else
        replace(places_of(contexts, tid), place_of_number(number));
}

bool places_may_be_same(struct device_place a, struct device_place b)
{
    if (a.context && b.context)
        return a.context == b.context;
    return !a.has_number || !b.has_number || a.number == b.number;
}
