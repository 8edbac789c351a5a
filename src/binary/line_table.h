/* CPython's tables from an instruction to its source line, which have had three formats since 3.9. */
#pragma once

#include "base/memory.h"

/* `offset` is in bytes of bytecode. Gives `first_line` for an instruction that has no line. */
uint32_t line_table_lookup(unsigned minor_version, const uint8_t *table, size_t size, uint32_t first_line,
                           int64_t offset);
