/* Asks an allocator how much room a live block has, by calling its `usable_size_function` in a replica
 * (examine/replica/). That takes some milliseconds, so it is done only where an accusation depends on it. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* The hook `measure_room`. Once the process has died, it needs a whole copy of its memory. */
uint64_t block_room_ask(const struct heap_exam *exam, uint64_t address, const struct block *block);
