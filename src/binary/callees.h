/* Where calls and jumps go.
 *
 * In many allocators `free` and `delete` are one function, so only the caller's instruction tells which of
 * them the program used. A call reaches a function in one of three ways:
 *
 *     call function                            directly
 *     call *slot                               through a slot of the GOT, which the loader fills
 *     call stub   ...   stub: jmp *slot        through a stub in the PLT
 *
 * A struct callee is what we know of a function or of a slot. The binary owns them, and they never move. */
#pragma once

#include "binary/binary.h"

/* The callee for the address of a function or a slot. It is made if there is none yet. */
struct callee *binary_add_callee(struct binary *binary, uint64_t address);
/* The same, but NULL if there is none. */
const struct callee *binary_callee_at(const struct binary *binary, uint64_t address);
/* Adds callees for the slots that matter to us, and fills binary->imports. It does that only once. */
void binary_read_slots(struct binary *binary);
/* Where an instruction with this `target` or `slot` goes, in any of the three ways. NULL if that is nothing
 * we know. */
const struct callee *binary_callee_of(struct binary *binary, uint64_t target, uint64_t slot);
/* What is known of the function in this file that `callee` stands for. NULL if there is none. */
const struct callee *binary_definition_of(struct binary *binary, const struct callee *callee);
/* Whether the bytes before the address look like a call. */
bool binary_follows_call(const struct binary *binary, uint64_t return_address);
/* Follows code that only jumps on, and leaves in `address` how far it came. Returns the slot that the code
 * there jumps through, or 0. */
uint64_t binary_follow_jumps(const struct binary *binary, uint64_t *address);
