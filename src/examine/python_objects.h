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
/* Innermost first. */
python_calls python_read_calls(struct catalog *catalog, struct target *memory, uint32_t version,
                               uint64_t state);
/* From malloc; NULL if there is no code object there. */
struct python_code *python_read_code(struct catalog *catalog, struct target *memory, uint32_t version,
                                     uint64_t object);
/* Without the GIL a thread may run its own copy of the bytecode. Moves the position into the original. */
void python_find_original(struct target *memory, uint32_t version, struct hw_python_frame *frame);
/* The name of the type of an object whose block had these bytes, as a text of the catalog; or 0. */
uint32_t python_read_type_name(struct catalog *catalog, struct target *memory, uint32_t version,
                               const uint64_t *block, size_t size);
/* Returns a frame of the catalog. */
uint32_t python_frame_in(struct catalog *catalog, uint32_t version, const struct python_code *code,
                         const struct hw_python_frame *frame);
