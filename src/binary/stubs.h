/* Finding the stub in the PLT through which a library calls one of its own exported functions. callees.h goes
 * the other way, from a call to its function. */
#pragma once

#include "binary/binary.h"

/* The address that the file's own calls of this function name: its stub if it has one, and else itself. */
uint64_t binary_called_address(const struct binary *binary, uint64_t function);
