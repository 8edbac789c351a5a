#include "model/ledger.h"

#include <assert.h>
#include <string.h>

#define REGION_BITS 14
#define REGION_SIZE (1U << REGION_BITS)
/* How many regions a search for the block before an address looks at, the address's own among them. */
#define LOOK_BACK_REGIONS 64
/* Such a search finds the start of any smaller block from any address inside it. */
#define HUGE_SIZE ((uint64_t)(LOOK_BACK_REGIONS - 1) * REGION_SIZE)

/* A region in a ledger's map has at least one block. */
struct region {
    uint32_t references; /* how many ledgers have it; it is changed only while that is one */
    uint16_t count;
    uint16_t capacity;
    uint16_t hint;      /* the index at which the last search ended */
    uint8_t generation; /* of the ledger that last changed it */
    struct block blocks[];
};

_Static_assert(sizeof(struct block) == 24, "the memory for each block is a stated figure");

/* A region's key is its number plus one, because a map has no key 0. */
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

/* Whether `index`, which is not 0, is where a block with this offset lies or would be inserted. */
static bool is_place_for(const struct region *region, size_t index, uint32_t offset)
{
    if (index > region->count || region->blocks[index - 1].offset >= offset)
        return false;
    return index == region->count || region->blocks[index].offset >= offset;
}

/* Returns the index of the first block at or after `address`, or the count if there is none. */
static size_t lower_bound(const struct region *region, uint64_t address)
{
    uint32_t offset = address % REGION_SIZE;
    /* Programs often allocate and free in order of address, so try just after the last search first. */
    size_t after_hint = region->hint + 1U;
    if (is_place_for(region, after_hint, offset))
        return after_hint;
    if (!region->count)
        return 0;

    /* A binary search whose step compiles to a conditional move. A branch could not be predicted. */
    size_t low = 0;
    size_t length = region->count;
    while (length > 1) {
        size_t half = length / 2;
        bool is_in_upper_half = region->blocks[low + half - 1].offset < offset;
        low += is_in_upper_half ? half : 0;
        length -= half;
    }
    return low + (region->blocks[low].offset < offset);
}

/* Whether the region has a block with this index, and that starts at `address`. */
static bool is_at(const struct region *region, size_t index, uint64_t address)
{
    return index < region->count && region->blocks[index].offset == address % REGION_SIZE;
}

static void drop_reference(struct region *region)
{
    assert(region->references > 0);
    region->references--;
    if (!region->references)
        free(region);
}

void ledger_clear(struct ledger *ledger)
{
    map_each(entry, &ledger->regions)
        drop_reference(entry->pointer);
    map_free(&ledger->regions);
    vec_free(&ledger->huge);
    ledger->cached_key = 0;
}

/* Marks a region as changed in this generation, and caches it for the next change. */
static void begin_change(struct ledger *ledger, uint64_t key, struct region *region)
{
    assert(region->references == 1);
    region->generation = ledger->generation;
    ledger->cached_key = key;
    ledger->cached_region = region;
}

/* Puts a region that is new, or has moved, into the map. */
static void store_region(struct ledger *ledger, uint64_t key, struct region *region)
{
    map_put(&ledger->regions, key)->pointer = region;
    begin_change(ledger, key, region);
}

/* Gives the ledger its own copy of a region that it has shared so far. */
static struct region *unshare_region(struct ledger *ledger, uint64_t key, struct region *shared)
{
    struct region *copy = must_resize(NULL, region_bytes(shared->capacity));
    memcpy(copy, shared, region_bytes(shared->count));
    copy->references = 1;
    shared->references--;
    store_region(ledger, key, copy);
    return copy;
}

