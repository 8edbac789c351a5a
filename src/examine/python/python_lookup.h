/* Finds and reads the objects of a library that is written in Python, by the names that its source uses.
 * Like all of python_reader.h, each function accepts any address, and gives 0 or false for nonsense. */
#pragma once

#include "examine/python/python_references.h"

/* `modules` is the result of python_modules(). */
uint64_t python_module_global(struct python_reader *reader, uint64_t modules, const char *module,
                              const char *name);
/* Returns what a variable refers to, also if a closure shares it. */
uint64_t python_local(struct python_reader *reader, uint64_t frame, const char *name);
/* Returns what a cell holds. Any other object is returned as it is. */
uint64_t python_without_cell(struct python_reader *reader, uint64_t object);
/* Returns 0 for a weak reference that is dead. */
uint64_t python_referent(struct python_reader *reader, uint64_t weak_reference);
/* Lists the items of a list, a tuple, a deque or a set, or the keys of a dict. The caller frees the vector.
 */
u64_vec python_members(struct python_reader *reader, uint64_t container);

/* Whether the object's type has exactly this name. */
bool python_has_type(struct python_reader *reader, uint64_t object, const char *name);
/* The same, or one of the types from which it has its layout. */
bool python_is_instance(struct python_reader *reader, uint64_t object, const char *name);
bool python_is_none(struct python_reader *reader, uint64_t object);
bool python_float_value(struct python_reader *reader, uint64_t object, double *value);

/* Returns the object to which a method is bound, be it a Python function or a built-in one. */
uint64_t python_method_self(struct python_reader *reader, uint64_t method);
/* Whether it is a Python function that was defined under this name, or a method made of one. */
bool python_function_is(struct python_reader *reader, uint64_t function, const char *name);
/* Returns the tuple of the globals and attributes that a code object mentions. */
uint64_t python_code_names(struct python_reader *reader, uint64_t code);
bool python_code_mentions(struct python_reader *reader, uint64_t code, const char *name);
/* Whether a code object is that of a function of this name, in a file whose path ends with `file`. */
bool python_code_is(struct python_reader *reader, uint64_t code, const char *file, const char *name);
