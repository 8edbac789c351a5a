/* The heap profile: totals for each allocation stack, over all traced processes. A block counts for the
 * process that allocated it, not again for each child that inherits it. */
#pragma once

#include "base/clock.h"
#include "base/number_index.h"

#define SHORT_LIFE MILLISECOND

struct amount {
    uint64_t blocks;
    uint64_t bytes;
};

/* What a site still had allocated when its process, or the tracing of it, ended. Most sites have nothing. */
struct site_remains {
    struct amount left;
    struct amount leaked; /* the blocks among those, without mappings */
    bool is_unscanned;    /* of some leaked block, it is not known whether a pointer leads there */
};

struct profile_site {
    uint32_t stack;
    uint32_t remains; /* index + 1 */
    struct amount allocated;
    struct amount live;
    uint64_t short_lived;
    uint64_t peak_bytes; /* out of date unless peak_number is the profile's: use profile_bytes_at_peak() */
    uint64_t peak_number;
};

struct profile {
    VEC(struct profile_site) sites;
    VEC(struct site_remains) remains;
    struct number_index site_index; /* by the hash of the stack: index + 1 */
    struct amount allocated, live, left;
    uint64_t short_lived;
    uint64_t peak_bytes;
    uint64_t peak_time;
    uint64_t peak_number;
};

enum block_end {
    BLOCK_FREED,
    BLOCK_FREED_SOON,
    BLOCK_LEFT,
    BLOCK_LEFT_SCANNED, /* after a search for leaks */
    BLOCK_LEFT_MAPPED,  /* a mapping, which is no leak */
    BLOCK_FORGOTTEN,    /* by exec, or because events were lost */
    BLOCK_NEVER_WAS,
};

/* A zeroed profile is empty. */
void profile_free(struct profile *profile);
void profile_add(struct profile *profile, uint32_t stack, uint64_t size, uint64_t time);
void profile_remove(struct profile *profile, uint32_t stack, uint64_t size, enum block_end end);
/* Takes back a removal with BLOCK_FREED or BLOCK_FREED_SOON. */
void profile_restore(struct profile *profile, uint32_t stack, uint64_t size, enum block_end end);
uint64_t profile_bytes_at_peak(const struct profile *profile, const struct profile_site *site);
/* Live, or left by a process that has ended. */
struct amount profile_in_use(const struct profile *profile, const struct profile_site *site);
struct site_remains profile_remains(const struct profile *profile, const struct profile_site *site);

enum measure {
    MEASURE_ALLOCATIONS,
    MEASURE_BYTES_ALLOCATED,
    MEASURE_BLOCKS_IN_USE,
    MEASURE_BYTES_IN_USE,
    MEASURE_PEAK_BYTES,
    MEASURE_SHORT_LIVED,
    MEASURES,
};

extern const char *const measure_names[MEASURES];

uint64_t profile_measure(const struct profile *profile, const struct profile_site *site,
                         enum measure measure);

struct rank {
    const struct profile_site *site;
    uint64_t value;
};

typedef VEC(struct rank) ranking;

/* Largest first, without zeros. */
ranking profile_rank(const struct profile *profile, enum measure measure, size_t limit);
