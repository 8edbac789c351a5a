#include "detect/refusal_cause.h"

#include "model/grouping.h"

#define LINES_SHOWN 5
/* A stack grows only if it still has blocks from so many of its earlier rounds. */
#define LEAST_GROWING_ROUNDS 3
/* No model has this many layers, so a stack that has repeated so often is in a loop of the program's. */
#define MORE_THAN_LAYERS 256

/* The blocks that one stack still has from rounds that are over. */
struct leftovers {
    uint64_t bytes, blocks;
    uint64_t first_round, last_round;
};

/* The serial from which a block of the stack can be growth, or UINT64_MAX if none can. */
static uint64_t start_of_growth(const struct device_rounds *rounds, const struct device_rounds *refused)
{
    if (rounds->live <= rounds->most_released)
        return UINT64_MAX;
    /* The first round of a loop makes what the others use again, such as an optimizer's state. */
    if (refused && refused->count >= LEAST_GROWING_ROUNDS)
        return refused->second_began;
    /* The request is new, and so does not show when the loop began. */
    bool is_surely_in_loop = rounds->is_inside_step || rounds->count >= MORE_THAN_LAYERS;
    return is_surely_in_loop ? rounds->second_began : UINT64_MAX;
}

static void add_leftover(struct map *by_stack, const struct device_block *block)
{
    struct map_entry *entry = map_put(by_stack, block->stack + 1ULL);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct leftovers));
    struct leftovers *left = entry->pointer;
    left->first_round = left->blocks ? MIN(left->first_round, block->round) : block->round;
    left->last_round = MAX(left->last_round, block->round);
    left->bytes += block->size;
    left->blocks++;
}

/* Returns a struct leftovers for each stack + 1. The caller frees them. */
static struct map find_leftovers(const struct device *device, uint32_t refused_stack)
{
    struct map by_stack = {0};
    const struct device_rounds *refused = device_rounds_of(device, refused_stack);
    map_each(entry, &device->pool.by_address) {
        const struct device_block *block = entry->pointer;
        const struct device_rounds *rounds = device_rounds_of(device, block->stack);
        if (block->round < rounds->count && block->serial >= start_of_growth(rounds, refused))
            add_leftover(&by_stack, block);
    }
    return by_stack;
}

static uint64_t grown_bytes(const struct device *device, const struct profile_site *site,
                            const struct map *leftovers, uint32_t refused_stack)
{
    /* A loop that does nothing but keep blocks has no rounds. */
    const struct device_rounds *rounds = device_rounds_of(device, site->stack);
    bool has_never_freed = site->allocated.blocks == site->live.blocks;
    if (site->stack == refused_stack && has_never_freed && rounds->live >= MORE_THAN_LAYERS &&
        !rounds->is_inside_step)
        return site->live.bytes;

    const struct leftovers *left = map_get_pointer(leftovers, site->stack + 1ULL);
    if (!left || left->blocks < LEAST_GROWING_ROUNDS)
        return 0;
    return left->last_round - left->first_round + 1 >= LEAST_GROWING_ROUNDS ? left->bytes : 0;
}

/* An entry's `allocated` carries the live blocks through the grouping, and its `in_use` the grown bytes. */
static struct entry entry_of_site(const struct profile_site *site, uint64_t grown)
{
    return (struct entry){
        .value = site->live.bytes, .stack = site->stack, .allocated = site->live, .in_use = grown};
}

static struct device_line line_of_entry(const struct entry *entry)
{
    return (struct device_line){.stack = entry->stack, .held = entry->allocated, .grown = entry->in_use};
}

/* A line may be reached by a step that frees its blocks and by another that keeps them, as a model's
 * `forward` is. Of its stacks, this returns the one that has grown most. */
static uint32_t find_growing_stack(struct catalog *catalog, const entry_vec *stacks, uint64_t key_of_line)
{
    struct entry most = {0};
    vec_each(entry, stacks)
        if (entry->in_use > most.in_use &&
            stack_group_key(catalog, GROUP_BY_LINE, entry->stack) == key_of_line)
            most = *entry;
    return most.stack;
}

static void list_lines(struct catalog *catalog, const struct device *device, struct device_refusal *refusal)
{
    struct map leftovers = find_leftovers(device, refusal->request.stack);
    entry_vec stacks = {0}, lines = {0};
    vec_each(site, &device->pool.profile.sites)
        if (site->live.bytes)
            vec_push(&stacks,
                     entry_of_site(site, grown_bytes(device, site, &leftovers, refusal->request.stack)));
    vec_append(&lines, &stacks);
    entries_group(catalog, GROUP_BY_LINE, &lines, SIZE_MAX);

    struct entry *fastest = NULL;
    vec_each(entry, &lines) {
        refusal->grown += entry->in_use;
        if (entry->in_use > (fastest ? fastest->in_use : 0))
            fastest = entry;
    }
    if (fastest) {
        fastest->stack = find_growing_stack(catalog, &stacks, fastest->key);
        refusal->fastest_growing = line_of_entry(fastest);
    }
    for (size_t i = 0; i < MIN(lines.count, LINES_SHOWN); i++)
        vec_push(&refusal->lines, line_of_entry(&lines.items[i]));
    vec_free(&lines);
    vec_free(&stacks);
    map_free_with_values(&leftovers);
}

