/* Recognizes a thread that is inside a *collective*: a call of a distributed job, such as all_reduce, that
 * returns only once other ranks have made it too. */
#pragma once

#include "model/catalog.h"

/* Returns the name of the collective that the stack is in, as a text of the catalog, or 0. It looks up
 * symbols. */
uint32_t stack_collective(struct catalog *catalog, uint32_t stack);
