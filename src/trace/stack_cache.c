#include "trace/stack_cache.h"

static void release_epoch(struct epoch *epoch)
{
    if (epoch && !--epoch->references) {
        map_free(&epoch->stacks);
        vec_free(&epoch->unfinished);
        map_free_with_values(&epoch->python_code);
        map_free(&epoch->python_frames);
        free(epoch);
    }
}

/* Other threads' records may still carry a code epoch that has just been replaced. */
struct epoch *stack_cache_epoch(struct stack_cache *cache, uint32_t id)
{
    for (size_t i = 0; i < EPOCHS_KEPT && cache->epochs[i]; i++)
        if (cache->epochs[i]->id == id)
            return cache->epochs[i];
    release_epoch(cache->epochs[EPOCHS_KEPT - 1]);
    for (size_t i = EPOCHS_KEPT - 1; i; i--)
        cache->epochs[i] = cache->epochs[i - 1];
    cache->epochs[0] = must_alloc(sizeof(struct epoch));
    *cache->epochs[0] = (struct epoch){.id = id, .references = 1};
    return cache->epochs[0];
}

void stack_cache_inherit(struct stack_cache *child, struct stack_cache *parent, uint32_t epoch)
{
    child->epochs[0] = stack_cache_epoch(parent, epoch);
    child->epochs[0]->references++;
}

python_calls stack_cache_take_calls(struct stack_cache *cache, uint32_t tid)
{
    python_calls *kept = map_get_pointer(&cache->python_calls, tid), calls = kept ? *kept : (python_calls){0};
    map_remove(&cache->python_calls, tid);
    free(kept);
    return calls;
}

void stack_cache_free(struct stack_cache *cache)
{
    for (size_t i = 0; i < EPOCHS_KEPT; i++)
        release_epoch(cache->epochs[i]);
    map_each(entry, &cache->python_calls)
        vec_free((python_calls *)entry->pointer);
    map_free_with_values(&cache->python_calls);
}
