/* Following the paths through a function. The kernel puts a probe wherever it is told, so every address
 * that comes from here was reached by decoding from a known start. */
#pragma once

#include "binary/callees.h"

typedef VEC(struct instruction) instruction_vec;

/* Front to back. Returns false if it had to stop early. */
bool function_decode(const struct binary *binary, struct function function, instruction_vec *out);
/* All that can run in the function's own frame, in no order: its cold parts, and the functions that it
 * jumps to in this file. */
instruction_vec function_reach(struct binary *binary, struct function function);
/* The rarely run part that the compiler moved away, as far as branches lead into it. */
struct function function_cold_part(const struct binary *binary, struct function function);
bool function_calls(struct binary *binary, struct function function, uint64_t target);

/* Given the return address of a call to __cxa_guard_acquire, those of the calls that run the initializer. */
u64_vec guarded_calls(struct binary *binary, uint64_t after_acquire);
