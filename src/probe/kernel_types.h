/* A small extract of the kernel's type information (BTF), which makes the programs quicker to load.
 *
 * libbpf fits the programs to the running kernel. For each type that they use, it searches all of the
 * kernel's, which takes a third of a session's start. So it is given a file with only the types that have the
 * same names. */
#pragma once

#include <stdbool.h>

struct btf;

/* Writes, as raw BTF, the kernel's types that `used` names, and all that those hold by value. Their numbers
 * are not the kernel's, and their pointers are to void. On failure it sets errno. */
bool kernel_types_write(int fd, const struct btf *used);

/* Writes BTF without any type, for an object that loads no program. */
bool kernel_types_write_none(int fd);
