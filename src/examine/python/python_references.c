#include "examine/python/python_references.h"

#include <stdio.h>

#define WORD_SIZE sizeof(uint64_t)
#define MAX_BASES 256
#define MAX_MEMBERS 1024
#define MAX_VARIABLES 65536

/* Offsets for python_field(). */
#define LIST_ITEMS 24
#define LIST_CAPACITY 32
#define BYTEARRAY_CAPACITY 24
#define BYTEARRAY_BYTES 32
#define BYTEARRAY_SIZE 56
#define DICT_KEYS 32
#define DICT_VALUES 40
#define SET_MASK 32
#define SET_TABLE 40
#define SET_SMALL_TABLE 64
#define DEQUE_FIRST_BLOCK 24
#define DEQUE_FIRST_INDEX 40
#define WEAK_REFERENCE_CALLBACK 24
#define TYPE_MEMBERS 240
#define FRAME_OBJECT_FRAME 24 /* from 3.11 */
#define CODE_VARIABLES 96     /* from 3.11: the names of all of a frame's variables */

/* Offsets in a frame object and a code object before 3.11. */
#define OLD_FRAME_BACK 24
#define OLD_FRAME_VALUE_STACK 64
#define OLD_FRAME_STACK_TOP 72 /* 3.9 */
#define OLD_FRAME_DEPTH 80     /* 3.10 */
#define OLD_GENERATOR_FRAME 16
#define OLD_CODE_LOCALS 72
#define OLD_CODE_FREE_VARIABLES 80
#define OLD_CODE_CELLS 88

/* Offsets in the interpreter's own frames, from 3.11. */
#define FRAME_STACK_TOP 64

/* One call of python_visit_references() or python_visit_frame(). */
struct listing {
    struct python_reader *reader;
    struct python_visitor visitor;
};

static void list(const struct listing *listing, enum python_link link, uint64_t target, uint64_t detail)
{
    if (target)
        listing->visitor.visit(listing->visitor.context, (struct python_reference){link, target, detail});
}

static uint32_t read_u32(struct python_reader *reader, uint64_t address)
{
    return target_u32(reader->memory, address);
}

/* Sequences and sets. */

/* Returns false if the array could not be read to its end. */
static bool list_items(const struct listing *listing, uint64_t array, uint64_t count, uint64_t first_index)
{
    for (uint64_t i = 0; i < count; i++) {
        uint64_t item;
        if (!python_try_word(listing->reader, array + i * WORD_SIZE, &item))
            return false;
        list(listing, PYTHON_ITEM, item, first_index + i);
    }
    return true;
}

static void list_list(const struct listing *listing, uint64_t object)
{
    struct python_reader *reader = listing->reader;
    uint64_t items = python_field(reader, object, LIST_ITEMS);
    uint64_t count = python_field(reader, object, HW_PYTHON_LENGTH_AT);
    uint64_t capacity = python_field(reader, object, LIST_CAPACITY);
    list(listing, PYTHON_BUFFER, items, capacity * WORD_SIZE);
    list_items(listing, items, MIN(count, capacity), 0);
}

/* A deque is a chain of blocks: | previous | 64 items | next | */
static void list_deque(const struct listing *listing, uint64_t object)
{
    const uint64_t block_items = 64;
    struct python_reader *reader = listing->reader;
    uint64_t count = python_length(reader, object);
    uint64_t block = python_field(reader, object, DEQUE_FIRST_BLOCK);
    uint64_t first = python_field(reader, object, DEQUE_FIRST_INDEX) % block_items;
    for (uint64_t done = 0; block && done < count; first = 0) {
        uint64_t here = MIN(count - done, block_items - first);
        list(listing, PYTHON_BUFFER, block, (block_items + 2) * WORD_SIZE);
        if (!list_items(listing, block + (first + 1) * WORD_SIZE, here, done))
            return;
        done += here;
        block = python_word(reader, block + (block_items + 1) * WORD_SIZE);
    }
}

