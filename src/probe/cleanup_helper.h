/* A small process that cleans up after the tracer, however that ends.
 *
 * The last close of a probe waits for grace periods, some tenths of a second in all. The cleanup helper holds
 * those last references, so the tracer neither waits for them nor blocks a thread that it has paused.
 *
 * It also has a copy of each descriptor that keeps breakpoints in a process. A debugger takes our breakpoint
 * for the program's own byte and writes it back when it leaves, so the probes must outlast the debugger.
 *
 * This is the tracer's side. It sends the requests of cleanup_protocol.h over a socket, and cleanup_service.c
 * carries them out. When the socket closes, for whatever reason, the helper removes everything and exits. If
 * the helper has been killed, requests fail and tracing goes on. */
#pragma once

#include "probe/cleanup_protocol.h"

struct cleanup_helper {
    int pid;
    int socket;
    size_t held; /* descriptors that it has for us; beyond its limit it would lose them in silence */
    uint32_t last_request; /* the number of the latest that wanted an answer */
};

/* Call it before there are threads or BPF objects, because it forks. On failure it sets errno. */
bool cleanup_helper_start(struct cleanup_helper *cleanup_helper, int tracefs);
/* Makes it responsible for a group that is about to be defined. */
void cleanup_helper_add_group(const struct cleanup_helper *cleanup_helper, const char *group);
/* Gives it copies of the descriptors. The group is "" for those that belong to none. On failure it sets
 * errno, which is EMFILE if the helper has no room. */
bool cleanup_helper_keep(struct cleanup_helper *cleanup_helper, const char *group, enum kept_descriptor kind,
                         const int *fds, size_t count);
/* Has it close the oldest `count` of a group's coverage, and waits a bounded time for that. */
void cleanup_helper_close_coverage(struct cleanup_helper *cleanup_helper, const char *group, size_t count);
/* Has it close a group's links, of which it has so many, and remove the group. This does not wait. */
void cleanup_helper_remove_group(struct cleanup_helper *cleanup_helper, const char *group, size_t links);
/* Closes the socket, so that the helper begins to clean up. It may be called again. */
void cleanup_helper_disconnect(struct cleanup_helper *cleanup_helper);
