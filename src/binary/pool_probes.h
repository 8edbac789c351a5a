/* Probes for the functions that --allocator declares. */
#pragma once

#include "binary/binary.h"

/* `rows` is from pool_declarations_for(). */
void binary_add_pool_probes(struct binary *binary, const char *rows);
