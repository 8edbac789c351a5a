/* Probes for the functions that --allocator declares. The tracer reads the declarations
 * (pool_declarations.h), and this runs in the parsing helper, which finds the functions. */
#pragma once

#include "binary/binary.h"

/* `rows` is from pool_declarations_for(). A function that the file does not define is passed over. */
void binary_add_pool_probes(struct binary *binary, const char *rows);
