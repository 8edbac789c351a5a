/* A small process that cleans up after the tracer, however that ends.
 *
 * The last close of a probe waits for grace periods, some tenths of a second in all. The cleanup helper holds
 * those last references, so the tracer neither waits for them nor blocks a thread that it has paused.
 *
 * It also has a copy of each descriptor that keeps breakpoints in a process. A debugger takes our breakpoint
 * for the program's own byte and writes it back when it leaves, so the probes must outlast the debugger. */
#pragma once

#include "base/memory.h"
#include "probe/tracefs.h"

struct cleanup_helper {
    int pid;
    int socket;
    size_t held; /* descriptors that it has for us; beyond its limit it would lose them in silence */
    uint32_t releases;
};

enum cleanup_helper_charge {
    CHARGE_LINK,          /* closed last */
    CHARGE_COVERAGE,      /* closed once no traced process has a debugger */
    CHARGE_PROCESS_MAP,   /* says which those are */
    CHARGE_COUNT_PROGRAM, /* see removal.h */
};

/* Call it before there are threads or BPF objects: it forks. */
bool cleanup_helper_start(struct cleanup_helper *cleanup_helper, int tracefs);
/* The group's definitions are removed when the tracer is gone. */
void cleanup_helper_expect(const struct cleanup_helper *cleanup_helper, const char *group);
/* The cleanup helper keeps descriptors of its own until then. errno says why not. */
bool cleanup_helper_keep(struct cleanup_helper *cleanup_helper, const char *group,
                         enum cleanup_helper_charge kind, const int *fds, size_t count);
/* Has it close the first `count` of a group's coverage, and waits a bounded time for that. */
void cleanup_helper_release(struct cleanup_helper *cleanup_helper, const char *group, size_t count);
/* Has it close a group's links and remove the group, in the background. */
void cleanup_helper_discard(struct cleanup_helper *cleanup_helper, const char *group, size_t links);
void cleanup_helper_dismiss(struct cleanup_helper *cleanup_helper);
