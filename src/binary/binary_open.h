/* Parsing a file of code: one pass over its symbols tells what it is, marks its functions and chooses its
 * probe sites. The file may be hostile, so the tracer leaves this to a helper process (parser.h). */
#pragma once

#include "binary/binary.h"

/* Takes the descriptor. On failure it returns NULL, and `problem` says what is wrong with the file. */
struct binary *binary_open(int fd, struct probe_policy policy, const char **problem);
