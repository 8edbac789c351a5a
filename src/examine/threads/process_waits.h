/* Explains the waits that another process may end: for a child, a pipe, a socket, a file lock or a mutex in
 * shared memory.
 *
 * Each waiting thread gets a *link* to every process that could wake it. If nothing else could, the wait is
 * flagged WAIT_LINKS_COMPLETE. Only such a wait can be part of a deadlock between processes, so the flag is
 * left off whenever there is doubt. A party that we cannot see may still be able to end the wait, so it also
 * gets WAIT_LINKS_UNPROVED unless that is ruled out (holder_proof.h, target/sharers.h).
 *
 * Of a pipe or a socket, the *near end* is the one that the thread waits on, and the *far end* is
 * the other. */
#pragma once

#include "examine/threads/holder_proof.h"
#include "examine/threads/seen_threads.h"
#include "target/holders.h"

/* Gives the threads their links, and refines their kinds of wait. The first thread also gets a LINK_KILLED
 * for each child that a signal has killed and that is not reaped. This reads /proc, so the process must be
 * live. */
void snapshot_explain_process_waits(struct snapshot *snapshot, struct holders *holders,
                                    struct holder_proofs *proofs);
