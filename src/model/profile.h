/* The heap profile: totals for each allocation stack, over all traced processes. A block counts for the
 * process that allocated it, not again for each child that inherits it.
 *
 * A *site* is one stack with its totals. A block is *live* until it is freed. If its process ends first, or
 * is no longer traced, it is *left*. Live and left blocks together are *in use*.
 *
 * The profile also knows what each site had at the *peak*, when the live bytes were highest. A growing
 * program has a new peak at every allocation, so the sites cannot all be updated then. A new peak only gets
 * the next number, and a site saves its live bytes when it is next about to change. Until then it still has
 * them.
 *
 * A zeroed profile is empty. A pointer to a site is good until the profile changes. */
#pragma once

#include "base/clock.h"
#include "base/number_index.h"

/* A block that is freed sooner than this is short-lived. */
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
    uint32_t remains;        /* the index in the profile's `remains` plus one, or 0 */
    struct amount allocated; /* ever, whether freed since or not */
    struct amount live;
    uint64_t short_lived; /* a count of blocks */
    uint64_t peak_bytes;  /* out of date unless peak_number is the profile's: use profile_bytes_at_peak() */
    uint64_t peak_number;
};

/* Why a block is no longer live. */
enum block_end {
    BLOCK_FREED,
    BLOCK_FREED_SOON,   /* within SHORT_LIFE */
    BLOCK_LEFT,         /* without a search for leaks */
    BLOCK_LEFT_SCANNED, /* after a search for leaks */
    BLOCK_LEFT_MAPPED,  /* a mapping, which is no leak */
    BLOCK_FORGOTTEN,    /* by exec, or because events were lost */
    BLOCK_NEVER_WAS,    /* its allocation is taken back too */
};

struct profile_change {
    enum {
        PROFILE_ADDED,
        PROFILE_REMOVED,
        PROFILE_RESTORED,
    } kind;
    enum block_end end; /* of a removal, or of the one that is taken back */
    uint32_t stack;
    uint64_t size;
};

/* For whoever needs more than the totals, such as how they came about over time. */
struct profile_listener {
    void (*changed)(void *context, const struct profile_change *change); /* NULL if nobody listens */
    void *context;
};

struct profile {
    VEC(struct profile_site) sites;
    VEC(struct site_remains) remains;
    struct number_index site_index;      /* by the hash of the stack: index + 1 */
    struct amount allocated, live, left; /* of all sites together */
    uint64_t short_lived;
    uint64_t peak_bytes;
    uint64_t peak_time;
    uint64_t peak_number;
    struct profile_listener listener;
};

void profile_free(struct profile *profile);
/* Counts a new live block. */
void profile_add(struct profile *profile, uint32_t stack, uint64_t size, uint64_t time);
/* The block must have been added, with the same stack and size. */
void profile_remove(struct profile *profile, uint32_t stack, uint64_t size, enum block_end end);
/* Takes back a removal with BLOCK_FREED or BLOCK_FREED_SOON. */
void profile_restore(struct profile *profile, uint32_t stack, uint64_t size, enum block_end end);
uint64_t profile_bytes_at_peak(const struct profile *profile, const struct profile_site *site);
struct amount profile_in_use(const struct profile *profile, const struct profile_site *site);
/* Returns zeros for a site that has left nothing. */
struct site_remains profile_remains(const struct profile *profile, const struct profile_site *site);

/* The numbers by which sites can be ranked. */
enum measure {
    MEASURE_ALLOCATIONS,
    MEASURE_BYTES_ALLOCATED,
    MEASURE_BLOCKS_IN_USE,
    MEASURE_BYTES_IN_USE,
    MEASURE_PEAK_BYTES,
    MEASURE_SHORT_LIVED,
    MEASURES,
};

/* As exports spell them. */
extern const char *const measure_names[MEASURES];

uint64_t profile_measure(const struct profile *profile, const struct profile_site *site,
                         enum measure measure);

struct rank {
    const struct profile_site *site;
    uint64_t value;
};

typedef VEC(struct rank) ranking;

/* Returns at most `limit` sites, the largest first, and none whose measure is 0. The caller frees
 * the vector. */
ranking profile_rank(const struct profile *profile, enum measure measure, size_t limit);
