/* What userspace knows about a probed site. A record carries only the site's number: see probes_site(). */
#pragma once

#include "binary/modules.h"

struct site_info {
    uint32_t allocator;             /* an id in the catalog, or 0 */
    struct allocator_traits traits; /* of that allocator; all zero if there is none */
    uint8_t role;                   /* an enum hw_role */
    uint16_t flags;                 /* a set of enum hw_site_flag */
    bool has_size;                  /* a register holds a size there */
    bool clears;                    /* it is calloc or the like */
    enum unseen_effect effect;      /* for HW_ROLE_UNSEEN */
    uint32_t name;                  /* the same: the function's name, as a text of the catalog */
    enum device_action device_action;
    uint32_t pool_row; /* see struct probe_site */
    /* On a kernel that cannot pause threads, a file's code runs while its probes are being put in. This is
     * the time, by clock_now(), from which they were all there. On other kernels it is 0. */
    uint64_t live_since;
};

/* Whether the heap sites of a session have probes. See probes.h for the term. */
enum heap_sites {
    HEAP_SITES_ALWAYS,
    HEAP_SITES_OFF, /* a session changes only between these two */
    HEAP_SITES_ON,
};
