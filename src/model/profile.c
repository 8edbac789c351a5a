#include "model/profile.h"

#include <assert.h>

#include "base/map.h"

void profile_free(struct profile *profile)
{
    vec_free(&profile->sites);
    vec_free(&profile->remains);
    number_index_free(&profile->site_index);
}

static void grow_site_index(struct profile *profile)
{
    number_index_renew(&profile->site_index, profile->sites.count + 1);
    for (uint32_t i = 0; i < profile->sites.count; i++)
        number_index_add(&profile->site_index, hash_word(profile->sites.items[i].stack), i + 1);
}

static struct profile_site *find_or_add_site(struct profile *profile, uint32_t stack)
{
    if (!number_index_has_room(&profile->site_index, profile->sites.count + 1))
        grow_site_index(profile);
    uint64_t hash = hash_word(stack);
    uint64_t at = hash;
    for (;;) {
        uint32_t number = number_index_next(&profile->site_index, hash, &at);
        if (!number)
            break;
        struct profile_site *site = &profile->sites.items[number - 1];
        if (site->stack == stack)
            return site;
    }
    vec_push(&profile->sites, (struct profile_site){.stack = stack});
    number_index_add(&profile->site_index, hash, (uint32_t)profile->sites.count);
    return &profile->sites.items[profile->sites.count - 1];
}

/* Returns the stack's site, after saving its share of the latest peak. */
static struct profile_site *site_to_change(struct profile *profile, uint32_t stack)
{
    struct profile_site *site = find_or_add_site(profile, stack);
    site->peak_bytes = profile_bytes_at_peak(profile, site);
    site->peak_number = profile->peak_number;
    return site;
}

static void add_block(struct amount *amount, uint64_t size)
{
    amount->blocks++;
    amount->bytes += size;
}

static void remove_block(struct amount *amount, uint64_t size)
{
    amount->blocks--;
    amount->bytes -= size;
}

static void tell_listener(const struct profile *profile, struct profile_change change)
{
    if (profile->listener.changed)
        profile->listener.changed(profile->listener.context, &change);
}

void profile_add(struct profile *profile, uint32_t stack, uint64_t size, uint64_t time)
{
    struct profile_site *site = site_to_change(profile, stack);
    tell_listener(profile, (struct profile_change){.kind = PROFILE_ADDED, .stack = stack, .size = size});
    add_block(&site->allocated, size);
    add_block(&site->live, size);
    add_block(&profile->allocated, size);
    add_block(&profile->live, size);
    if (profile->live.bytes > profile->peak_bytes) {
        profile->peak_bytes = profile->live.bytes;
        profile->peak_time = time;
        profile->peak_number++;
    }
}

static void leave_block(struct profile *profile, struct profile_site *site, uint64_t size, enum block_end end)
{
    if (!site->remains) {
        vec_push(&profile->remains, (struct site_remains){0});
        site->remains = (uint32_t)profile->remains.count;
    }
    struct site_remains *remains = &profile->remains.items[site->remains - 1];
    add_block(&remains->left, size);
    add_block(&profile->left, size);
    if (end != BLOCK_LEFT_MAPPED)
        add_block(&remains->leaked, size);
    if (end == BLOCK_LEFT)
        remains->is_unscanned = true;
}

void profile_remove(struct profile *profile, uint32_t stack, uint64_t size, enum block_end end)
{
    struct profile_site *site = site_to_change(profile, stack);
    tell_listener(profile, (struct profile_change){PROFILE_REMOVED, end, stack, size});
    remove_block(&site->live, size);
    remove_block(&profile->live, size);
    switch (end) {
    case BLOCK_FREED:
    case BLOCK_FORGOTTEN:
        break;
    case BLOCK_FREED_SOON:
        site->short_lived++;
        profile->short_lived++;
        break;
    case BLOCK_LEFT:
    case BLOCK_LEFT_SCANNED:
    case BLOCK_LEFT_MAPPED:
        leave_block(profile, site, size, end);
        break;
    case BLOCK_NEVER_WAS:
        remove_block(&site->allocated, size);
        remove_block(&profile->allocated, size);
        break;
    }
}

void profile_restore(struct profile *profile, uint32_t stack, uint64_t size, enum block_end end)
{
    assert(end == BLOCK_FREED || end == BLOCK_FREED_SOON);
    struct profile_site *site = site_to_change(profile, stack);
    tell_listener(profile, (struct profile_change){PROFILE_RESTORED, end, stack, size});
    add_block(&site->live, size);
    add_block(&profile->live, size);
    if (end == BLOCK_FREED_SOON) {
        site->short_lived--;
        profile->short_lived--;
    }
}

uint64_t profile_bytes_at_peak(const struct profile *profile, const struct profile_site *site)
{
    bool has_changed_since_peak = site->peak_number == profile->peak_number;
    return has_changed_since_peak ? site->peak_bytes : site->live.bytes;
}

struct site_remains profile_remains(const struct profile *profile, const struct profile_site *site)
{
    return site->remains ? profile->remains.items[site->remains - 1] : (struct site_remains){0};
}

struct amount profile_in_use(const struct profile *profile, const struct profile_site *site)
{
    struct amount left = profile_remains(profile, site).left;
    return (struct amount){site->live.blocks + left.blocks, site->live.bytes + left.bytes};
}

const char *const measure_names[MEASURES] = {"alloc_objects", "alloc_space", "inuse_objects",
                                             "inuse_space",   "peak_space",  "short_lived"};

uint64_t profile_measure(const struct profile *profile, const struct profile_site *site, enum measure measure)
{
    assert(measure < MEASURES);
    struct amount in_use = profile_in_use(profile, site);
    const uint64_t values[MEASURES] = {
        [MEASURE_ALLOCATIONS] = site->allocated.blocks,
        [MEASURE_BYTES_ALLOCATED] = site->allocated.bytes,
        [MEASURE_BLOCKS_IN_USE] = in_use.blocks,
        [MEASURE_BYTES_IN_USE] = in_use.bytes,
        [MEASURE_PEAK_BYTES] = profile_bytes_at_peak(profile, site),
        [MEASURE_SHORT_LIVED] = site->short_lived,
    };
    return values[measure];
}

static int largest_first(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;
    if (a->value != b->value)
        return COMPARE(b->value, a->value);
    return COMPARE(a->site, b->site);
}

ranking profile_rank(const struct profile *profile, enum measure measure, size_t limit)
{
    ranking ranks = {0};
    vec_each(site, &profile->sites) {
        uint64_t value = profile_measure(profile, site, measure);
        if (value)
            vec_push(&ranks, (struct rank){site, value});
    }
    vec_sort(&ranks, largest_first);
    ranks.count = MIN(ranks.count, limit);
    return ranks;
}