/* Each entry of a set's table is a key and its hash. One that was removed has the hash -1. */
static void list_set(const struct listing *listing, uint64_t object)
{
    const uint64_t entry_size = 2 * WORD_SIZE;
    struct python_reader *reader = listing->reader;
    uint64_t table = python_field(reader, object, SET_TABLE);
    uint64_t count = python_field(reader, object, SET_MASK) + 1;
    if (table != object + reader->longer_header + SET_SMALL_TABLE)
        list(listing, PYTHON_BUFFER, table, count * entry_size);
    uint64_t key;
    for (uint64_t i = 0; i < count && python_try_word(reader, table + i * entry_size, &key); i++)
        if (key && python_word(reader, table + i * entry_size + WORD_SIZE) != UINT64_MAX)
            list(listing, PYTHON_KEY, key, 0);
}

/* Dictionaries. */

/* A PyDictKeysObject: | header | a hash table of indices | entries |
 * An entry ends in a key and a value. The keys may be *shared* among the instances of a class, and then each
 * has an array of values instead. */
struct keys {
    uint64_t first_key, entry_size, count;
    uint64_t size; /* of the whole */
};

static struct keys read_keys(struct python_reader *reader, uint64_t address)
{
    const uint64_t entry_with_hash = 3 * WORD_SIZE, entry_without_hash = 2 * WORD_SIZE;
    uint64_t header_size, index_bytes, entry_size = entry_with_hash;
    uint64_t shape = python_word(reader, address + WORD_SIZE);
    if (reader->minor >= 11) {
        uint8_t log_of_index_bytes = (shape >> 8) & 63, kind = (uint8_t)(shape >> 16);
        header_size = 4 * WORD_SIZE;
        index_bytes = 1ULL << log_of_index_bytes;
        if (kind != 0)
            entry_size = entry_without_hash;
    } else {
        /* The shape is the number of indices, and each is just wide enough for that. */
        uint64_t width = 1;
        while (width < WORD_SIZE && shape >> (8 * width))
            width *= 2;
        header_size = 5 * WORD_SIZE;
        index_bytes = shape * width;
    }
    /* The header ends in the numbers of the entries that are left and that are used. */
    uint64_t left = python_word(reader, address + header_size - 2 * WORD_SIZE);
    uint64_t count = python_word(reader, address + header_size - WORD_SIZE);
    return (struct keys){.first_key = address + header_size + index_bytes + entry_size - entry_without_hash,
                         .entry_size = entry_size,
                         .count = count,
                         .size = header_size + index_bytes + (left + count) * entry_size};
}

static void list_shared_values(const struct listing *listing, enum python_link link, uint64_t shared_keys,
                               uint64_t values, uint64_t capacity)
{
    struct python_reader *reader = listing->reader;
    struct keys keys = read_keys(reader, shared_keys);
    uint64_t value;
    for (uint64_t i = 0; i < MIN(keys.count, capacity); i++) {
        if (!python_try_word(reader, values + i * WORD_SIZE, &value))
            return;
        if (value)
            list(listing, link, value, python_word(reader, keys.first_key + i * keys.entry_size));
    }
}

/* From 3.13 an array of values starts with a word that has these bytes. */
struct values_header {
    uint8_t capacity, count, is_in_object, is_valid;
    uint32_t padding;
};

static struct values_header read_values_header(struct python_reader *reader, uint64_t values)
{
    uint64_t word = python_word(reader, values);
    struct values_header header;
    memcpy(&header, &word, sizeof(header));
    return header;
}

/* Before 3.13 an array of values does not say how long it is. */
static void list_value_array(const struct listing *listing, enum python_link link, uint64_t shared_keys,
                             uint64_t values)
{
    list(listing, PYTHON_BUFFER, values, WORD_SIZE);
    list_shared_values(listing, link, shared_keys, values, UINT64_MAX);
}

static void list_split_dict(const struct listing *listing, uint64_t shared_keys, uint64_t values)
{
    if (listing->reader->minor < 13) {
        list_value_array(listing, PYTHON_VALUE, shared_keys, values);
        return;
    }
    struct values_header header = read_values_header(listing->reader, values);
    /* The instance has those references, and its dict is only a view of them. */
    if (header.is_in_object)
        return;
    list(listing, PYTHON_BUFFER, values, (header.capacity + 1ULL) * WORD_SIZE);
    list_shared_values(listing, PYTHON_VALUE, shared_keys, values + WORD_SIZE, header.capacity);
}

