/* Tells from a stack that its process is coming to an end. Objects are destroyed then while other threads
 * run on, so that is often the cause of a death. */
#pragma once

#include "model/catalog.h"

enum ending {
    ENDING_NONE,
    ENDING_EXIT,   /* the thread is inside exit() */
    ENDING_PYTHON, /* it is finalizing the interpreter */
};

/* This looks up no symbol. */
enum ending stack_ending(const struct catalog *catalog, uint32_t stack);