/* Returns the region in a state in which it may be changed, or NULL if the ledger has no block there. */
static struct region *writable_region(struct ledger *ledger, uint64_t key)
{
    if (key == ledger->cached_key) {
        assert(ledger->cached_region->references == 1);
        return ledger->cached_region;
    }
    struct region *region = map_get_pointer(&ledger->regions, key);
    if (!region)
        return NULL;
    if (region->references > 1)
        return unshare_region(ledger, key, region);
    begin_change(ledger, key, region);
    return region;
}

/* The region must be writable. Returns its new place. */
static struct region *resize_region(struct ledger *ledger, uint64_t key, struct region *region,
                                    uint16_t capacity)
{
    assert(capacity >= region->count);
    region = must_resize(region, region_bytes(capacity));
    region->capacity = capacity;
    store_region(ledger, key, region);
    return region;
}

/* For going through the regions in order, or while the map changes. The caller frees the list. */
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
    map_each(entry, &child->regions) {
        struct region *region = entry->pointer;
        region->references++;
    }
    vec_append(&child->huge, &parent->huge);
    parent->cached_key = 0; /* that region is shared now */
    /* If the number simply wrapped, a distant ancestor's blocks would look like the child's own. */
    if (child->generation == 1U << GENERATION_BITS)
        restart_generations(child);
}

const struct block *ledger_find(const struct ledger *ledger, uint64_t address)
{
    const struct region *region = map_get_pointer(&ledger->regions, key_of(address));
    if (!region)
        return NULL;
    size_t index = lower_bound(region, address);
    return is_at(region, index, address) ? &region->blocks[index] : NULL;
}

/* This leaves the region cached, with its hint at the block or at the place where the block would go.
 * ledger_put() and ledger_remove() rely on that. */
struct block *ledger_edit(struct ledger *ledger, uint64_t address)
{
    struct region *region = writable_region(ledger, key_of(address));
    if (!region)
        return NULL;
    if (!is_at(region, region->hint, address))
        region->hint = (uint16_t)lower_bound(region, address);
    return is_at(region, region->hint, address) ? &region->blocks[region->hint] : NULL;
}

/* Returns the writable region for the key, with room for one more block. */
static struct region *region_with_room(struct ledger *ledger, uint64_t key)
{
    struct region *region = writable_region(ledger, key);
    if (!region) {
        region = must_alloc(region_bytes(1));
        region->references = 1;
        region->capacity = 1;
        store_region(ledger, key, region);
    } else if (region->count == region->capacity) {
        /* Unused room is most of the ledger's overhead, so a region grows by only a third. */
        region = resize_region(ledger, key, region, region->capacity + region->capacity / 3 + 2);
    }
    return region;
}

struct block *ledger_put(struct ledger *ledger, uint64_t address, bool *is_new)
{
    struct block *block = ledger_edit(ledger, address);
    *is_new = !block;
    if (block)
        return block;

    struct region *region = region_with_room(ledger, key_of(address));
    assert(region->hint <= region->count && region->count < region->capacity);
    size_t later_blocks = region->count - region->hint;
    block = &region->blocks[region->hint];
    memmove(block + 1, block, later_blocks * sizeof(*block));
    *block = (struct block){.offset = address % REGION_SIZE};
    region->count++;
    return block;
}

static void drop_if_empty(struct ledger *ledger, uint64_t key, struct region *region)
{
    if (region->count)
        return;
    map_remove(&ledger->regions, key);
    drop_reference(region);
    ledger->cached_key = 0;
}

void ledger_remove(struct ledger *ledger, uint64_t address)
{
    struct block *block = ledger_edit(ledger, address);
    if (!block)
        return;
    struct region *region = ledger->cached_region;
    assert(block == &region->blocks[region->hint]);
    region->count--;
    size_t later_blocks = region->count - region->hint;
    memmove(block, block + 1, later_blocks * sizeof(*block));
    drop_if_empty(ledger, key_of(address), region);
}

/* Returns how many huge blocks start before `address`. */
static size_t count_huge_before(const struct ledger *ledger, uint64_t address)
{
    if (!address)
        return 0;
    return count_up_to(ledger->huge.items, ledger->huge.count, sizeof(uint64_t), 0, address - 1);
}

