/* Reads the local variables of Python frames, for `inspect --locals`. model/locals.h describes the events.
 *
 * None, numbers, strings and short sequences of those are written much as repr() would. Any other object is
 * given by its type, since to say more would take the program's own code. */
#pragma once

#include "examine/process.h"
#include "examine/python/python_reader.h"

/* Returns the text for a value, from malloc. */
char *python_describe_value(struct python_reader *reader, uint64_t object);

/* The frames of one thread or task. */
struct local_frames {
    uint32_t pid;
    uint64_t owner;
    const struct python_frame *frames; /* innermost first */
    size_t count;
};

/* `known_frames` is as for python_read_calls(). */
void python_emit_locals(struct examiner *examiner, struct python_reader *reader, struct local_frames frames,
                        struct map *known_frames);
