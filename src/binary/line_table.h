/* Finds the source line of a Python instruction, in the table that CPython keeps with each code object. That
 * table has had three formats: one in 3.9, one in 3.10, and one since 3.11. It comes from a target's memory,
 * so it may hold any bytes. */
#pragma once

#include "base/memory.h"

/* `offset` is in bytes of bytecode. An instruction that has no line gets that of the one before it, or
 * `first_line`. */
uint32_t line_table_lookup(unsigned minor_version, const uint8_t *table, size_t size, uint32_t first_line,
                           int64_t offset);
