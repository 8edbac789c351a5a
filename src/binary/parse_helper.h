/* The parsing helper: the process in which libelf, libdw, capstone and the demangler read a target's files.
 *
 * A bug in one of those libraries must not give a hostile file root's rights. So the helper is this program
 * again, started with PARSE_HELPER_ARGUMENT and a socket as its standard input. It runs as nobody, under a
 * seccomp filter that leaves it no more than memory, that socket and the descriptors that arrive on it. */
#pragma once

#include <stdbool.h>

#define PARSE_HELPER_NAME "heapwarden-read"
#define PARSE_HELPER_ARGUMENT "--as-parser"

/* Gives up every privilege, then answers until the socket closes. Returns an exit status only if it cannot
 * start. */
int parse_helper_main(void);
/* Installs the seccomp filter in the calling process, for good. */
bool parse_helper_restrict_system_calls(void);