static void list_dict(const struct listing *listing, uint64_t object)
{
    struct python_reader *reader = listing->reader;
    uint64_t address = python_field(reader, object, DICT_KEYS);
    uint64_t values = python_field(reader, object, DICT_VALUES);
    if (values) {
        list_split_dict(listing, address, values);
        return;
    }
    struct keys keys = read_keys(reader, address);
    /* All empty dicts share one static object for their keys, which has no entries. */
    if (keys.count)
        list(listing, PYTHON_BUFFER, address, keys.size);
    uint64_t key;
    for (uint64_t i = 0; i < keys.count; i++) {
        uint64_t entry = keys.first_key + i * keys.entry_size;
        if (!python_try_word(reader, entry, &key))
            return;
        uint64_t value = key ? python_word(reader, entry + WORD_SIZE) : 0;
        if (value) {
            list(listing, PYTHON_KEY, key, 0);
            list(listing, PYTHON_VALUE, value, key);
        }
    }
}

/* From 3.11 the prefix of an instance leads to its attributes, and has no dict until somebody asks for it. */
static void list_managed_attributes(const struct listing *listing, uint64_t object,
                                    const struct python_type *type)
{
    struct python_reader *reader = listing->reader;
    uint64_t words_before = python_is_free_threaded(reader->version) ? 1 : 3;
    uint64_t dict = python_word(reader, object - words_before * WORD_SIZE);
    uint64_t values = 0;
    if (reader->minor == 11)
        values = python_word(reader, object - 4 * WORD_SIZE);
    /* In 3.12 one word has either, and the address of the values is one too low. */
    if (reader->minor == 12 && dict % 2) {
        values = dict + 1;
        dict = 0;
    }
    list(listing, PYTHON_OWN_DICT, dict, 0);
    if (values)
        list_value_array(listing, PYTHON_ATTRIBUTE, type->shared_keys, values);
    if (!(type->flags & PYTHON_HAS_INLINE_VALUES))
        return;
    values = object + type->basic_size;
    struct values_header header = read_values_header(reader, values);
    if (header.is_valid)
        list_shared_values(listing, PYTHON_ATTRIBUTE, type->shared_keys, values + WORD_SIZE, header.capacity);
}

/* Frames. */

static bool has_frame_objects(const struct python_reader *reader)
{
    return reader->minor < 11;
}

uint64_t python_frame_code(struct python_reader *reader, uint64_t frame)
{
    return python_word(reader, frame + hw_python_layouts[reader->version].code) & ~HW_PYTHON_REFERENCE_TAGS;
}

/* The slots of a frame have its variables, and then its value stack. These are counts of slots. */
struct slots {
    uint64_t address;
    uint64_t variables;
    uint64_t in_use;   /* with the variables; a running frame does not tell, and then it is just those */
    uint64_t possible; /* the same, but for a running frame all that may be in use */
};

static struct slots read_slots(struct python_reader *reader, uint64_t frame)
{
    struct python_frame located = {.address = frame, .decoded.code = python_frame_code(reader, frame)};
    struct python_frame_layout layout = python_frame_layout_of(reader->memory, reader->version, &located);
    struct slots slots = {.address = layout.locals, .variables = (layout.values - layout.locals) / WORD_SIZE};
    if (slots.variables > MAX_VARIABLES)
        return (struct slots){0};

    /* Each version has its own way to say where the stack ends, and that the frame is running. */
    uint64_t end;
    if (reader->minor == 9)
        end = (python_word(reader, frame + OLD_FRAME_STACK_TOP) - slots.address) / WORD_SIZE;
    else if (reader->minor == 10)
        end = slots.variables + read_u32(reader, frame + OLD_FRAME_DEPTH);
    else if (reader->minor < 14)
        end = read_u32(reader, frame + FRAME_STACK_TOP);
    else
        end = (python_word(reader, frame + FRAME_STACK_TOP) - slots.address) / WORD_SIZE;

    /* The offset of co_stacksize. */
    uint64_t stack_size_at = has_frame_objects(reader) ? 32 : reader->longer_header + 64;
    if (reader->minor == 11)
        stack_size_at += sizeof(uint32_t);
    uint64_t all = slots.variables + read_u32(reader, located.decoded.code + stack_size_at) % MAX_VARIABLES;
    bool is_running = end > all;
    slots.in_use = is_running ? slots.variables : end;
    slots.possible = is_running ? all : end;
    return slots;
}

