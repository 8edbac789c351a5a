/* libbpf searches all of the kernel's types for each one that the programs use, which takes a third of a
 * session's start. So it is given only those. */
#pragma once

#include <stdbool.h>

struct btf;

/* Writes them as raw BTF. Their numbers are not the kernel's, and their pointers are to void. */
bool kernel_types_write(int fd, const struct btf *used);

/* For an object that loads no program. */
bool kernel_types_write_none(int fd);
