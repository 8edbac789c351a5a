/* Parsing a file of code. The tracer leaves this to a helper process: see parser.h. */
#pragma once

#include "binary/binary.h"

/* Takes the descriptor. On failure `problem` says what is wrong with the file. */
struct binary *binary_open(int fd, struct probe_policy policy, const char **problem);
