#include "model/profile.h"

void profile_free(struct profile *profile)
{
    vec_free(&profile->sites);
    vec_free(&profile->site_of_stack);
}

static void add_site(struct profile *profile, uint32_t stack)
{
    vec_push(&profile->sites, (struct profile_site){.stack = stack});
    *u32_vec_slot(&profile->site_of_stack, stack) = (uint32_t)profile->sites.count;
}

/* A new peak only counts up. A site notes its share of the peak when it is next about to change. */
static struct profile_site *site_to_change(struct profile *profile, uint32_t stack)
{
    if (stack >= profile->site_of_stack.count || !profile->site_of_stack.items[stack])
        add_site(profile, stack);
    struct profile_site *site = &profile->sites.items[profile->site_of_stack.items[stack] - 1];
    site->peak_bytes = profile_bytes_at_peak(profile, site);
    site->peak_number = profile->peak_number;
    return site;
}

static void add_to_both(struct amount *site, struct amount *total, uint64_t size)
{
    site->blocks++;
    site->bytes += size;
    total->blocks++;
    total->bytes += size;
}

static void take_from_both(struct amount *site, struct amount *total, uint64_t size)
{
    site->blocks--;
    site->bytes -= size;
    total->blocks--;
    total->bytes -= size;
}

void profile_add(struct profile *profile, uint32_t stack, uint64_t size, uint64_t time)
{
    struct profile_site *site = site_to_change(profile, stack);
    add_to_both(&site->allocated, &profile->allocated, size);
    add_to_both(&site->live, &profile->live, size);
    if (profile->live.bytes > profile->peak_bytes) {
        profile->peak_bytes = profile->live.bytes;
        profile->peak_time = time;
        profile->peak_number++;
    }
}

void profile_remove(struct profile *profile, uint32_t stack, uint64_t size, enum block_end end)
{
    struct profile_site *site = site_to_change(profile, stack);
    take_from_both(&site->live, &profile->live, size);
    site->short_lived += end == BLOCK_FREED_SOON;
    profile->short_lived += end == BLOCK_FREED_SOON;
    if (end == BLOCK_LEFT)
        add_to_both(&site->left, &profile->left, size);
    if (end == BLOCK_NEVER_WAS)
        take_from_both(&site->allocated, &profile->allocated, size);
}

void profile_restore(struct profile *profile, uint32_t stack, uint64_t size, enum block_end end)
{
    struct profile_site *site = site_to_change(profile, stack);
    add_to_both(&site->live, &profile->live, size);
    site->short_lived -= end == BLOCK_FREED_SOON;
    profile->short_lived -= end == BLOCK_FREED_SOON;
}

uint64_t profile_bytes_at_peak(const struct profile *profile, const struct profile_site *site)
{
    return site->peak_number == profile->peak_number ? site->peak_bytes : site->live.bytes;
}

struct amount profile_in_use(const struct profile_site *site)
{
    return (struct amount){site->live.blocks + site->left.blocks, site->live.bytes + site->left.bytes};
}

const char *const measure_names[MEASURES] = {"alloc_objects", "alloc_space", "inuse_objects",
                                             "inuse_space",   "peak_space",  "short_lived"};

uint64_t profile_measure(const struct profile *profile, const struct profile_site *site, enum measure measure)
{
    const uint64_t values[MEASURES] = {site->allocated.blocks,
                                       site->allocated.bytes,
                                       profile_in_use(site).blocks,
                                       profile_in_use(site).bytes,
                                       profile_bytes_at_peak(profile, site),
                                       site->short_lived};
    return values[measure];
}

static int largest_first(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;
    return a->value != b->value ? COMPARE(b->value, a->value) : COMPARE(a->site, b->site);
}

void ranking_keep_top(ranking *ranks, size_t limit)
{
    vec_sort(ranks, largest_first);
    ranks->count = MIN(ranks->count, limit);
}

ranking profile_rank(const struct profile *profile, enum measure measure, size_t limit)
{
    ranking ranks = {0};
    vec_each(site, &profile->sites) {
        uint64_t value = profile_measure(profile, site, measure);
        if (value)
            vec_push(&ranks, (struct rank){site, value});
    }
    ranking_keep_top(&ranks, limit);
    return ranks;
}