static struct device_line find_largest_outside(struct catalog *catalog, const struct device *device)
{
    entry_vec lines = {0};
    vec_each(site, &device->outside.profile.sites)
        if (site->live.bytes)
            vec_push(&lines, entry_of_site(site, 0));
    entries_group(catalog, GROUP_BY_LINE, &lines, 1);
    struct device_line largest = lines.count ? line_of_entry(&lines.items[0]) : (struct device_line){0};
    vec_free(&lines);
    return largest;
}

/* The device's capacity is not always known. */
static uint64_t room_for_pool(const struct device *device, const struct event *request)
{
    return MAX(request->device_refusal.capacity, MAX(device->reserved, device->peak));
}

/* Whether the growth is large, and the request would have had room without it. */
static bool is_explained_by_growth(const struct device *device, const struct device_refusal *refusal)
{
    const struct event *request = &refusal->request;
    uint64_t needed_without_growth =
        refusal->allocated - MIN(refusal->grown, refusal->allocated) + request->device_refusal.size;
    /* A job that runs close to the limit fails of little growth. Then the rest has been seen to fit. */
    if (refusal->grown > refusal->allocated / 50 && needed_without_growth <= device->peak)
        return true;
    return refusal->grown > refusal->allocated / 10 &&
           needed_without_growth <= room_for_pool(device, request);
}

/* Every pool has some unused pieces, so a small request that fails beside those is no sign of it. */
static bool is_explained_by_fragmentation(const struct device_refusal *refusal)
{
    uint64_t reserved = refusal->allocated + refusal->unused;
    return refusal->unused >= refusal->request.device_refusal.size && refusal->unused >= reserved / 10;
}

/* The driver itself needs some hundreds of megabytes, which the margin allows for. */
static bool has_room_that_others_hold(const struct device_refusal *refusal)
{
    const struct event *request = &refusal->request;
    uint64_t wanted = refusal->allocated + refusal->unused + refusal->outside + request->device_refusal.size;
    return wanted < request->device_refusal.capacity / 4 * 3;
}

/* What is from before the tracing may have piled up. Unless it is the larger part, an earlier step that has
 * fitted beside it shows that this step is to blame. */
static bool may_have_grown_unseen(const struct device *device, const struct device_refusal *refusal)
{
    const struct event *request = &refusal->request;
    uint64_t needed = refusal->allocated + request->device_refusal.size;
    if (refusal->unfollowed > needed / 2)
        return true;
    const struct device_rounds *rounds = device_rounds_of(device, request->stack);
    if (rounds && rounds->count > 1)
        return false;
    return refusal->unfollowed > refusal->allocated / 10 &&
           needed - refusal->unfollowed <= room_for_pool(device, request);
}

static enum refusal_cause choose_cause(const struct device *device, const struct device_refusal *refusal)
{
    bool has_grown = is_explained_by_growth(device, refusal);
    bool is_fragmented = is_explained_by_fragmentation(refusal);
    uint64_t size = refusal->request.device_refusal.size;
    if (has_grown && (!is_fragmented || refusal->grown >= refusal->unused))
        return REFUSAL_GROWTH;
    if (is_fragmented)
        return REFUSAL_FRAGMENTATION;
    if (has_room_that_others_hold(refusal))
        return REFUSAL_HELD_BY_OTHERS;
    if (refusal->outside > refusal->allocated + size)
        return REFUSAL_HELD_OUTSIDE;
    if (may_have_grown_unseen(device, refusal))
        return REFUSAL_UNKNOWN;
    return REFUSAL_LARGE_STEP;
}

struct device_refusal refusal_examine(struct catalog *catalog, const struct device *device,
                                      const struct event *request)
{
    struct device_refusal refusal = {
        .request = *request,
        .allocated = device->allocated,
        .unused = device_unused_bytes(device),
        .is_reserved_known = device->is_reserved_known,
        .unfollowed = device_unfollowed_bytes(device),
        .outside = device->outside.profile.live.bytes,
        .largest_outside = find_largest_outside(catalog, device),
    };
    list_lines(catalog, device, &refusal);
    refusal.cause = choose_cause(device, &refusal);
    return refusal;
}

u32_vec refusal_stacks_to_group(const struct device *device)
{
    u32_vec stacks = {0};
    const struct profile *profiles[] = {&device->pool.profile, &device->outside.profile};
    for (size_t i = 0; i < COUNT_OF(profiles); i++)
        vec_each(site, &profiles[i]->sites)
            if (site->live.bytes)
                vec_push(&stacks, site->stack);
    return stacks;
}
