/* A small process that cleans up after the tracer, however that ends.
 *
 * The last close of a probe waits for grace periods, some tenths of a second in all. The janitor holds those
 * last references, so the tracer neither waits for them nor blocks a thread that it is holding.
 *
 * It also has a copy of each descriptor that keeps breakpoints in a process. A debugger takes our breakpoint
 * for the program's own byte and writes it back when it leaves, so the probes must outlast the debugger. */
#pragma once

#include "base/memory.h"
#include "capture/tracefs.h"

struct janitor {
    int pid;
    int socket;
    size_t held; /* descriptors that it has for us; beyond its limit it would lose them in silence */
    uint32_t releases;
};

enum janitor_charge {
    CHARGE_LINK,        /* closed last */
    CHARGE_COVERAGE,    /* closed once no traced process has a debugger */
    CHARGE_PROCESS_MAP, /* says which those are */
};

/* Call it before there are threads or BPF objects: it forks. */
bool janitor_start(struct janitor *janitor, int tracefs);
/* The group's definitions are removed when the tracer is gone. */
void janitor_expect(const struct janitor *janitor, const char *group);
/* The janitor keeps descriptors of its own until then. errno says why not. */
bool janitor_keep(struct janitor *janitor, const char *group, enum janitor_charge kind, const int *fds,
                  size_t count);
/* Has it close the first `count` of a group's coverage, and waits a bounded time for that. */
void janitor_release(struct janitor *janitor, const char *group, size_t count);
/* Has it close a group's links and remove the group, in the background. */
void janitor_discard(struct janitor *janitor, const char *group, size_t links);
void janitor_dismiss(struct janitor *janitor);
