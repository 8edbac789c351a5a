/* The state behind probes.h, which explains the terms. Only probes.c, batch.c and batch_coverage.c include
 * this. */
#pragma once

#include "base/files.h"
#include "probe/cleanup_helper.h"
#include "probe/kernel.h"
#include "probe/probe_lock.h"
#include "probe/site_info.h"

/* Which of its files' sites a batch has. One of the last kind has a single file. */
enum batch_kind {
    BATCH_OF_ALL_SITES,
    BATCH_OF_HEAP_SITES,
    BATCH_OF_OTHER_SITES,
    BATCH_OF_SIZE_QUERIES,
};

struct batch {
    enum batch_kind kind;
    uint16_t number; /* by which BPF tells its sites from other batches' */
    char group[TRACEFS_GROUP_SIZE];
    int event_ids[PROBE_KINDS]; /* -1 for an event that it does not have */
    module_file_vec files;

    fd_vec coverage;             /* the oldest first */
    size_t coverage_handed_over; /* of so many of the oldest, the cleanup helper has a copy */
    size_t links_handed_over;    /* so many links are the cleanup helper's alone */
    fd_vec links;                /* those that it could not take */
};

struct probes {
    int tracefs;
    struct cleanup_helper cleanup_helper;
    struct probe_lock probe_lock;
    VEC(struct batch *) batches;
    VEC(struct site_info)
    sites; /* by number; they stay when their batch goes, for records still in the ring */
    uint16_t batches_started;
    enum heap_sites heap_sites;
    bool can_forbid_swaps; /* see batch_coverage.h */
    struct map pins;       /* by pid: a descriptor, plus one */
};
