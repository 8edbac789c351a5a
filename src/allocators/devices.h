/* How an allocator's descriptor tells of a device's memory, such as a GPU's.
 *
 * That memory is handed out at two levels. The *driver* gives it to the process. A framework's *pool* takes
 * large *segments* from the driver, and cuts them into blocks for tensors. A *context* is the driver's state
 * for one device: each thread has a current one, and that is where its allocations go. */
#pragma once

#include "base/memory.h"

/* What a call means. In the comments, p, s and o are the letters of struct heap_function, and the other
 * arguments are those that it marks with k. */
enum device_action {
    DEVICE_NO_ACTION,

    /* The driver's blocks. These are heap calls too. */
    DEVICE_ALLOCATES,
    DEVICE_ALLOCATES_IN_STREAM, /* from the driver's own pool, so the block is never a segment */

    /* Memory that is created apart from its addresses. It lasts while it has a handle or a mapping. */
    DEVICE_CREATES_HANDLE,  /* o, s, and properties whose fourth 32-bit word is the device's number */
    DEVICE_RELEASES_HANDLE, /* p is the handle */
    DEVICE_MAPS_HANDLE,     /* p, s, an offset, the handle */
    DEVICE_UNMAPS,          /* p, s */

    /* Contexts. Here s is a device's number, and p or o a context. */
    DEVICE_SELECTS_NUMBER,
    DEVICE_RETAINS_CONTEXT,
    DEVICE_CREATES_CONTEXT, /* and pushes it */
    DEVICE_SETS_CONTEXT,
    DEVICE_PUSHES_CONTEXT,
    DEVICE_POPS_CONTEXT,

    DEVICE_TELLS_CAPACITY, /* o gets the size of the current device's memory */

    /* Each of these frees all the blocks of one device or one context. */
    DEVICE_RESETS_CURRENT,
    DEVICE_RESETS_NUMBER, /* p is the number */
    DEVICE_DESTROYS_CONTEXT,

    /* A pool that reports what it has done, with its totals: allocated, reserved, and the device's code. */
    DEVICE_POOL_REPORTS_BLOCK,   /* p, s, and the totals; s is negative for a free */
    DEVICE_POOL_REPORTS_REFUSAL, /* s, and the totals */

    /* A pool that is an object, of which p is the address. */
    DEVICE_POOL_ALLOCATES, /* p, s; it returns the block */
    DEVICE_POOL_FREES,     /* p, the block */
    DEVICE_POOL_REFUSES,   /* p, s */
    DEVICE_ACTIONS,
};

#define DEVICE_NAME_SIZE 48

/* What a pool's object holds. */
struct pool_description {
    char device[DEVICE_NAME_SIZE]; /* empty if it is not known */
    bool has_totals;
    uint64_t allocated, reserved;
};

/* A Python function that does one part of a training step, such as a model's forward pass. */
struct step_function {
    const char *file_ending; /* "" for any file */
    const char *name;
    /* It allocates one block, and then waits while the framework's own threads do its work. */
    bool waits_for_threads;
};

/* How many bytes of a pool's object `describe` gets. */
#define POOL_OBJECT_SIZE 4096

struct device_pool {
    /* For a pool that reports: names the device that has this code. Returns false for host memory. */
    bool (*name_device)(uint64_t code, char name[DEVICE_NAME_SIZE]);
    /* For the same: how the names of its libraries start. */
    const char *library;

    /* For a pool that is an object: reads a copy of that, which lies at `address` in its process. */
    struct pool_description (*describe)(const uint64_t *words, size_t count, uint64_t address);
    /* For the same: it rounds each size up to a multiple of this. */
    uint64_t granule;

    /* How the names of the framework's libraries start. Below a Python line, their frames say nothing that
     * the line does not. */
    const char *framework_libraries[3];
    /* All that is allocated during one call of such a function belongs to one step, however often the layers
     * of a model repeat a line. A NULL name ends the list. */
    const struct step_function *step_functions;
    /* A sentence that says which setting helps against fragmentation. */
    const char *fragmentation_remedy;
};
