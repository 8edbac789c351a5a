#include "examine/python/python_reader.h"

#define WORD_SIZE sizeof(uint64_t)
#define MAX_TYPE_CANDIDATES (1 << 21)
#define MAX_BASES 256
#define LARGEST_BASIC_SIZE (1 << 24)
#define LONGEST_OBJECT (1ULL << 40)
#define COLLECTOR_LINKS_SIZE 16
#define MANAGED_FIELDS_SIZE 16

/* Offsets for python_field(). */
#define TYPE_NAME 24
#define TYPE_BASIC_SIZE 32
#define TYPE_ITEM_SIZE 40
#define TYPE_FLAGS 168
#define TYPE_WEAK_LIST_OFFSET 208
#define TYPE_BASE 256
#define TYPE_DICT_OFFSET 288
#define LIST_ITEMS 24
#define SET_USED 24
#define INT_DIGITS 24

#define IS_SUBCLASS_OF_TYPE (1ULL << 31)

/* The types that give their name to a family. Some have been renamed between versions. */
static const struct {
    const char *name;
    enum python_family family;
} families[] = {
    {"str", PYTHON_STR},
    {"bytes", PYTHON_BYTES},
    {"bytearray", PYTHON_BYTEARRAY},
    {"int", PYTHON_INT},
    {"float", PYTHON_FLOAT},
    {"list", PYTHON_LIST},
    {"tuple", PYTHON_TUPLE},
    {"dict", PYTHON_DICT},
    {"frozendict", PYTHON_DICT},
    {"set", PYTHON_SET},
    {"frozenset", PYTHON_SET},
    {"collections.deque", PYTHON_DEQUE},
    {"type", PYTHON_TYPE},
    {"module", PYTHON_MODULE},
    {"function", PYTHON_FUNCTION},
    {"code", PYTHON_CODE},
    {"cell", PYTHON_CELL},
    {"frame", PYTHON_FRAME},
    {"generator", PYTHON_GENERATOR},
    {"coroutine", PYTHON_COROUTINE},
    {"async_generator", PYTHON_ASYNC_GENERATOR},
    {"BaseException", PYTHON_EXCEPTION},
    {"traceback", PYTHON_TRACEBACK},
    {"weakref", PYTHON_WEAK_REFERENCE},
    {"weakproxy", PYTHON_WEAK_REFERENCE},
    {"weakcallableproxy", PYTHON_WEAK_REFERENCE},
    {"weakref.ReferenceType", PYTHON_WEAK_REFERENCE},
    {"weakref.ProxyType", PYTHON_WEAK_REFERENCE},
    {"weakref.CallableProxyType", PYTHON_WEAK_REFERENCE},
    {"_thread._local", PYTHON_THREAD_LOCAL},
};

struct python_reader python_reader_of(struct target *memory, uint32_t version)
{
    assert(version < HW_PYTHON_VERSIONS);
    return (struct python_reader){.memory = memory,
                                  .version = version,
                                  .minor = python_minor_version(version),
                                  .longer_header = hw_python_layouts[version].longer_header,
                                  .words_left = UINT64_MAX};
}

void python_reader_free(struct python_reader *reader)
{
    vec_each(type, &reader->types)
        free(*type);
    vec_free(&reader->types);
    map_free(&reader->type_at);
}

/* Types. */

/* The type of a type is a metaclass, which has a flag that says so. A few steps on comes `type`, the one
 * object that is its own type. */
static bool is_type(struct python_reader *reader, uint64_t address)
{
    const int most_metaclasses = 4;
    uint64_t object = address;
    for (int i = 0; i < most_metaclasses; i++) {
        uint64_t metaclass = python_field(reader, object, PYTHON_TYPE_FIELD);
        if (!metaclass || !(python_field(reader, metaclass, TYPE_FLAGS) & IS_SUBCLASS_OF_TYPE))
            return false;
        if (metaclass == object)
            return true;
        object = metaclass;
    }
    return false;
}

static void read_type_name(struct python_reader *reader, uint64_t type, char name[PYTHON_TYPE_NAME_SIZE])
{
    target_string(reader->memory, python_field(reader, type, TYPE_NAME), name, PYTHON_TYPE_NAME_SIZE);
}

static enum python_family family_named_by(struct python_reader *reader, uint64_t type)
{
    char name[PYTHON_TYPE_NAME_SIZE];
    read_type_name(reader, type, name);
    /* A program may give a class of its own the name of a built-in type. Such a name has no dot. */
    if (python_field(reader, type, TYPE_FLAGS) & PYTHON_IS_HEAP_TYPE && !strchr(name, '.'))
        return PYTHON_OTHER;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (!strcmp(name, families[i].name))
            return families[i].family;
    return PYTHON_OTHER;
}

