/* Waits that another process may end: for children, pipes, sockets, file locks and shared mutexes. */
#pragma once

#include "examine/threads/seen_threads.h"
#include "target/holders.h"

/* Gives the threads of a live process their links. */
void snapshot_explain_process_waits(struct snapshot *snapshot, struct holders *holders);
