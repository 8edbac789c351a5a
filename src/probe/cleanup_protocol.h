/* What the tracer sends to its cleanup helper. Each request is one packet, and descriptors travel beside it
 * as SCM_RIGHTS. Both sides are the same program, so the struct is sent as it is. */
#pragma once

#include <sys/socket.h>

#include "probe/tracefs.h"

/* The kernel allows 253. */
#define MAX_FDS_IN_REQUEST 250

enum cleanup_operation {
    CLEANUP_ADD_GROUP,
    CLEANUP_KEEP,
    CLEANUP_CLOSE_COVERAGE, /* the only one that is answered */
    CLEANUP_REMOVE_GROUP,
};

/* What a descriptor is that the helper keeps. See probes.h for the first two. */
enum kept_descriptor {
    DESCRIPTOR_LINK,          /* closed last, just before its group is removed */
    DESCRIPTOR_COVERAGE,      /* closed once no traced process has a debugger */
    DESCRIPTOR_PROCESS_MAP,   /* BPF's map of the traced processes */
    DESCRIPTOR_COUNT_PROGRAM, /* see removal.h */
};

struct cleanup_request {
    char group[TRACEFS_GROUP_SIZE];
    enum cleanup_operation operation;
    enum kept_descriptor kind; /* for CLEANUP_KEEP */
    uint32_t count;            /* for CLEANUP_CLOSE_COVERAGE */
    uint32_t number;           /* the same; the answer is this number */
};

/* Room for a request's descriptors, aligned as the kernel wants it. */
union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MAX_FDS_IN_REQUEST * sizeof(int))];
};
