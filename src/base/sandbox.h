/* Helper processes that handle what a target controls, and so must have no rights.
 *
 * A helper is this program started again with one argument that names its job. Its standard input is a socket
 * to the process that started it. It is a fresh image and no mere fork, because our memory holds what we have
 * read from other targets. */
#pragma once

#include <seccomp.h>

#include "base/memory.h"

/* In a helper. */
#define SANDBOX_SOCKET 0

/* Starts a helper in a session of its own. Returns our end of the socket, or -1. */
int sandbox_start(const char *argument, int *pid);

/* In the helper: blocks all signals, closes every other descriptor, becomes nobody, drops all capabilities
 * and limits its address space to so many bytes. The caller goes on to install its seccomp filter. */
bool sandbox_give_up_privileges(uint64_t memory_limit);
/* Installs a seccomp filter for good. A call that no rule names fails with `error`, and one for another
 * processor kills. `add_rules` returns false if it fails. */
bool sandbox_restrict_system_calls(bool (*add_rules)(scmp_filter_ctx filter), int error);
