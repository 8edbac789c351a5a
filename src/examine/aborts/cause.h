/* Says why a thread has aborted, from its scene (scene.h) and the names of the functions on its stack.
 *
 * Each runtime ends a program through functions of its own, such as __assert_fail or std::terminate. None of
 * them returns, so each that is on the stack is a *sign* of the cause. The frames up to the outermost sign
 * are the *machinery* of the abort, and the code to blame has called that. */
#pragma once

#include "examine/aborts/scene.h"
#include "model/footprint.h"

/* Whether the EVENT_CRASH is an abort that is no allocator's, and not the end of a fault's handler. */
bool abort_needs_cause(const struct event *crash);

/* `events` end with such an EVENT_CRASH. This inserts the EVENT_ABORT and what goes with it before that,
 * unless the signal has come from outside, or only passes on the death of a child. It looks up symbols, so
 * the thread must have been resumed. */
void abort_add_cause(struct examined_process *process, const struct abort_scene *scene,
                     bool has_child_aborted, event_vec *events);
