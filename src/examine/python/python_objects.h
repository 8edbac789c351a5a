/* CPython's thread states, frames and code objects in a target's memory, which may hold anything.
 * `version` is an index into hw_python_layouts. */
#pragma once

#include "model/catalog.h"
#include "python.h"
#include "target/target.h"

struct python_call {
    uint32_t frame; /* in the catalog; 0 if it shows nothing */
    bool is_entry;
};

typedef VEC(struct python_call) python_calls;

struct python_code;

/* HW_PYTHON_VERSIONS for one that we cannot read. */
uint32_t python_version_of(uint32_t minor, bool is_free_threaded);
bool python_is_free_threaded(uint32_t version);
/* The thread pointer of the thread that a state belongs to. */
uint64_t python_state_owner(struct target *memory, uint32_t version, uint64_t state);

struct python_frame {
    uint64_t address;
    struct hw_python_frame decoded;
};

typedef VEC(struct python_frame) python_frame_vec;

/* Both innermost first. `known_frames` saves reading the same code again, and is good for one moment. */
python_frame_vec python_read_frames(struct target *memory, uint32_t version, uint64_t state);
python_calls python_read_calls(struct catalog *catalog, struct target *memory, uint32_t version,
                               uint64_t state, struct map *known_frames);

/* Addresses. */
struct python_frame_layout {
    uint64_t locals, values;
    uint64_t block_count;       /* before 3.11, with the blocks behind it; else 0 */
    uint64_t table, table_size; /* of exception handlers or, before 3.11, the bytecode */
    int64_t offset;             /* of its instruction */
};

struct python_frame_layout python_frame_layout_of(struct target *memory, uint32_t version,
                                                  const struct python_frame *frame);
/* Where an object's own fields start. */
uint64_t python_object_header(uint32_t version);
/* As a text of the catalog, or 0. */
uint32_t python_read_string(struct catalog *catalog, struct target *memory, uint32_t version,
                            uint64_t object);
/* From malloc; NULL if there is no code object there. */
struct python_code *python_read_code(struct catalog *catalog, struct target *memory, uint32_t version,
                                     uint64_t object);
/* Without the GIL a thread may run its own copy of the bytecode. Moves the position into the original. */
void python_find_original(struct target *memory, uint32_t version, struct hw_python_frame *frame);
/* As a text of the catalog; 0 if there is no type there. */
uint32_t python_type_name(struct catalog *catalog, struct target *memory, uint32_t version, uint64_t type);
/* The name of the type of an object whose block had these bytes, as a text of the catalog; or 0. */
uint32_t python_read_type_name(struct catalog *catalog, struct target *memory, uint32_t version,
                               const uint64_t *block, size_t size);
/* Returns a frame of the catalog. */
uint32_t python_frame_in(struct catalog *catalog, uint32_t version, const struct python_code *code,
                         const struct hw_python_frame *frame);
