/* What a Python thread that waits on a semaphore is really waiting for. */
#pragma once

#include "examine/threads/seen_threads.h"

/* For a snapshot whose futexes have been explained. */
void snapshot_explain_python_waits(struct snapshot *snapshot);
