/* Reads all that a shared mapping holds, also where the process has no page mapped.
 *
 * Such a page may have been evicted, or not been touched since a fork, and still has its contents. Reading it
 * through the process would map it there, and would allocate memory for each hole. So this reads the file
 * behind the mapping instead, which even an anonymous shared mapping has. */
#pragma once

#include "target/target.h"

struct contents_visitor {
    /* Gets the words in order. Holes, which are all zeros, are left out. */
    void (*visit)(void *context, const uint64_t *words, size_t count);
    void *context;
};

/* Takes what it reads off `*bytes_left`. Returns false if that runs out, or if the file cannot be read. */
bool shared_contents_visit(const struct target *memory, const struct memory_area *area, uint64_t *bytes_left,
                           struct contents_visitor visitor);
