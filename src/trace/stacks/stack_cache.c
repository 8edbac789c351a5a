#include "trace/stacks/stack_cache.h"

static void release_epoch(struct epoch *epoch)
{
    if (!epoch)
        return;
    assert(epoch->references > 0);
    epoch->references--;
    if (epoch->references)
        return;
    map_free(&epoch->stacks);
    vec_free(&epoch->unfinished);
    map_free_with_values(&epoch->python_code);
    map_free(&epoch->python_frames);
    free(epoch);
}

static struct epoch *add_epoch(struct stack_cache *cache, uint32_t id)
{
    struct epoch *epoch = must_alloc(sizeof(*epoch));
    *epoch = (struct epoch){.id = id, .references = 1};
    release_epoch(cache->epochs[EPOCHS_KEPT - 1]);
    for (size_t i = EPOCHS_KEPT - 1; i > 0; i--)
        cache->epochs[i] = cache->epochs[i - 1];
    cache->epochs[0] = epoch;
    return epoch;
}

struct epoch *stack_cache_epoch(struct stack_cache *cache, uint32_t id)
{
    for (size_t i = 0; i < EPOCHS_KEPT && cache->epochs[i]; i++)
        if (cache->epochs[i]->id == id)
            return cache->epochs[i];
    return add_epoch(cache, id);
}

void stack_cache_inherit(struct stack_cache *child, struct stack_cache *parent, uint32_t epoch)
{
    assert(!child->epochs[0]);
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

/* Chunks are in the order of their addresses, so the inner frames come first.
 *
 *     kept:    [ old inner chunks ..... slot ][ outer chunks ]
 *     result:  [ copy ....... slot ][ outer chunks ]
 */
chunk_vec stack_cache_complete_copy(struct stack_cache *cache, uint32_t tid, chunk_vec copy,
                                    uint64_t open_call_slot)
{
    assert(copy.count > 0);
    chunk_vec *kept = &stack_cache_sent_ahead(cache, tid)->stack;
    bool ends_at_slot = copy.items[copy.count - 1].address / HW_CHUNK == open_call_slot / HW_CHUNK;
    size_t old_inner = 0;
    size_t outer = 0;
    if (ends_at_slot) {
        while (old_inner < kept->count && kept->items[old_inner].address <= open_call_slot)
            old_inner++;
        outer = kept->count - old_inner;
    }
    vec_reserve(kept, copy.count + outer);
    if (old_inner != copy.count)
        memmove(kept->items + copy.count, kept->items + old_inner, outer * sizeof(*kept->items));
    memcpy(kept->items, copy.items, copy.count * sizeof(*copy.items));
    kept->count = copy.count + outer;
    return *kept;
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
    *cache = (struct stack_cache){0};
}
