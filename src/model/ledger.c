#include "model/ledger.h"

#include <string.h>

#define REGION_BITS 14
#define REGION_SIZE (1U << REGION_BITS)
#define LOOK_BACK_REGIONS 64
#define HUGE_SIZE ((uint64_t)(LOOK_BACK_REGIONS - 1) * REGION_SIZE)

struct region {
    uint32_t references;
    uint16_t count;
    uint16_t capacity;
    uint16_t hint;      /* where the last search ended: neighbours tend to follow each other */
    uint8_t generation; /* of the ledger that last changed it */
    struct block blocks[];
};

_Static_assert(sizeof(struct block) == 24, "the memory for each block is a stated figure");

static uint64_t key_of(uint64_t address)
{
    return (address >> REGION_BITS) + 1;
}

static uint64_t address_of(uint64_t key, const struct block *block)
{
    return (key - 1) << REGION_BITS | block->offset;
}

static size_t region_bytes(size_t capacity)
{
    return sizeof(struct region) + capacity * sizeof(struct block);
}

/* The first block at or after `address`. */
static size_t lower_bound(const struct region *region, uint64_t address)
{
    uint32_t offset = address % REGION_SIZE;
    size_t next = region->hint + 1U;
    if (next <= region->count && region->blocks[next - 1].offset < offset &&
        (next == region->count || region->blocks[next].offset >= offset))
        return next;
    size_t low = 0, length = region->count;
    if (!length)
        return 0;
    while (length > 1) {
        size_t half = length / 2;
        low += region->blocks[low + half - 1].offset < offset ? half : 0;
        length -= half;
    }
    return low + (region->blocks[low].offset < offset);
}

static bool is_at(const struct region *region, size_t index, uint64_t address)
{
    return index < region->count && region->blocks[index].offset == address % REGION_SIZE;
}

static void release(struct region *region)
{
    if (!--region->references)
        free(region);
}

void ledger_clear(struct ledger *ledger)
{
    map_each(entry, &ledger->regions)
        release(entry->pointer);
    map_free(&ledger->regions);
    vec_free(&ledger->huge);
    ledger->cached_key = 0;
}

static struct region *store(struct ledger *ledger, uint64_t key, struct region *region)
{
    region->generation = ledger->generation;
    map_put(&ledger->regions, key)->pointer = region;
    ledger->cached_key = key;
    return ledger->cached_region = region;
}

static struct region *writable_region(struct ledger *ledger, uint64_t key)
{
    if (key == ledger->cached_key)
        return ledger->cached_region;
    struct region *region = map_get_pointer(&ledger->regions, key);
    if (!region)
        return NULL;
    if (region->references > 1) {
        struct region *copy = must_resize(NULL, region_bytes(region->capacity));
        memcpy(copy, region, region_bytes(region->count));
        region->references--;
        copy->references = 1;
        return store(ledger, key, copy);
    }
    region->generation = ledger->generation;
    ledger->cached_key = key;
    return ledger->cached_region = region;
}

static u64_vec list_keys(const struct ledger *ledger)
{
    u64_vec keys = {0};
    map_each(entry, &ledger->regions)
        vec_push(&keys, entry->key);
    return keys;
}

/* Puts every block into generation 0 and the ledger into generation 1. This copies all that was shared. */
static void restart_generations(struct ledger *ledger)
{
    ledger->generation = 0;
    u64_vec keys = list_keys(ledger);
    vec_each(key, &keys) {
        struct region *region = writable_region(ledger, *key);
        for (size_t i = 0; i < region->count; i++)
            region->blocks[i].generation = 0;
    }
    vec_free(&keys);
    ledger->generation = 1;
    ledger->cached_key = 0;
}

void ledger_fork(struct ledger *child, struct ledger *parent)
{
    *child = (struct ledger){.generation = parent->generation + 1};
    map_copy(&child->regions, &parent->regions);
    map_each(entry, &child->regions)
        ((struct region *)entry->pointer)->references++;
    vec_append(&child->huge, &parent->huge);
    parent->cached_key = 0;
    /* If the number simply wrapped, a distant ancestor's blocks would look like the child's own. */
    if (child->generation == 1U << GENERATION_BITS)
        restart_generations(child);
}

const struct block *ledger_find(const struct ledger *ledger, uint64_t address)
{
    const struct region *region = map_get_pointer(&ledger->regions, key_of(address));
    size_t index = region ? lower_bound(region, address) : 0;
    return region && is_at(region, index, address) ? &region->blocks[index] : NULL;
}

struct block *ledger_edit(struct ledger *ledger, uint64_t address)
{
    struct region *region = writable_region(ledger, key_of(address));
    if (!region)
        return NULL;
    if (!is_at(region, region->hint, address))
        region->hint = (uint16_t)lower_bound(region, address);
    return is_at(region, region->hint, address) ? &region->blocks[region->hint] : NULL;
}

struct block *ledger_put(struct ledger *ledger, uint64_t address, bool *is_new)
{
    struct block *block = ledger_edit(ledger, address);
    *is_new = !block;
    if (block)
        return block;