static void find_family(struct python_reader *reader, struct python_type *type)
{
    type->family_size = (uint32_t)python_object_header(reader->version);
    uint64_t base = type->address;
    for (int i = 0; base && i < MAX_BASES; i++, base = python_field(reader, base, TYPE_BASE)) {
        type->family = family_named_by(reader, base);
        if (type->family != PYTHON_OTHER) {
            type->family_size = (uint32_t)MIN(python_field(reader, base, TYPE_BASIC_SIZE), type->basic_size);
            return;
        }
    }
}

/* Older versions have used some of these bits for other things. */
static uint64_t read_flags(struct python_reader *reader, uint64_t type)
{
    uint64_t flags = python_field(reader, type, TYPE_FLAGS);
    if (reader->minor < 13)
        flags &= ~PYTHON_HAS_INLINE_VALUES;
    if (reader->minor < 12)
        flags &= ~PYTHON_HAS_MANAGED_WEAKREF;
    if (reader->minor < 11)
        flags &= ~PYTHON_HAS_MANAGED_DICT;
    return flags;
}

static uint32_t prefix_for(const struct python_reader *reader, uint64_t flags)
{
    uint32_t prefix = 0;
    if (flags & PYTHON_IS_COLLECTED && !python_is_free_threaded(reader->version))
        prefix += COLLECTOR_LINKS_SIZE;
    if (flags & (PYTHON_HAS_MANAGED_DICT | PYTHON_HAS_MANAGED_WEAKREF))
        prefix += MANAGED_FIELDS_SIZE;
    return prefix;
}

/* Returns the offset of ht_cached_keys in a heap type, for python_field(). */
static uint64_t shared_keys_field(const struct python_reader *reader)
{
    if (reader->minor >= 15)
        return 888;
    if (reader->minor >= 12)
        return 880;
    return reader->minor >= 10 ? 872 : 864;
}

/* A negative offset means that the field lies in the prefix, or behind the items. */
static uint32_t offset_among_fields(struct python_reader *reader, const struct python_type *type,
                                    uint64_t field)
{
    uint64_t offset = python_field(reader, type->address, field);
    return offset < type->basic_size ? (uint32_t)offset : 0;
}

static struct python_type *read_type(struct python_reader *reader, uint64_t address)
{
    if (!is_type(reader, address))
        return NULL;
    uint64_t basic_size = python_field(reader, address, TYPE_BASIC_SIZE);
    uint64_t item_size = python_field(reader, address, TYPE_ITEM_SIZE);
    if (basic_size < python_object_header(reader->version) || MAX(basic_size, item_size) > LARGEST_BASIC_SIZE)
        return NULL;
    struct python_type *type = must_alloc(sizeof(*type));
    type->address = address;
    type->basic_size = (uint32_t)basic_size;
    type->item_size = (uint32_t)item_size;
    type->flags = read_flags(reader, address);
    type->prefix = prefix_for(reader, type->flags);
    type->dict_at = offset_among_fields(reader, type, TYPE_DICT_OFFSET);
    type->weak_list_at = offset_among_fields(reader, type, TYPE_WEAK_LIST_OFFSET);
    if (type->flags & PYTHON_IS_HEAP_TYPE)
        type->shared_keys = python_field(reader, address, shared_keys_field(reader));
    read_type_name(reader, address, type->name);
    find_family(reader, type);
    return type;
}

const struct python_type *python_type_at(struct python_reader *reader, uint64_t address)
{
    if (!address || address % WORD_SIZE != 0)
        return NULL;
    uint64_t known = map_get(&reader->type_at, address);
    if (known)
        return known > 1 ? reader->types.items[known - 2] : NULL;
    struct python_type *type = reader->types.count < MAX_TYPE_CANDIDATES ? read_type(reader, address) : NULL;
    if (type) {
        vec_push(&reader->types, type);
        type->number = (uint32_t)reader->types.count;
        map_put(&reader->type_at, address)->value = type->number + 1ULL;
    } else if (reader->type_at.count < MAX_TYPE_CANDIDATES) {
        map_put(&reader->type_at, address)->value = 1;
    }
    return type;
}

const struct python_type *python_object_type(struct python_reader *reader, uint64_t object)
{
    return object ? python_type_at(reader, python_field(reader, object, PYTHON_TYPE_FIELD)) : NULL;
}

bool python_object_is(struct python_reader *reader, uint64_t object, enum python_family family)
{
    const struct python_type *type = python_object_type(reader, object);
    return type && type->family == family;
}

const struct python_type *python_base_type(struct python_reader *reader, const struct python_type *type)
{
    return python_type_at(reader, python_field(reader, type->address, TYPE_BASE));
}

/* Objects. */

/* Without the GIL, the thread that made an object has a count of its own, and the others share one:
 *
 *     | owner | flags (4 bytes), the owner's count (4 bytes) | the shared count, above 2 bits of state |
 */
static uint32_t free_threaded_count(struct python_reader *reader, uint64_t object)
{
    uint32_t own = (uint32_t)(python_word(reader, object + WORD_SIZE) >> 32);
    int64_t shared = (int64_t)python_word(reader, object + 2 * WORD_SIZE) >> 2;
    int64_t count = own + shared;
    if (own == UINT32_MAX || count > INT32_MAX)
        return PYTHON_IMMORTAL;
    return count > 0 ? (uint32_t)count : 0;
}

