/* Unwind rules (unwind_rule.h) for code that has no tables, such as most of musl. They are worked out from
 * the instructions that the frame will still run. */
#pragma once

#include "binary/unwind_rule.h"

/* Follows the code to a `ret`, and notes how it moves the stack pointer and what it pops. `resume` is where
 * the frame will go on: a return address, or an interrupted instruction. Gives UNWIND_UNKNOWN if no path can
 * be followed that far. */
struct unwind_rule binary_guess_rule(const struct binary *binary, uint64_t resume, bool is_after_call);
/* Before 2.18, glibc waits for a lock in a stub outside the function, which jumps back and has no return
 * address of its own. For a call in such a stub this replaces `rule`, sets `home` to where the stub jumps,
 * and returns true. */
bool binary_stub_rule(struct binary *binary, uint64_t return_address, struct unwind_rule *rule,
                      uint64_t *home);
/* Whether the code there is the trampoline by which a signal handler returns. */
bool binary_is_signal_return(const struct binary *binary, uint64_t return_address);
