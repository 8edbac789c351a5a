/* Decides whether an allocator's module vouches for the copy of that allocator in one process: whether its
 * rules for freed blocks hold for this version and these settings.
 *
 * A module goes by the texts in the allocator's file. Where settings matter, it asks the allocator itself
 * instead, in a replica (examine/replica/). Either takes some milliseconds, so it is put off until an
 * accusation depends on it, and the answer is kept for as long as the process runs the same program. If an
 * accusation fails because the module does not vouch, a blind spot says why. */
#pragma once

#include "examine/heap/heap_exam_state.h"
#include "examine/replica/replica.h"

/* What the hook `find_doubt` works with. It owns none of it. */
struct allocator_inquiry {
    struct replica *replica;
    uint64_t function;     /* the address of the allocator's `query_function` */
    struct target *memory; /* for what an answer points at */
};

/* For the hook `find_build_doubt`: whether the text occurs in a loaded part of the file. If so, `rest` gets
 * what follows its first occurrence, as a string of at most `size` bytes. That size may be 0. */
bool build_has_text(const struct elf_file *file, const char *text, char *rest, size_t size);

/* In these functions, `allocator` is an id in the catalog. */

/* A process that dies of a fault is gone before its last records are read. So this asks early, if there is
 * time to spare. The allocator must have been initialized. */
void vouching_ask_ahead(const struct heap_exam *exam, uint32_t allocator);
/* Why the module does not vouch, or NULL. This asks if there is no answer yet, and a failure is then
 * final. */
const char *vouching_find_doubt(const struct heap_exam *exam, uint32_t allocator);
/* The same, for an accusation that rests on a change in `what`, such as "a freed block". */
bool vouching_holds(const struct heap_exam *exam, uint32_t allocator, const char *what);