/* From 3.14 a slot with both tags set has a number, and any other a reference, borrowed or not. */
static u64_vec read_slot_range(struct python_reader *reader, uint64_t address, uint64_t first, uint64_t end)
{
    u64_vec objects = {0};
    for (uint64_t i = first; i < end && reader->words_left; i++) {
        uint64_t word = python_word(reader, address + i * WORD_SIZE);
        bool is_number = (word & HW_PYTHON_REFERENCE_TAGS) == HW_PYTHON_REFERENCE_TAGS;
        vec_push(&objects, is_number ? 0 : word & ~HW_PYTHON_REFERENCE_TAGS);
    }
    return objects;
}

u64_vec python_frame_variables(struct python_reader *reader, uint64_t frame)
{
    struct slots slots = read_slots(reader, frame);
    return read_slot_range(reader, slots.address, 0, MIN(slots.variables, slots.in_use));
}

u64_vec python_frame_values(struct python_reader *reader, uint64_t frame)
{
    struct slots slots = read_slots(reader, frame);
    return read_slot_range(reader, slots.address, slots.variables, slots.in_use);
}

/* From 3.14 a frame marks the references that it has only borrowed, and the numbers that are no objects. */
static uint64_t owned_reference(struct python_reader *reader, uint64_t address)
{
    uint64_t word = python_word(reader, address);
    return word & HW_PYTHON_REFERENCE_TAGS ? 0 : word;
}

static void list_frame(const struct listing *listing, uint64_t frame)
{
    struct python_reader *reader = listing->reader;
    if (!python_object_is(reader, python_frame_code(reader, frame), PYTHON_CODE))
        return;
    if (!has_frame_objects(reader)) {
        /* Its function, its dict of locals and its frame object. */
        static const uint8_t in_3_11[] = {0, 24, 40}, in_later[] = {16, 40, 48};
        const uint8_t *offsets = reader->minor == 11 ? in_3_11 : in_later;
        for (size_t i = 0; i < COUNT_OF(in_later); i++)
            list(listing, PYTHON_TEMPORARY, owned_reference(reader, frame + offsets[i]), 0);
    }
    struct slots slots = read_slots(reader, frame);
    for (uint64_t i = 0; i < slots.possible; i++) {
        enum python_link link = i < slots.variables ? PYTHON_VARIABLE : PYTHON_TEMPORARY;
        list(listing, i < slots.in_use ? link : PYTHON_LEFTOVER,
             owned_reference(reader, slots.address + i * WORD_SIZE), i);
    }
}

/* From 3.11 a generator ends in its frame. Returns the offset of that. */
static uint64_t generator_frame_offset(const struct python_reader *reader)
{
    return reader->longer_header + (reader->minor == 11 ? 80 : 72);
}

static uint64_t generator_frame(struct python_reader *reader, uint64_t object)
{
    if (has_frame_objects(reader))
        return python_field(reader, object, OLD_GENERATOR_FRAME);
    /* gi_frame_state is the fourth byte of the word before the frame. */
    uint64_t frame = object + generator_frame_offset(reader);
    int8_t state = (int8_t)(python_word(reader, frame - WORD_SIZE) >> 24);
    int8_t first_ended_state = reader->minor >= 15 ? 5 : 1;
    return state < first_ended_state ? frame : 0;
}

static bool is_generator(const struct python_type *type)
{
    return type->family == PYTHON_GENERATOR || type->family == PYTHON_COROUTINE ||
           type->family == PYTHON_ASYNC_GENERATOR;
}

uint64_t python_frame_of(struct python_reader *reader, uint64_t object)
{
    const struct python_type *type = python_object_type(reader, object);
    if (type && is_generator(type))
        return generator_frame(reader, object);
    if (!type || type->family != PYTHON_FRAME)
        return 0;
    if (has_frame_objects(reader))
        return object;
    /* The object takes the frame over when the call ends. Until then a thread or a generator has it. */
    uint64_t frame = python_field(reader, object, FRAME_OBJECT_FRAME);
    return frame - object <= type->basic_size ? frame : 0;
}

