/* Knows the functions in which a thread waits for a lock of Rust's or of Abseil's. Their mangled names vary
 * with the version, the compiler and the kind of mangling, so they cannot be rows of landmarks.c. */
#pragma once

#include <stdint.h>

/* Returns the roles of a frame in that function, or 0. All have FRAME_LOCK_LIBRARY. Rust's also have the role
 * of their kind of object. Abseil's do not, because there one function waits for locks and for conditions. */
uint32_t lock_library_roles(const char *name);
