/* Finds the C++ exception that an aborting thread is handling, with its type and its what().
 *
 * std::terminate() counts as a handler, so this is also the exception that nobody has caught. Where the whole
 * process is at hand, its own runtime is asked in a replica. Otherwise the thread's registers and stack are
 * searched for a pointer to an exception, which could be one that has been handled long ago.
 * include/exceptions.h has the layout. */
#pragma once

#include "examine/stacks/unwind.h"

/* It owns its texts. */
struct thrown_exception {
    bool is_certain; /* the runtime has said which one it is, or that there is none */
    uint64_t block;  /* the heap block that holds it, or 0 if there is none */
    char *mangled_type;
    char *text;           /* or NULL */
    bool is_text_guessed; /* it is a string that the object points at, since what() could not be called */
};

/* `words` are the thread's registers and the top of its stack. */
struct thrown_exception exception_find(struct examined_process *process, struct target *memory,
                                       const frame_vec *frames, uint64_t thread_pointer,
                                       const u64_vec *words);
void exception_free(struct thrown_exception *exception);
