/* Finds out who else maps a piece of shared memory. That matters for a lock that lies there, because the
 * lock records its owner by an id of the owner's own PID namespace. */
#pragma once

#include "target/target.h"

/* Whether the process maps the same file, or the same anonymous shared memory, as `area` does. */
bool process_shares_area(uint32_t pid, const struct memory_area *area);
/* Lists all processes that do. The caller frees the vector. */
u32_vec processes_sharing_area(const struct memory_area *area);
/* Whether it is certain that every process which maps that memory is in our own PID namespace. */
bool are_all_sharers_in_our_namespace(const struct memory_area *area);
/* Such memory is shared only by forks of one process. */
bool area_is_anonymous_shared(const struct memory_area *area);
