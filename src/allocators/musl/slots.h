/* The layout of musl's heap, and its hooks.
 *
 * musl keeps each block in a "slot". Slots of one size form a "group", which starts with a pointer to its
 * record elsewhere, and that record points back. A group may itself lie in a slot of a larger group.
 *
 *   | record pointer ... | header | block ...       | 0 | spare | header | block ...       | 0 | spare |
 *   ^ the group            4 bytes                    ^ the end marker
 *
 * The four bytes of a header:
 *
 *   byte 0       0, or nonzero if the offset is too large for its field and stands in the four bytes before
 *   byte 1       the slot's index; 0xff once it is freed
 *   bytes 2, 3   the block's offset from the group's first slot, in units of 16 bytes; 0 once it is freed */
#pragma once

#include "examine/heap/freed_change.h"

#define SLOT_HEADER_SIZE 4

/* The hook `check_block` of struct allocator_blocks. */
bool musl_check_block(struct heap_exam *exam, uint64_t address, const struct block *block);
uint64_t musl_measure_room(const struct heap_exam *exam, uint64_t address, const struct block *block);

/* For struct allocator_judgement. */
const char *musl_find_build_doubt(const struct elf_file *file);
extern const struct word_rule musl_word_rules[];
extern const struct change_rule musl_change_rules[];
