/* Core files of real programs, which gdb writes without root, and an examination of one. */
#pragma once

#include "examine/threads/snapshot.h"
#include "support.h"
#include "target/core.h"

struct examined_core {
    char directory[32];
    struct bench bench; /* gets the events */
    struct emitter emitter;
    struct modules modules;
    struct examiner examiner;
    struct examined_process process;
    struct core *core;
    struct target target;
    hw_thread_vec threads;
};

/* Runs `command` up to its fatal signal, in a new directory. With a `compiler`, that has ./subject, built
 * from core_subject.c. */
struct examined_core *core_of(const char *compiler, const char *command);
void examined_core_free(struct examined_core *examined);
/* Whether these functions, up to a NULL, occur in the stack in this order. */
bool passes_through(struct catalog *catalog, uint32_t stack, ...);
