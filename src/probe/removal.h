/* Removing probe definitions without harm to the kernel.
 *
 * Asked to remove an event that is open, many kernels free all its probes but the last before they refuse.
 * Those probes still run, so the kernel soon crashes. A close does not settle it: another process may have
 * the descriptor, and an exiting child lets go of its inherited event a little later. So nothing is removed
 * until BPF has read that the event has no user. In doubt it stays, which does no harm. */
#pragma once

#include "base/files.h"
#include "probe/tracefs.h"

struct remover {
    int tracefs;
    int claims;
    int count_program; /* count_event_users, or -1 */
};

/* Closes the caller's last descriptors for the group, and waits a bounded time for other users to go. */
void remove_own_group(struct remover remover, const char *group, fd_vec *links);
/* What tracers that were killed have left behind. */
void remove_abandoned_groups(struct remover remover);
