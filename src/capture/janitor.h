/* A small process that cleans up after the tracer, however that ends.
 *
 * The last close of a probe waits for grace periods, some tenths of a second in all. The janitor holds those
 * last references, so the tracer neither waits for them nor blocks a thread that it is holding. */
#pragma once

#include "capture/tracefs.h"

struct janitor {
    int pid;
    int socket;
};

/* Call it before there are threads or BPF objects: it forks. */
bool janitor_start(struct janitor *janitor, int tracefs);
/* The group's definitions are removed when the tracer is gone. */
void janitor_expect(const struct janitor *janitor, const char *group);
/* The janitor keeps a descriptor of its own until then. */
bool janitor_keep(const struct janitor *janitor, const char *group, int fd);
/* Has it close and remove one group now. */
void janitor_discard(const struct janitor *janitor, const char *group);
void janitor_dismiss(struct janitor *janitor);