uint32_t python_reference_count(struct python_reader *reader, uint64_t object)
{
    if (python_is_free_threaded(reader->version))
        return free_threaded_count(reader, object);
    /* From 3.14 the top 16 bits are flags. A freed object may have a link here, which sets bits below
     * those. */
    const uint64_t unused_bits = 0xffffULL << 32;
    uint64_t word = python_word(reader, object);
    if (word & unused_bits)
        return 0;
    return (uint32_t)word > INT32_MAX ? PYTHON_IMMORTAL : (uint32_t)word;
}

static uint64_t size_field(struct python_reader *reader, uint64_t object)
{
    uint64_t size = python_field(reader, object, HW_PYTHON_LENGTH_AT);
    return size < LONGEST_OBJECT ? size : 0;
}

/* An int has digits of 30 bits, the lowest first. */
struct digits {
    uint64_t count;
    bool is_negative;
};

static struct digits digits_of(struct python_reader *reader, uint64_t object)
{
    uint64_t word = python_field(reader, object, HW_PYTHON_LENGTH_AT);
    if (reader->minor >= 12) {
        const uint64_t sign_mask = 3, negative = 2, flag_bits = 3;
        return (struct digits){word >> flag_bits, (word & sign_mask) == negative};
    }
    bool is_negative = (int64_t)word < 0;
    return (struct digits){is_negative ? -word : word, is_negative};
}

uint64_t python_object_size(struct python_reader *reader, uint64_t object, const struct python_type *type)
{
    uint64_t fixed = (uint64_t)type->prefix + type->basic_size;
    switch (type->family) {
    case PYTHON_STR: {
        uint64_t size = python_string_size(reader->memory, reader->version, object);
        return size && size < LONGEST_OBJECT ? size : fixed;
    }
    case PYTHON_INT:
        return fixed + digits_of(reader, object).count % LONGEST_OBJECT * type->item_size;
    /* These have items, but do not say how many. */
    case PYTHON_FRAME:
    case PYTHON_GENERATOR:
    case PYTHON_COROUTINE:
    case PYTHON_ASYNC_GENERATOR:
        return fixed;
    default:
        return type->item_size ? fixed + size_field(reader, object) * type->item_size : fixed;
    }
}

uint64_t python_length(struct python_reader *reader, uint64_t object)
{
    const struct python_type *type = python_object_type(reader, object);
    switch (type ? type->family : PYTHON_OTHER) {
    case PYTHON_STR:
    case PYTHON_BYTES:
    case PYTHON_BYTEARRAY:
    case PYTHON_LIST:
    case PYTHON_TUPLE:
    case PYTHON_DICT:
    case PYTHON_DEQUE:
        return size_field(reader, object);
    case PYTHON_SET:
        return python_field(reader, object, SET_USED) % LONGEST_OBJECT;
    default:
        return 0;
    }
}

/* Values. */

bool python_string_value(struct python_reader *reader, uint64_t object, char *text, size_t size)
{
    assert(size > 0);
    text[0] = '\0';
    return python_object_is(reader, object, PYTHON_STR) &&
           python_copy_string(reader->memory, reader->version, object, text, size);
}

bool python_string_equals(struct python_reader *reader, uint64_t object, const char *text)
{
    /* The copy has room for one more character, so that a longer str differs. */
    char copy[HW_PYTHON_LONGEST_NAME + sizeof(uint32_t) + 1];
    size_t size = MIN(strlen(text) + sizeof(uint32_t) + 1, sizeof(copy));
    return python_string_value(reader, object, copy, size) && !strcmp(copy, text);
}

bool python_int_value(struct python_reader *reader, uint64_t object, int64_t *value)
{
    const int digit_bits = 30;
    if (!python_object_is(reader, object, PYTHON_INT))
        return false;
    struct digits digits = digits_of(reader, object);
    if (digits.count > 2)
        return false;
    uint64_t both = python_field(reader, object, INT_DIGITS);
    uint64_t low = digits.count > 0 ? (uint32_t)both : 0;
    uint64_t high = digits.count > 1 ? both >> 32 : 0;
    int64_t magnitude = (int64_t)(low | high << digit_bits);
    *value = digits.is_negative ? -magnitude : magnitude;
    return true;
}

uint64_t python_item(struct python_reader *reader, uint64_t sequence, uint64_t index)
{
    const struct python_type *type = python_object_type(reader, sequence);
    if (!type || index >= size_field(reader, sequence))
        return 0;
    if (type->family == PYTHON_LIST)
        return python_word(reader, python_field(reader, sequence, LIST_ITEMS) + index * WORD_SIZE);
    if (type->family == PYTHON_TUPLE)
        return python_word(reader, sequence + type->family_size + index * WORD_SIZE);
    return 0;
}