/* Any object. */

/* Lists the words from one offset up to another. */
static void list_fields(const struct listing *listing, uint64_t object, const struct python_type *type,
                        uint64_t from, uint64_t to)
{
    uint64_t word;
    for (uint64_t offset = from; offset + WORD_SIZE <= to; offset += WORD_SIZE) {
        if (!python_try_word(listing->reader, object + offset, &word))
            return;
        if (offset != type->dict_at && offset != type->weak_list_at)
            list(listing, PYTHON_FIELD, word, offset);
    }
}

static void list_frame_object(const struct listing *listing, uint64_t object, const struct python_type *type)
{
    struct python_reader *reader = listing->reader;
    if (has_frame_objects(reader)) {
        list_fields(listing, object, type, OLD_FRAME_BACK, OLD_FRAME_VALUE_STACK);
        list_frame(listing, object);
        return;
    }
    uint64_t frame = python_field(reader, object, FRAME_OBJECT_FRAME);
    uint64_t header = python_object_header(reader->version);
    if (frame - object > type->basic_size) {
        list_fields(listing, object, type, header, header + WORD_SIZE);
        return;
    }
    list_fields(listing, object, type, header, frame - object);
    list_frame(listing, frame);
}

static void list_generator(const struct listing *listing, uint64_t object, const struct python_type *type)
{
    struct python_reader *reader = listing->reader;
    uint64_t header = python_object_header(reader->version);
    if (has_frame_objects(reader)) {
        list_fields(listing, object, type, header, type->basic_size);
        return;
    }
    list_fields(listing, object, type, header, generator_frame_offset(reader));
    uint64_t frame = generator_frame(reader, object);
    if (frame)
        list_frame(listing, frame);
}

static void list_bytearray(const struct listing *listing, uint64_t object, const struct python_type *type)
{
    struct python_reader *reader = listing->reader;
    /* From 3.15 one more field has a bytes object, in which the contents lie. */
    uint64_t more_fields = reader->longer_header + BYTEARRAY_SIZE;
    if (type->family_size > more_fields)
        list_fields(listing, object, type, more_fields, type->family_size);
    else
        list(listing, PYTHON_BUFFER, python_field(reader, object, BYTEARRAY_BYTES),
             python_field(reader, object, BYTEARRAY_CAPACITY));
}

/* Lists the part of an object that its family defines. Returns false if we know no layout for that. */
static bool list_by_family(const struct listing *listing, uint64_t object, const struct python_type *type)
{
    struct python_reader *reader = listing->reader;
    switch (type->family) {
    case PYTHON_STR:
    case PYTHON_BYTES:
    case PYTHON_INT:
    case PYTHON_FLOAT:
        return true;
    case PYTHON_BYTEARRAY:
        list_bytearray(listing, object, type);
        return true;
    case PYTHON_LIST:
        list_list(listing, object);
        return true;
    case PYTHON_TUPLE:
        list_items(listing, object + type->family_size, python_length(reader, object), 0);
        return true;
    case PYTHON_DICT:
        list_dict(listing, object);
        return true;
    case PYTHON_SET:
        list_set(listing, object);
        return true;
    case PYTHON_DEQUE:
        list_deque(listing, object);
        return true;
    case PYTHON_FRAME:
        list_frame_object(listing, object, type);
        return true;
    case PYTHON_GENERATOR:
    case PYTHON_COROUTINE:
    case PYTHON_ASYNC_GENERATOR:
        list_generator(listing, object, type);
        return true;
    case PYTHON_WEAK_REFERENCE:
        list(listing, PYTHON_FIELD, python_field(reader, object, WEAK_REFERENCE_CALLBACK),
             reader->longer_header + WEAK_REFERENCE_CALLBACK);
        return true;
    case PYTHON_TYPE: {
        /* A static type is shorter than its own type says. */
        const struct python_type *as_type = python_type_at(reader, object);
        return !as_type || !(as_type->flags & PYTHON_IS_HEAP_TYPE);
    }
    default:
        return false;
    }
}

