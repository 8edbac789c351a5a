/* Tells which extension of the instruction set an instruction belongs to, to explain a SIGILL.
 *
 * This goes by the encoding alone. A decoder would not do: it knows only the extensions of its own day, and
 * it is the newest ones that a processor lacks. */
#pragma once

#include "base/memory.h"

/* In bytes. Every opcode ends within so many. */
#define EXTENSION_CONTEXT_SIZE 16

struct extension {
    const char *name; /* as manuals have it; NULL if the instruction is of none that we know */
    const char *flag; /* as /proc/cpuinfo has it */
};

struct extension instruction_extension(const uint8_t bytes[EXTENSION_CONTEXT_SIZE]);
/* Whether the instruction is one that is illegal on purpose, as __builtin_trap() gives. */
bool instruction_is_undefined(const uint8_t bytes[EXTENSION_CONTEXT_SIZE]);