void ledger_track_extent(struct ledger *ledger, uint64_t address, uint64_t size, bool is_live)
{
    if (size < HUGE_SIZE)
        return;
    u64_vec *huge = &ledger->huge;
    size_t index = count_huge_before(ledger, address);
    bool is_listed = index < huge->count && huge->items[index] == address;
    if (is_live && !is_listed)
        vec_insert(huge, index, address);
    else if (!is_live && is_listed)
        vec_remove_at(huge, index);
}

/* Returns the last of the region's first `count` blocks that qualifies, or NULL. */
static const struct block *find_last_block(const struct region *region, size_t count, bool only_live)
{
    for (size_t i = count; i > 0; i--) {
        const struct block *block = &region->blocks[i - 1];
        if (!only_live || !block->is_freed)
            return block;
    }
    return NULL;
}

struct located_block ledger_find_before(const struct ledger *ledger, uint64_t address, bool only_live)
{
    uint64_t own_key = key_of(address);
    for (uint64_t key = own_key; key > 0 && own_key - key < LOOK_BACK_REGIONS; key--) {
        const struct region *region = map_get_pointer(&ledger->regions, key);
        if (!region)
            continue;
        size_t blocks_before = key == own_key ? lower_bound(region, address) : region->count;
        const struct block *block = find_last_block(region, blocks_before, only_live);
        if (block)
            return (struct located_block){address_of(key, block), block};
    }
    return (struct located_block){0};
}

static struct located_block find_huge_before(const struct ledger *ledger, uint64_t address)
{
    size_t count = count_huge_before(ledger, address);
    if (!count)
        return (struct located_block){0};
    uint64_t start = ledger->huge.items[count - 1];
    return (struct located_block){start, ledger_find(ledger, start)};
}

static bool is_live_around(struct located_block found, uint64_t address)
{
    return found.block && !found.block->is_freed && address - found.address < found.block->size;
}

struct located_block ledger_find_container(const struct ledger *ledger, uint64_t address)
{
    struct located_block nearest = ledger_find_before(ledger, address, /*only_live=*/true);
    if (is_live_around(nearest, address))
        return nearest;
    struct located_block huge = find_huge_before(ledger, address);
    if (is_live_around(huge, address))
        return huge;
    return (struct located_block){0};
}

struct located_block ledger_find_live(const struct ledger *ledger, uint64_t address)
{
    const struct block *exact = ledger_find(ledger, address);
    if (exact && !exact->is_freed)
        return (struct located_block){address, exact};
    return ledger_find_container(ledger, address);
}

bool ledger_is_live_at(const struct ledger *ledger, uint64_t address)
{
    return ledger_find_live(ledger, address).block != NULL;
}

/* Returns false if the visitor has ended the visit. */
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
        bool is_changed_since_fork = region->generation == ledger->generation;
        if (is_changed_since_fork && !visit_region(entry->key, region, visit, context))
            return;
    }
}

static void filter_region(struct ledger *ledger, uint64_t key, block_visitor *keep, void *context)
{
    struct region *region = writable_region(ledger, key);
    uint16_t kept = 0;
    for (size_t i = 0; i < region->count; i++)
        if (keep(context, address_of(key, &region->blocks[i]), &region->blocks[i]))
            region->blocks[kept++] = region->blocks[i];
    region->count = kept;
    region->hint = 0;
    if (kept > 0 && kept < region->capacity / 2)
        region = resize_region(ledger, key, region, kept);
    drop_if_empty(ledger, key, region);
}

void ledger_filter(struct ledger *ledger, block_visitor *keep, void *context)
{
    u64_vec keys = list_keys(ledger);
    vec_each(key, &keys)
        filter_region(ledger, *key, keep, context);
    vec_free(&keys);
}
