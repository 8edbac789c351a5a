#include "trace/stacks/stack_cache.h"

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

struct sent_ahead *stack_cache_sent_ahead(struct stack_cache *cache, uint32_t tid)
{
    struct map_entry *entry = map_put(&cache->sent_ahead, tid);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct sent_ahead));
    return entry->pointer;
}

python_calls stack_cache_calls(const struct stack_cache *cache, uint32_t tid)
{
    const struct sent_ahead *sent = map_get_pointer(&cache->sent_ahead, tid);
    return sent ? sent->calls : (python_calls){0};
}

chunk_vec stack_cache_complete_copy(struct stack_cache *cache, uint32_t tid, chunk_vec copy,
                                    uint64_t open_call_slot)
{
    chunk_vec *stack = &stack_cache_sent_ahead(cache, tid)->stack;
    size_t inner = 0, outer = 0;
    if (copy.items[copy.count - 1].address / HW_CHUNK == open_call_slot / HW_CHUNK) {
        while (inner < stack->count && stack->items[inner].address <= open_call_slot)
            inner++;
        outer = stack->count - inner;
    }
    vec_reserve(stack, copy.count + outer);
    if (inner != copy.count)
        memmove(stack->items + copy.count, stack->items + inner, outer * sizeof(*stack->items));
    memcpy(stack->items, copy.items, copy.count * sizeof(*copy.items));
    stack->count = copy.count + outer;
    return *stack;
}

static void sent_ahead_free(struct sent_ahead *sent)
{
    if (!sent)
        return;
    vec_free(&sent->calls);
    vec_free(&sent->copies);
    vec_free(&sent->stack);
    free(sent);
}

void stack_cache_forget_thread(struct stack_cache *cache, uint32_t tid)
{
    sent_ahead_free(map_get_pointer(&cache->sent_ahead, tid));
    map_remove(&cache->sent_ahead, tid);
}

void stack_cache_free(struct stack_cache *cache)
{
    for (size_t i = 0; i < EPOCHS_KEPT; i++)
        release_epoch(cache->epochs[i]);
    map_each(entry, &cache->sent_ahead)
        sent_ahead_free(entry->pointer);
    map_free(&cache->sent_ahead);
}
