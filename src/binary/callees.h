/* Where calls go. In many allocators `free` and `delete` are one function, so only the caller's
 * instruction tells which of them the program used. */
#pragma once

#include "binary/binary.h"

struct callee *binary_add_callee(struct binary *binary, uint64_t address);
void binary_read_slots(struct binary *binary);
/* Where a jump or call goes, through a PLT stub too; NULL if that is nothing we know. */
const struct callee *binary_callee_of(struct binary *binary, uint64_t target, uint64_t slot);
/* What is known of the function in this file that `callee` stands for. NULL if there is none. */
const struct callee *binary_definition_of(struct binary *binary, const struct callee *callee);
bool binary_follows_call(const struct binary *binary, uint64_t return_address);
/* Follows code that only jumps on. Returns the GOT slot that it ends up jumping through, or 0 and the final
 * address. */
uint64_t binary_follow_jumps(const struct binary *binary, uint64_t *address);
