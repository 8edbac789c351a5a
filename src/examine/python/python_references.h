/* Lists what a Python object or a frame refers to, and under which names.
 *
 * The built-in containers, instances and frames are read by their layouts, so their spare room is left out,
 * and so are weak references and the collector's links. Of any other object each field is given as it is.
 * Such a word may be a reference, a pointer to native memory or just a number, which is the caller's to find
 * out. No code of the target runs. */
#pragma once

#include "examine/python/python_reader.h"

/* The comments say what a reference's `detail` is. */
enum python_link {
    PYTHON_ITEM,      /* of a list, a tuple or a deque: its index */
    PYTHON_KEY,       /* of a dict, or a member of a set */
    PYTHON_VALUE,     /* of a dict: its key */
    PYTHON_ATTRIBUTE, /* one that an instance keeps without a dict: its name, which is a str */
    PYTHON_OWN_DICT,  /* the object's __dict__ */
    PYTHON_VARIABLE,  /* of a frame: its index, for python_variable_name() */
    PYTHON_TEMPORARY, /* anything else that a frame has a reference to */
    PYTHON_FIELD,     /* any word of the object: its offset, for python_field_name() */
    PYTHON_LEFTOVER,  /* a word on the value stack of a running frame, which may be out of date */
    PYTHON_BUFFER,    /* no object, but memory that belongs to this one, such as a list's items: its size */
};

struct python_reference {
    enum python_link link;
    uint64_t target; /* never 0 */
    uint64_t detail;
};

struct python_visitor {
    void (*visit)(void *context, struct python_reference reference);
    void *context;
};

/* A dict's entries come in their order. The reference to the object's type is not listed. */
void python_visit_references(struct python_reader *reader, uint64_t object, const struct python_type *type,
                             struct python_visitor visitor);
/* `frame` is an address from python_read_frames() or python_frame_of(). */
void python_visit_frame(struct python_reader *reader, uint64_t frame, struct python_visitor visitor);
/* Returns where a list, a dict, a set or a deque has its items, and 0 for other objects. If that has changed
 * during a visit, the visit may have missed some. */
uint64_t python_table_of(struct python_reader *reader, uint64_t object, const struct python_type *type);

/* The next three return an object, or 0. Their time is linear in the number of entries. */

uint64_t python_dict_get(struct python_reader *reader, uint64_t dict, const char *key);
/* Looks in the object's own dictionary, slots and named fields. It does not look in its class. */
uint64_t python_attribute(struct python_reader *reader, uint64_t object, const char *name);
/* A variable that a closure shares is given as its cell. */
uint64_t python_variable(struct python_reader *reader, uint64_t frame, const char *name);

/* These two give a frame's slots in their order, with 0 for one that is empty. The caller frees the vector.
 * The first has its variables, and the second its value stack, which is empty if the frame is running. */
u64_vec python_frame_variables(struct python_reader *reader, uint64_t frame);
u64_vec python_frame_values(struct python_reader *reader, uint64_t frame);

/* Returns the frame inside a frame object, a generator or a coroutine; or 0 if that has ended, or if the
 * frame lies elsewhere. Before 3.11 a frame is the same as its object. */
uint64_t python_frame_of(struct python_reader *reader, uint64_t object);
uint64_t python_frame_code(struct python_reader *reader, uint64_t frame);
/* These two return a str, or 0. From 3.11 a method's name has its class before it. */
uint64_t python_code_name(struct python_reader *reader, uint64_t code);
uint64_t python_variable_name(struct python_reader *reader, uint64_t code, uint64_t index);
/* Copies the name under which Python code sees a field. Returns false if it has none. */
bool python_field_name(struct python_reader *reader, const struct python_type *type, uint64_t offset,
                       char *name, size_t size);
