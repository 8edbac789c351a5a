/* The names that a program has given its threads in Python. Before 3.14 the kernel never hears of them. */
#pragma once

#include "examine/threads/seen_threads.h"

/* Fills in the `name` of each thread's view, if the threading module knows the thread. */
void snapshot_name_python_threads(struct snapshot *snapshot);