void python_visit_references(struct python_reader *reader, uint64_t object, const struct python_type *type,
                             struct python_visitor visitor)
{
    struct listing listing = {reader, visitor};
    if (type->dict_at)
        list(&listing, PYTHON_OWN_DICT, python_word(reader, object + type->dict_at), 0);
    if (type->flags & PYTHON_HAS_MANAGED_DICT)
        list_managed_attributes(&listing, object, type);

    if (list_by_family(&listing, object, type)) {
        /* A subclass adds its fields behind those of the family, unless items lie there. */
        if (!type->item_size)
            list_fields(&listing, object, type, type->family_size, type->basic_size);
        return;
    }
    uint64_t end = type->basic_size;
    if (type->item_size == WORD_SIZE)
        end = python_object_size(reader, object, type) - type->prefix;
    list_fields(&listing, object, type, python_object_header(reader->version), end);
}

void python_visit_frame(struct python_reader *reader, uint64_t frame, struct python_visitor visitor)
{
    list_frame(&(struct listing){reader, visitor}, frame);
}

uint64_t python_table_of(struct python_reader *reader, uint64_t object, const struct python_type *type)
{
    switch (type->family) {
    case PYTHON_LIST:
        return python_field(reader, object, LIST_ITEMS);
    case PYTHON_DICT:
        return python_field(reader, object, DICT_KEYS);
    case PYTHON_SET:
        return python_field(reader, object, SET_TABLE);
    case PYTHON_DEQUE:
        return python_field(reader, object, DEQUE_FIRST_BLOCK);
    default:
        return 0;
    }
}

/* Names. */

uint64_t python_code_name(struct python_reader *reader, uint64_t code)
{
    return code ? python_word(reader, code + hw_python_layouts[reader->version].name) : 0;
}

uint64_t python_variable_name(struct python_reader *reader, uint64_t code, uint64_t index)
{
    if (!has_frame_objects(reader))
        return python_item(reader, python_field(reader, code, CODE_VARIABLES), index);
    static const uint8_t in_order[] = {OLD_CODE_LOCALS, OLD_CODE_CELLS, OLD_CODE_FREE_VARIABLES};
    for (size_t i = 0; i < COUNT_OF(in_order); i++) {
        uint64_t names = python_field(reader, code, in_order[i]);
        uint64_t count = python_length(reader, names);
        if (index < count)
            return python_item(reader, names, index);
        index -= count;
    }
    return 0;
}

/* The fields that Python code sees through functions, so that no type has their offsets. */
static const struct {
    enum python_family family;
    uint8_t first_minor, last_minor;
    uint8_t offset;
    const char *name;
} computed_fields[] = {
    {PYTHON_CELL, 0, UINT8_MAX, 16, "cell_contents"},
    {PYTHON_TRACEBACK, 0, UINT8_MAX, 16, "tb_next"},
    {PYTHON_TRACEBACK, 0, UINT8_MAX, 24, "tb_frame"},
    {PYTHON_EXCEPTION, 0, UINT8_MAX, 24, "args"},
    {PYTHON_EXCEPTION, 0, 10, 32, "__traceback__"},
    {PYTHON_EXCEPTION, 0, 10, 40, "__context__"},
    {PYTHON_EXCEPTION, 0, 10, 48, "__cause__"},
    {PYTHON_EXCEPTION, 11, UINT8_MAX, 40, "__traceback__"},
    {PYTHON_EXCEPTION, 11, UINT8_MAX, 48, "__context__"},
    {PYTHON_EXCEPTION, 11, UINT8_MAX, 56, "__cause__"},
    {PYTHON_FUNCTION, 0, 9, 32, "__defaults__"},
    {PYTHON_FUNCTION, 0, 9, 40, "__kwdefaults__"},
    {PYTHON_FUNCTION, 10, UINT8_MAX, 56, "__defaults__"},
    {PYTHON_FUNCTION, 10, UINT8_MAX, 64, "__kwdefaults__"},
    {PYTHON_FRAME, 0, 10, OLD_FRAME_BACK, "f_back"},
    {PYTHON_FRAME, 11, UINT8_MAX, 16, "f_back"},
    {PYTHON_GENERATOR, 0, 10, OLD_GENERATOR_FRAME, "gi_frame"},
    {PYTHON_COROUTINE, 0, 10, OLD_GENERATOR_FRAME, "cr_frame"},
    {PYTHON_ASYNC_GENERATOR, 0, 10, OLD_GENERATOR_FRAME, "ag_frame"},
};

