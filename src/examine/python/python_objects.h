/* Reads CPython's thread states, frames, code objects, strings and types from a target's memory.
 *
 * include/python.h has a drawing of how they point at each other, and defines a `version`, a shim and an
 * entry frame. The memory may hold anything, so every function here copes with garbage and bounds its work. A
 * *text* is the id of a string in the catalog. */
#pragma once

#include "model/catalog.h"
#include "python.h"
#include "target/target.h"

#define PYTHON_OBJECT_ALIGNMENT 16
/* The garbage collector's links, and an instance's dictionary, may come before an object in its block. */
#define PYTHON_LONGEST_PREFIX 32

/* Before 3.11 a frame has a stack of its open `try` and `with` blocks, of this capacity and item size. */
#define PYTHON_MAX_BLOCKS 20ULL
#define PYTHON_BLOCK_SIZE 12ULL

/* Versions. */

/* Returns HW_PYTHON_VERSIONS for a version that we cannot read. */
uint32_t python_version_of(uint32_t minor, bool is_free_threaded);
bool python_is_free_threaded(uint32_t version);
/* Returns the 12 of 3.12. */
uint32_t python_minor_version(uint32_t version);
/* Returns the size of a PyObject, which is where an object's own fields start. */
uint64_t python_object_header(uint32_t version);

/* Strings and types. */

/* Returns the address of an object's type, or 0 if that cannot be read. */
uint64_t python_type_of(struct target *memory, uint32_t version, uint64_t object);
/* Returns up to HW_PYTHON_LONGEST_NAME characters of a str as a text, or 0. */
uint32_t python_read_string(struct catalog *catalog, struct target *memory, uint32_t version,
                            uint64_t object);
/* The same into a buffer, as far as it fits. Returns false, and stores "", if they cannot be read. */
bool python_copy_string(struct target *memory, uint32_t version, uint64_t object, char *text, size_t size);
/* Returns the bytes of a str with its characters, or 0 if those lie elsewhere. */
uint64_t python_string_size(struct target *memory, uint32_t version, uint64_t object);
/* Returns a type's name as a text, or 0 if there is no type at that address. */
uint32_t python_type_name(struct catalog *catalog, struct target *memory, uint32_t version, uint64_t type);
/* Given a copy of a block's first `size` bytes, returns the name of the type of the object in it, or 0. */
uint32_t python_read_type_name(struct catalog *catalog, struct target *memory, uint32_t version,
                               const uint64_t *block, size_t size);

/* Code objects. */

/* Our copy of a function's name, its file and its line table. */
struct python_code;

/* Returns NULL if there is no code object at that address. The caller frees the result with free(). */
struct python_code *python_read_code(struct catalog *catalog, struct target *memory, uint32_t version,
                                     uint64_t object);
/* Without the GIL a thread may run its own copy of the bytecode. This moves the frame's position to the same
 * instruction of the original. */
void python_find_original(struct target *memory, uint32_t version, struct hw_python_frame *frame);
/* Returns the catalog's frame for the function and the line at which `frame` stands. */
uint32_t python_frame_in(struct catalog *catalog, uint32_t version, const struct python_code *code,
                         const struct hw_python_frame *frame);

/* Threads and their frames. `state` is the address of a PyThreadState. */

/* Returns the pthread_t of the thread that a state belongs to, which is the address of its control block. */
uint64_t python_state_owner(struct target *memory, uint32_t version, uint64_t state);

struct python_frame {
    uint64_t address;
    uint64_t caller; /* the address of that frame, or 0 */
    struct hw_python_frame decoded;
};

typedef VEC(struct python_frame) python_frame_vec;

/* A frame as a stack shows it. */
struct python_call {
    uint32_t frame; /* in the catalog; 0 for a shim, or if the code could not be read */
    bool is_entry;
};

typedef VEC(struct python_call) python_calls;

/* Reads one frame. Returns false if that fails. */
bool python_read_frame(struct target *memory, uint32_t version, uint64_t address, struct python_frame *frame);
/* Returns the catalog's frame for it, or 0. `known_frames` is as for python_read_calls(). */
uint32_t python_look_up_frame(struct catalog *catalog, struct target *memory, uint32_t version,
                              const struct hw_python_frame *frame, struct map *known_frames);

/* These two list a thread's frames, innermost first, in a vector that the caller frees. A `state` of 0 has
 * none. */
python_frame_vec python_read_frames(struct target *memory, uint32_t version, uint64_t state);
/* `known_frames` leads from python_frame_key() to the catalog's frame. It saves reading the same code for
 * each thread, and must be dropped once the process has moved on. */
python_calls python_read_calls(struct catalog *catalog, struct target *memory, uint32_t version,
                               uint64_t state, struct map *known_frames);

static inline uint64_t python_frame_key(const struct hw_python_frame *frame)
{
    return hash_combine(frame->code, frame->position) | 1;
}

/* Where the parts of one frame lie in the target. python_contexts.h reads them. */
struct python_frame_layout {
    uint64_t locals; /* the first local variable */
    uint64_t values; /* the bottom of the value stack */
    /* Before 3.11, the address of the number of open `try` and `with` blocks, which follow it.
     * Otherwise 0. */
    uint64_t block_count;
    uint64_t table, table_size; /* the code's exception table or, before 3.11, its bytecode */
    int64_t offset;             /* of the frame's instruction in the bytecode, in bytes */
};

/* For a shim the result means nothing. */
struct python_frame_layout python_frame_layout_of(struct target *memory, uint32_t version,
                                                  const struct python_frame *frame);
