/* Removes probe definitions without harm to the kernel.
 *
 * Asked to remove an event that is open, many kernels free all its probes but the last before they refuse.
 * Those probes still run, so the kernel soon crashes. Closing our descriptors is not enough: another process
 * may have a copy, and an exiting child lets go of its inherited event a little later. No file tells whether
 * an event is open, but the kernel counts its users, and bpf/event_users.bpf.h can read that count. So a
 * removal goes:
 *
 *     1. open the event once more, for BPF to note where the kernel keeps it, and close that again
 *     2. close the links, which are our last descriptors for it
 *     3. ask BPF for the count until that is 0
 *     4. remove the event
 *
 * If the count cannot be read, or does not reach 0 in time, the event stays. That does no harm, and a later
 * cleanup helper will find it abandoned. */
#pragma once

#include "base/files.h"
#include "probe/tracefs.h"

/* The descriptors that a removal needs. They are borrowed. */
struct remover {
    int tracefs;
    int claims;        /* see tracefs.h */
    int count_program; /* count_event_users, or -1 */
};

/* Removes a group that the caller has claimed, after closing its `links`. It waits a bounded time for other
 * users to go. */
void remove_own_group(struct remover remover, const char *group, fd_vec *links);
/* Removes what tracers that were killed have left behind, unless it is still in use. */
void remove_abandoned_groups(struct remover remover);
