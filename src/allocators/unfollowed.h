/* Allocators that have no module, but can be told by their symbols. A program may use one under names of its
 * own, as Rust does, while `malloc` stays libc's. Nothing else would then show that calls are missed. */
#pragma once

#include <stdbool.h>

/* Whether only such an allocator defines a function of this name. */
bool name_is_of_unfollowed_allocator(const char *name);
