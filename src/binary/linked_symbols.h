/* The functions that the loader binds by name: which one a call asks for, and what a file exports under that
 * name. Names are mangled, and have no version. */
#pragma once

#include "binary/binary.h"

struct exported_function {
    uint64_t address; /* 0 if the file exports no such function */
    /* A hash of its instructions. It leaves out the addresses in them, so that it is the same for one
     * compiled function in whatever file that has been linked into. */
    uint64_t code;
};

/* Returns the name that the call before `return_address` asks for, from malloc. Returns NULL unless that call
 * goes through a slot that the loader fills. */
char *binary_linked_call(const struct binary *binary, uint64_t return_address);
struct exported_function binary_exported_function(const struct binary *binary, const char *name);
