/* Reads CPython's objects from outside: their types, sizes and counts of references, and simple values.
 *
 *     block                object
 *     | prefix             | count, type | the fields of its type | items ... |
 *
 * The *prefix* has the collector's links, and from 3.11 an instance's dictionary. An object's address is that
 * of its count, as id() gives it. A type's *family* is the built-in type that gives its objects their layout.
 *
 * python_references.h lists what an object refers to, and python_interpreter.h says where to start. The
 * memory may hold anything, and may change while it is read. So each function copes with any address, and
 * gives 0, false or NULL for what makes no sense. To keep a live process from growing, read it through
 * examine/present_memory.h. */
#pragma once

#include "examine/python/python_objects.h"

enum python_family {
    PYTHON_OTHER, /* `object` itself, or an extension's type */
    PYTHON_STR,
    PYTHON_BYTES,
    PYTHON_BYTEARRAY,
    PYTHON_INT,
    PYTHON_FLOAT,
    PYTHON_LIST,
    PYTHON_TUPLE,
    PYTHON_DICT,
    PYTHON_SET,
    PYTHON_DEQUE,
    PYTHON_TYPE,
    PYTHON_MODULE,
    PYTHON_FUNCTION,
    PYTHON_CODE,
    PYTHON_CELL,
    PYTHON_FRAME,
    PYTHON_GENERATOR,
    PYTHON_COROUTINE,
    PYTHON_ASYNC_GENERATOR,
    PYTHON_EXCEPTION,
    PYTHON_TRACEBACK,
    PYTHON_WEAK_REFERENCE,
    PYTHON_THREAD_LOCAL,
};

/* Bits of a type's `flags`. */
#define PYTHON_HAS_INLINE_VALUES (1ULL << 2)   /* from 3.13 */
#define PYTHON_HAS_MANAGED_WEAKREF (1ULL << 3) /* from 3.12 */
#define PYTHON_HAS_MANAGED_DICT (1ULL << 4)    /* from 3.11 */
#define PYTHON_IS_HEAP_TYPE (1ULL << 9)
#define PYTHON_IS_COLLECTED (1ULL << 14)

#define PYTHON_TYPE_NAME_SIZE 96

/* Our copy of a type. Sizes and offsets are in bytes. */
struct python_type {
    uint64_t address;
    uint32_t number; /* the reader's types are numbered from 1 */
    enum python_family family;
    uint64_t flags;
    uint32_t prefix;
    uint32_t basic_size, item_size;
    uint32_t family_size;             /* the basic size of the family's own type */
    uint32_t dict_at, weak_list_at;   /* 0 unless that is one of an object's fields */
    uint64_t shared_keys;             /* the names of its instances' attributes, or 0 */
    char name[PYTHON_TYPE_NAME_SIZE]; /* such as "list", "numpy.ndarray", or a class's name without module */
};

/* Make one with python_reader_of(). It borrows its memory and owns its types. */
struct python_reader {
    struct target *memory;
    uint32_t version, minor;
    uint32_t longer_header; /* as in struct hw_python_layout */
    /* Each word that is read counts this down, and at 0 nothing more can be read. So it bounds all loops
     * whose length the target controls. The owner may set it. */
    uint64_t words_left;
    struct map type_at; /* by address: the type's number plus one, or 1 if there is no type */
    VEC(struct python_type *) types;
};

struct python_reader python_reader_of(struct target *memory, uint32_t version);
void python_reader_free(struct python_reader *reader);

/* Returns false if the address is not aligned or cannot be read. */
static inline bool python_try_word(struct python_reader *reader, uint64_t address, uint64_t *word)
{
    if (address % sizeof(*word) != 0 || !reader->words_left)
        return false;
    reader->words_left--;
    const uint8_t *chunk = target_chunk(reader->memory, address - address % HW_CHUNK);
    if (chunk)
        memcpy(word, chunk + address % HW_CHUNK, sizeof(*word));
    return chunk != NULL;
}

static inline uint64_t python_word(struct python_reader *reader, uint64_t address)
{
    uint64_t word = 0;
    python_try_word(reader, address, &word);
    return word;
}

/* Reads a word of an object. `offset` is the one that it has in a build with the GIL. */
static inline uint64_t python_field(struct python_reader *reader, uint64_t object, uint64_t offset)
{
    return python_word(reader, object + reader->longer_header + offset);
}

#define PYTHON_TYPE_FIELD 8

/* Types. The results are good until the reader is freed. */

/* Returns NULL if no type lies at that address. */
const struct python_type *python_type_at(struct python_reader *reader, uint64_t address);
/* Returns NULL if no object lies at that address. It may be one that was freed: see its count. */
const struct python_type *python_object_type(struct python_reader *reader, uint64_t object);
bool python_object_is(struct python_reader *reader, uint64_t object, enum python_family family);
/* Returns the type from which this one has its layout, or NULL for `object`. */
const struct python_type *python_base_type(struct python_reader *reader, const struct python_type *type);

/* Objects. */

#define PYTHON_IMMORTAL UINT32_MAX

/* Returns the count of references, or PYTHON_IMMORTAL. It is 0 if the object has been freed. */
uint32_t python_reference_count(struct python_reader *reader, uint64_t object);
/* Returns the bytes that were allocated for the object and its prefix. Buffers of its own are left out, such
 * as a list's items. For instances and generators it is a little too low. */
uint64_t python_object_size(struct python_reader *reader, uint64_t object, const struct python_type *type);
/* Returns len() of a built-in container, a str or bytes. For other objects it is 0. */
uint64_t python_length(struct python_reader *reader, uint64_t object);

/* Values. */

/* Copies as much of a str as fits, in UTF-8. Returns false, and stores "", if the object is none. */
bool python_string_value(struct python_reader *reader, uint64_t object, char *text, size_t size);
/* `text` may have up to HW_PYTHON_LONGEST_NAME bytes. */
bool python_string_equals(struct python_reader *reader, uint64_t object, const char *text);
/* Returns false unless the object is an int or a bool of at most 60 bits. */
bool python_int_value(struct python_reader *reader, uint64_t object, int64_t *value);
/* Returns an item of a list or a tuple, or 0. */
uint64_t python_item(struct python_reader *reader, uint64_t sequence, uint64_t index);
