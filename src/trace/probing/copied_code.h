/* Taking our breakpoints out of a copy that a process has made of its own code.
 *
 * To run on huge pages, a program copies its code and puts the copy in place of the original. The copy has
 * our breakpoints, but the kernel knows nothing of them and would kill the process at the first. Copying is
 * an ordinary memcpy and cannot be noticed, so the copy is mended when the program goes to put it in place.
 *
 * This is the only code that writes to a target. It writes only over a breakpoint of ours, and only the bytes
 * that the program would have copied had it not been traced. */
#pragma once

#include "trace/tracer.h"

enum copy_source {
    COPY_IN_MEMORY, /* mremap moves it into place */
    COPY_IN_FILE,   /* mmap maps it from a memfd, or from a file on tmpfs or hugetlbfs */
    COPY_SOMEWHERE, /* mmap makes empty memory, and the program then copies the code back into that */
};

struct code_replacement {
    uint64_t start, size; /* of the code that is replaced */
    enum copy_source source;
    int fd;            /* the target's own, for COPY_IN_FILE */
    uint64_t position; /* of the copy of `start`: an address, or an offset in the file */
};

/* The record's thread is at the call that replaces code of `module`. Returns false if a breakpoint may be
 * left in the copy. */
bool copied_code_restore(struct tracer *tracer, const struct hw_record *record,
                         const struct loaded_module *module, const struct code_replacement *replacement);
