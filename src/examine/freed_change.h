/* A freed block whose bytes differ from its copy. */
#pragma once

#include "examine/heap_walker.h"

struct freed_change {
    uint64_t address;
    const struct block *block;
    const struct heap_walker *walker;
    const uint64_t *copy, *now;
    uint64_t size;          /* of both, which have room for whole words */
    bool has_mangled_links; /* by what BPF has seen in this process */
    bool is_reused; /* the allocator is just handing it out again; then its header stands before `now` */
};

static inline bool is_of_glibc(const struct freed_change *change)
{
    return change->walker == &glibc_walker;
}
