#include "model/devices.h"

static uint64_t excess(uint64_t bytes, uint64_t base)
{
    return bytes > base ? bytes - base : 0;
}

void device_free(struct device *device)
{
    if (!device)
        return;
    device_end(device);
    profile_free(&device->pool.profile);
    profile_free(&device->outside.profile);
    free(device);
}

struct device *devices_find(const device_vec *devices, uint32_t name)
{
    vec_each(device, devices)
        if ((*device)->name == name)
            return *device;
    return NULL;
}

/* Takes a block off the record, and returns it. Its size is 0 if there was none. */
static struct device_block remove_block(struct device_blocks *blocks, uint64_t address, enum block_end end)
{
    struct device_block *live = map_get_pointer(&blocks->by_address, address);
    if (!live)
        return (struct device_block){0};
    struct device_block block = *live;
    map_remove(&blocks->by_address, address);
    free(live);
    if (!block.is_segment)
        profile_remove(&blocks->profile, block.stack, block.size, end);
    return block;
}

static struct device_block *add_block(struct device_blocks *blocks, const struct event *event)
{
    /* If the address is in use, the free of its last block was not seen. */
    remove_block(blocks, event->device.address, BLOCK_FORGOTTEN);
    struct device_block *block = must_alloc(sizeof(*block));
    *block = (struct device_block){
        .size = event->device.size, .stack = event->stack, .is_segment = event->flags & DEVICE_SEGMENT};
    map_put(&blocks->by_address, event->device.address)->pointer = block;
    if (!block->is_segment)
        profile_add(&blocks->profile, block->stack, block->size, event->time);
    return block;
}

/* Returns the round of the stack's new block. */
static uint64_t count_round(struct device *device, const struct event *event)
{
    struct map_entry *entry = map_put(&device->rounds, event->stack + 1ULL);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct device_rounds));
    struct device_rounds *rounds = entry->pointer;
    bool has_looped = rounds->calls != device->calls && rounds->frees != device->frees;
    if (!rounds->count || has_looped) {
        rounds->count++;
        if (rounds->count == 2)
            rounds->second_began = device->allocations;
    }
    rounds->live++;
    rounds->most_live = MAX(rounds->most_live, rounds->live);
    rounds->calls = device->calls;
    rounds->frees = device->frees;
    rounds->is_inside_step = event->flags & DEVICE_INSIDE_STEP;
    return rounds->count;
}

static void note_peak(struct device *device, uint64_t time)
{
    if (device->allocated <= device->peak)
        return;
    device->peak = device->allocated;
    device->peak_time = time;
    device->unfollowed_at_peak = device_unfollowed_bytes(device);
}

static void allocate_in_pool(struct device *device, const struct event *event)
{
    device->allocations++;
    if (event->flags & DEVICE_NEW_CALL)
        device->calls++;
    struct device_block *block = add_block(&device->pool, event);
    block->serial = device->allocations;
    block->round = count_round(device, event);
    device->allocated += block->size;
    note_peak(device, event->time);
}

static void count_release(struct device *device, uint32_t stack)
{
    struct device_rounds *rounds = map_get_pointer(&device->rounds, stack + 1ULL);
    if (!rounds || !rounds->live)
        return;
    rounds->live--;
    if (rounds->live)
        return;
    rounds->most_released = MAX(rounds->most_released, rounds->most_live);
    rounds->most_live = 0;
}

/* A pool that reports its frees gives the size even of a block from before the tracing. */
static void free_in_pool(struct device *device, const struct event *event)
{
    struct device_block block = remove_block(&device->pool, event->device.address, BLOCK_FREED);
    device->frees++;
    if (block.size)
        count_release(device, block.stack);
    device->allocated = excess(device->allocated, block.size ? block.size : event->device.size);
}

/* A pool says nothing when it gives a segment back, as PyTorch does in empty_cache(). */
static void free_outside(struct device *device, const struct event *event)
{
    struct device_block block = remove_block(&device->outside, event->device.address, BLOCK_FREED);
    if (block.is_segment)
        device->reserved = excess(device->reserved, block.size);
}

static void forget_all(struct device_blocks *blocks)
{
    map_each(entry, &blocks->by_address) {
        const struct device_block *block = entry->pointer;
        if (!block->is_segment)
            profile_remove(&blocks->profile, block->stack, block->size, BLOCK_FORGOTTEN);
    }
    map_free_with_values(&blocks->by_address);
}

static void forget_pool(struct device *device)
{
    forget_all(&device->pool);
    map_free_with_values(&device->rounds);
}

static void end_doubt(struct device *device, bool is_confirmed)
{
    if (device->is_in_doubt && !is_confirmed)
        forget_pool(device);
    device->is_in_doubt = false;
}

static void set_totals(struct device *device, const struct event *event)
{
    end_doubt(device, device->allocated == event->device_totals.allocated);
    device->allocated = event->device_totals.allocated;
    device->reserved = event->device_totals.reserved;
    device->is_reserved_known = !(event->flags & DEVICE_RESERVED_UNKNOWN);
    note_peak(device, event->time);
}

void device_apply(struct device *device, const struct event *event)
{
    if (event->type == EVENT_DEVICE_TOTALS) {
        device->allocator = event->device_totals.allocator;
        set_totals(device, event);
        return;
    }
    /* Only a damaged recording has such an address, which cannot be a key. */
    if (!event->device.address)
        return;
    bool is_allocation = event->type == EVENT_DEVICE_ALLOC;
    if (event->flags & DEVICE_OF_DRIVER) {
        if (is_allocation)
            add_block(&device->outside, event);
        else
            free_outside(device, event);
        return;
    }
    device->allocator = event->device.allocator;
    end_doubt(device, /*is_confirmed=*/false);
    if (is_allocation)
        allocate_in_pool(device, event);
    else
        free_in_pool(device, event);
    /* Lost allocations and frees may have had the same sum. Then it shows only now that some blocks are gone.
     */
    if (device->pool.profile.live.bytes > device->allocated)
        forget_pool(device);
}

void device_note_loss(struct device *device)
{
    forget_all(&device->outside);
    device->is_in_doubt = true;
}

void device_end(struct device *device)
{
    device->has_ended = true;
    end_doubt(device, /*is_confirmed=*/false);
    map_free_with_values(&device->pool.by_address);
    map_free_with_values(&device->outside.by_address);
    map_free_with_values(&device->rounds);
}

uint64_t device_unfollowed_bytes(const struct device *device)
{
    return excess(device->allocated, device->pool.profile.live.bytes);
}

uint64_t device_unused_bytes(const struct device *device)
{
    return device->is_reserved_known ? excess(device->reserved, device->allocated) : 0;
}

uint64_t device_live_bytes(const struct device *device)
{
    return device->allocated + device->outside.profile.live.bytes;
}

const struct device_rounds *device_rounds_of(const struct device *device, uint32_t stack)
{
    return map_get_pointer(&device->rounds, stack + 1ULL);
}

struct event device_totals_to_event(const struct device *device)
{
    return (struct event){.type = EVENT_DEVICE_TOTALS,
                          .flags = device->is_reserved_known ? 0 : DEVICE_RESERVED_UNKNOWN,
                          .device_totals.name = device->name,
                          .device_totals.allocator = device->allocator,
                          .device_totals.allocated = device->allocated,
                          .device_totals.reserved = device->reserved};
}

uint32_t event_changed_device(const struct event *event)
{
    if (event->type == EVENT_DEVICE_TOTALS)
        return event->device_totals.name;
    return event->type == EVENT_DEVICE_ALLOC || event->type == EVENT_DEVICE_FREE ? event->device.name : 0;
}
