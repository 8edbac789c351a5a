/* How an allocator's entry points are described, and the standard ones of C and C++ that any allocator may
 * define. */
#pragma once

#include "allocators/devices.h"
#include "base/memory.h"
#include "maps.h"
#include "model/event.h"

struct heap_function {
    const char *name;
    enum hw_role role;
    /* One letter for each argument, up to the last that matters:
     *   p  the block's pointer; for an allocation, a buffer that it may return in place of a new block
     *   o  where to store the result
     *   s  the size
     *   c  a count that multiplies the size
     *   a  the alignment
     *   k  an argument that is passed on as it is, and so must still be in its own register
     *   _  anything else */
    const char *arguments;
    uint16_t site_flags; /* enum hw_site_flag */
    bool may_throw;      /* an exception through a return probe would kill the process, so it gets none */
    bool has_heap_forms; /* it also exists as heap_NAME and theap_NAME, which take a heap first */
    bool zeroes;         /* it clears the block, though it has no count as calloc does */
    enum unseen_effect effect; /* for HW_ROLE_UNSEEN */
    enum device_action device_action;
};

/* A NULL name ends each of these tables. */
extern const struct heap_function standard_c_functions[];
extern const struct heap_function standard_cxx_functions[];
/* The nonstandard names that a library which replaces malloc may define as well. */
extern const struct heap_function replacement_functions[];

/* What a call to one of the standard functions does. */
struct api_use {
    enum api api;
    bool is_sized; /* an operator delete that is told the block's size */
    bool allocates, releases;
};

/* All is zero for a symbol that is no standard function. */
struct api_use api_of_name(const char *name);
/* Whether a mangled symbol is one of the global operators new and delete. */
bool name_is_heap_operator(const char *name);
