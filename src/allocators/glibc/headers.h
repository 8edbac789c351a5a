/* Checks the headers of glibc's chunks, which an overflow or an underflow of a block destroys. All these
 * functions are hooks of struct allocator_blocks. */
#pragma once

#include "examine/heap/heap_exam_state.h"

bool glibc_has_valid_header(struct target *memory, uint64_t address);
bool glibc_check_block(struct heap_exam *exam, uint64_t address, const struct block *block);
bool glibc_check_before_free(struct heap_exam *exam, const struct block *block);
bool glibc_check_all_headers(struct heap_exam *exam);
