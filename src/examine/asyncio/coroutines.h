/* Follows a task's chain of awaits, and finds the `with` blocks that it stands in.
 *
 *     task --> coroutine --> coroutine --> ... --> the iterator of a future
 *
 * A suspended coroutine has what it awaits on top of its frame's value stack. Further down lie the __exit__
 * and
 * __aexit__ methods of its open blocks, which lead to their context managers. */
#pragma once

#include "examine/python/python_reader.h"

/* Returns the frame of a coroutine or a generator, or 0 if it has ended or was not written in Python. */
uint64_t coroutine_frame(struct python_reader *reader, uint64_t coroutine);
/* Returns the qualified name of a coroutine that Cython has compiled, as a str; or 0. */
uint64_t compiled_coroutine_name(struct python_reader *reader, uint64_t coroutine);
/* For a suspended coroutine: appends its frame and those of all that it awaits, innermost first. Returns the
 * object in which the chain ends, or 0. */
uint64_t coroutine_follow(struct python_reader *reader, uint64_t coroutine, python_frame_vec *frames);

/* Appends the context managers of the blocks that these frames have entered, innermost frame first. For one
 * that is made of a generator, those of the generator's frame follow. */
void coroutine_list_contexts(struct python_reader *reader, const struct python_frame *frames, size_t count,
                             bool is_running, u64_vec *contexts);