/* A type lists its __slots__ and its other plain fields in an array of this, CPython's PyMemberDef. */
struct member {
    uint64_t name;
    uint32_t kind, padding;
    uint64_t offset;
    uint64_t flags, documentation;
};

/* Returns the address of the name of the type's own member at that offset, or 0. */
static uint64_t member_name(struct python_reader *reader, const struct python_type *type, uint64_t offset)
{
    const uint32_t object_or_none = 6, object_or_error = 16;
    uint64_t members = python_field(reader, type->address, TYPE_MEMBERS);
    struct member member;
    for (uint64_t i = 0; members && i < MAX_MEMBERS; i++) {
        if (!target_read(reader->memory, members + i * sizeof(member), &member, sizeof(member)) ||
            !member.name)
            break;
        if (member.offset == offset && (member.kind == object_or_none || member.kind == object_or_error))
            return member.name;
    }
    return 0;
}

bool python_field_name(struct python_reader *reader, const struct python_type *type, uint64_t offset,
                       char *name, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(computed_fields); i++) {
        bool is_in_version =
            reader->minor >= computed_fields[i].first_minor && reader->minor <= computed_fields[i].last_minor;
        if (is_in_version && computed_fields[i].family == type->family &&
            reader->longer_header + computed_fields[i].offset == offset) {
            snprintf(name, size, "%s", computed_fields[i].name);
            return true;
        }
    }
    for (int i = 0; type && i < MAX_BASES; i++, type = python_base_type(reader, type)) {
        uint64_t found = member_name(reader, type, offset);
        if (found) {
            target_string(reader->memory, found, name, size);
            return name[0] != '\0';
        }
    }
    return false;
}

/* Searches by name. */

struct search {
    struct python_reader *reader;
    const char *name;
    const struct python_type *type; /* of the object whose attribute is sought */
    uint64_t found;
};

static void match_value(void *context, struct python_reference reference)
{
    struct search *search = context;
    if (!search->found && reference.link == PYTHON_VALUE &&
        python_string_equals(search->reader, reference.detail, search->name))
        search->found = reference.target;
}

uint64_t python_dict_get(struct python_reader *reader, uint64_t dict, const char *key)
{
    struct search search = {.reader = reader, .name = key};
    if (python_object_is(reader, dict, PYTHON_DICT))
        list_dict(&(struct listing){reader, {match_value, &search}}, dict);
    return search.found;
}

static void match_attribute(void *context, struct python_reference reference)
{
    struct search *search = context;
    char name[HW_PYTHON_LONGEST_NAME];
    bool is_match = false;
    if (search->found)
        return;
    if (reference.link == PYTHON_OWN_DICT)
        search->found = python_dict_get(search->reader, reference.target, search->name);
    else if (reference.link == PYTHON_ATTRIBUTE)
        is_match = python_string_equals(search->reader, reference.detail, search->name);
    else if (reference.link == PYTHON_FIELD)
        is_match = python_field_name(search->reader, search->type, reference.detail, name, sizeof(name)) &&
                   !strcmp(name, search->name);
    if (is_match)
        search->found = reference.target;
}

uint64_t python_attribute(struct python_reader *reader, uint64_t object, const char *name)
{
    struct search search = {.reader = reader, .name = name, .type = python_object_type(reader, object)};
    if (search.type)
        python_visit_references(reader, object, search.type,
                                (struct python_visitor){match_attribute, &search});
    return search.found;
}

uint64_t python_variable(struct python_reader *reader, uint64_t frame, const char *name)
{
    uint64_t code = python_frame_code(reader, frame);
    struct slots slots = read_slots(reader, frame);
    for (uint64_t i = 0; i < MIN(slots.variables, slots.in_use) && reader->words_left; i++) {
        /* Before 3.11 an argument that a closure shares has two slots, and the first is empty. */
        uint64_t object = python_word(reader, slots.address + i * WORD_SIZE) & ~HW_PYTHON_REFERENCE_TAGS;
        if (object && python_string_equals(reader, python_variable_name(reader, code, i), name))
            return object;
    }
    return 0;
}
