/* The activity that watches for hangs between processes. It takes snapshots of several at once, with who
 * waits for whom among them, through pipes, sockets, file locks and the like. Such a set is called a
 * *family*.
 *
 * A process is *blocked* if the hang monitor has a family signature for it, which means that it may be
 * waiting for another process for good. The activity of hang_monitor.h must come before this one in the
 * list. */
#pragma once

#include "trace/tracer.h"

/* Finding who holds a pipe's other end goes through the descriptors of the whole host, which is slow. */
struct family_parameters {
    /* The next family waits for so many times as long as the last one took. */
    unsigned delay_factor;
    /* The tracees are most processes of a host. A family is then only those that have newly blocked and the
     * ones that they wait for, and all families together keep within a small share of the time. */
    bool is_host_wide;
};

void family_watch_add(struct tracer *tracer, struct family_parameters parameters);
/* Sends a family of all tracees, blocked or not, for the report to show. */
void family_watch_show(struct tracer *tracer);