    uint64_t key = key_of(address);
    struct region *region = writable_region(ledger, key);
    if (!region) {
        region = store(ledger, key, must_alloc(region_bytes(1)));
        region->references = region->capacity = 1;
    } else if (region->count == region->capacity) {
        region->capacity += region->capacity / 3 + 2;
        region = store(ledger, key, must_resize(region, region_bytes(region->capacity)));
    }
    block = &region->blocks[region->hint];
    memmove(block + 1, block, (region->count++ - region->hint) * sizeof(*block));
    *block = (struct block){.offset = address % REGION_SIZE};
    return block;
}

static void drop_if_empty(struct ledger *ledger, uint64_t key, struct region *region)
{
    if (region->count)
        return;
    map_remove(&ledger->regions, key);
    release(region);
    ledger->cached_key = 0;
}

void ledger_remove(struct ledger *ledger, uint64_t address)
{
    struct block *block = ledger_edit(ledger, address);
    if (!block)
        return;
    struct region *region = ledger->cached_region;
    memmove(block, block + 1, (--region->count - region->hint) * sizeof(*block));
    drop_if_empty(ledger, key_of(address), region);
}

static size_t huge_lower_bound(const struct ledger *ledger, uint64_t address)
{
    size_t low = 0, high = ledger->huge.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ledger->huge.items[middle] < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void ledger_track_extent(struct ledger *ledger, uint64_t address, uint64_t size, bool is_live)
{
    if (size < HUGE_SIZE)
        return;
    u64_vec *huge = &ledger->huge;
    size_t at = huge_lower_bound(ledger, address);
    bool is_listed = at < huge->count && huge->items[at] == address;
    if (is_live && !is_listed) {
        vec_reserve(huge, huge->count + 1);
        memmove(&huge->items[at + 1], &huge->items[at], (huge->count++ - at) * sizeof(address));
        huge->items[at] = address;
    } else if (!is_live && is_listed) {
        memmove(&huge->items[at], &huge->items[at + 1], (--huge->count - at) * sizeof(address));
    }
}

struct located_block ledger_find_before(const struct ledger *ledger, uint64_t address, bool only_live)
{
    uint64_t first = key_of(address);
    for (uint64_t key = first; key && first - key < LOOK_BACK_REGIONS; key--) {
        const struct region *region = map_get_pointer(&ledger->regions, key);
        size_t index = !region ? 0 : key == first ? lower_bound(region, address) : region->count;
        while (index--)
            if (!only_live || !region->blocks[index].is_freed)
                return (struct located_block){address_of(key, &region->blocks[index]),
                                              &region->blocks[index]};
    }
    return (struct located_block){0};
}

static bool contains(struct located_block found, uint64_t address)
{
    return found.block && !found.block->is_freed && address - found.address < found.block->size;
}

struct located_block ledger_find_container(const struct ledger *ledger, uint64_t address)
{
    struct located_block found = ledger_find_before(ledger, address, true);
    size_t after = huge_lower_bound(ledger, address);
    if (!contains(found, address) && after) {
        found.address = ledger->huge.items[after - 1];
        found.block = ledger_find(ledger, found.address);
    }
    return contains(found, address) ? found : (struct located_block){0};
}

bool ledger_is_live_at(const struct ledger *ledger, uint64_t address)
{
    const struct block *exact = ledger_find(ledger, address);
    return (exact && !exact->is_freed) || ledger_find_container(ledger, address).block;
}

static bool visit_region(uint64_t key, const struct region *region, block_visitor *visit, void *context)
{
    for (size_t i = 0; i < region->count; i++)
        if (!visit(context, address_of(key, &region->blocks[i]), &region->blocks[i]))
            return false;
    return true;
}

void ledger_visit_in_order(const struct ledger *ledger, block_visitor *visit, void *context)
{
    u64_vec keys = list_keys(ledger);
    vec_sort(&keys, compare_u64);
    vec_each(key, &keys)
        if (!visit_region(*key, map_get_pointer(&ledger->regions, *key), visit, context))
            break;
    vec_free(&keys);
}

void ledger_visit_own(const struct ledger *ledger, block_visitor *visit, void *context)
{
    map_each(entry, &ledger->regions) {
        const struct region *region = entry->pointer;
        if (region->generation == ledger->generation && !visit_region(entry->key, region, visit, context))
            return;
    }
}

void ledger_filter(struct ledger *ledger, block_visitor *keep, void *context)
{
    u64_vec keys = list_keys(ledger);
    vec_each(key, &keys) {
        struct region *region = writable_region(ledger, *key);
        uint16_t kept = 0;
        for (size_t i = 0; i < region->count; i++)
            if (keep(context, address_of(*key, &region->blocks[i]), &region->blocks[i]))
                region->blocks[kept++] = region->blocks[i];
        region->count = kept;
        region->hint = 0;
        if (kept && kept < region->capacity / 2) {
            region->capacity = kept;
            region = store(ledger, *key, must_resize(region, region_bytes(kept)));
        }
        drop_if_empty(ledger, *key, region);
    }
    vec_free(&keys);
}
