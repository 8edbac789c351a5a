#include "examine/python/python_objects.h"

#include "binary/line_table.h"

#define WORD_SIZE sizeof(uint64_t)
#define MAX_FRAMES 1024
#define MAX_LINE_TABLE (1 << 20)
#define MAX_BYTECODE_COPIES 4096
#define CODE_UNIT_SIZE 2

/* Offsets in objects of a build with the GIL. Use them through field_address(). */
#define OBJECT_TYPE 8
#define STRING_STATE 32
#define BYTES_DATA 32
#define TYPE_NAME 24
#define TYPE_FLAGS 168
#define CODE_EXCEPTION_TABLE 40 /* from 3.11 */
#define CODE_BYTECODE 48        /* before 3.11 */

/* 3.11 replaced the frame objects with the interpreter's own frames, and their blocks with
 * exception tables. */
#define FIRST_MINOR_WITH_INTERPRETER_FRAMES 11

/* The offsets that differ by version, and that BPF does not need. The rows are those of hw_python_layouts. */
static const struct {
    uint8_t minor;
    uint8_t thread_id;                /* in a thread state */
    uint8_t first_line, instructions; /* in a code object */
    uint8_t ascii_data, wide_data;    /* the characters of a str */
    uint8_t copies;                   /* in a code object: its bytecode for each thread; 0 if there is none */
    uint8_t state_shift;              /* the bits that come before the kind in the state of a str */
} offsets[HW_PYTHON_VERSIONS] = {
    {9, 176, 40, 0, 48, 72, 0, 2},      /* 3.9 */
    {10, 176, 40, 0, 48, 72, 0, 2},     /* 3.10 */
    {11, 152, 72, 184, 48, 72, 0, 2},   /* 3.11 */
    {12, 136, 68, 192, 40, 56, 0, 2},   /* 3.12 */
    {13, 152, 68, 200, 40, 56, 0, 2},   /* 3.13 */
    {14, 152, 68, 208, 40, 56, 0, 2},   /* 3.14 */
    {15, 176, 68, 208, 40, 56, 0, 2},   /* 3.15 */
    {13, 152, 84, 216, 56, 72, 0, 2},   /* 3.13t */
    {14, 152, 84, 232, 56, 72, 224, 8}, /* 3.14t */
    {15, 176, 84, 232, 56, 72, 224, 8}, /* 3.15t */
};

/* Versions. */

bool python_is_free_threaded(uint32_t version)
{
    assert(version < HW_PYTHON_VERSIONS);
    return hw_python_layouts[version].longer_header != 0;
}

uint32_t python_version_of(uint32_t minor, bool is_free_threaded)
{
    for (uint32_t version = 0; version < HW_PYTHON_VERSIONS; version++)
        if (offsets[version].minor == minor && python_is_free_threaded(version) == is_free_threaded)
            return version;
    return HW_PYTHON_VERSIONS;
}

uint32_t python_minor_version(uint32_t version)
{
    assert(version < HW_PYTHON_VERSIONS);
    return offsets[version].minor;
}

static bool has_interpreter_frames(uint32_t version)
{
    return offsets[version].minor >= FIRST_MINOR_WITH_INTERPRETER_FRAMES;
}

/* Without the GIL every object has a longer header, which moves all of its fields. */
static uint64_t field_address(uint32_t version, uint64_t object, uint64_t offset)
{
    assert(version < HW_PYTHON_VERSIONS);
    return object + hw_python_layouts[version].longer_header + offset;
}

uint64_t python_object_header(uint32_t version)
{
    return field_address(version, 0, OBJECT_TYPE + WORD_SIZE);
}

/* Strings and types. */

/* For a str or a bytes object. For a code object, it is the number of code units. */
static uint64_t length_of(struct target *memory, uint32_t version, uint64_t object)
{
    return target_word(memory, field_address(version, object, HW_PYTHON_LENGTH_AT));
}

uint64_t python_type_of(struct target *memory, uint32_t version, uint64_t object)
{
    return target_word(memory, field_address(version, object, OBJECT_TYPE));
}

#define LONGEST_UTF8 4

static size_t utf8_length(uint32_t code_point)
{
    if (code_point < 0x80)
        return 1;
    if (code_point < 0x800)
        return 2;
    return code_point < 0x10000 ? 3 : LONGEST_UTF8;
}

/* Returns how many bytes it has stored. */
static size_t encode_utf8(uint32_t code_point, char *out)
{
    static const uint8_t first_byte_mark[LONGEST_UTF8 + 1] = {[1] = 0, [2] = 0xc0, [3] = 0xe0, [4] = 0xf0};
    size_t length = utf8_length(code_point);
    /* Each byte but the first is 10xxxxxx. */
    for (size_t i = length - 1; i > 0; i--) {
        out[i] = (char)(0x80 | (code_point & 0x3f));
        code_point >>= 6;
    }
    out[0] = (char)(first_byte_mark[length] | code_point);
    return length;
}

/* Where the characters of a str lie. */
struct characters {
    uint64_t offset; /* from the start of the object */
    uint64_t count;
    uint32_t width; /* the bytes of each; 0 if they cannot be read */
};

static struct characters characters_of(struct target *memory, uint32_t version, uint64_t object)
{
    enum {
        KIND_MASK = 7,       /* the bytes to a character */
        IS_COMPACT = 1 << 3, /* the characters follow the header, as in all but a subclass of str */
        IS_ASCII = 1 << 4,   /* then the header is shorter */
    };
    uint32_t state =
        target_u32(memory, field_address(version, object, STRING_STATE)) >> offsets[version].state_shift;
    uint32_t width = state & KIND_MASK;
    bool is_valid_width = width == 1 || width == 2 || width == 4;
    if (!(state & IS_COMPACT) || !is_valid_width)
        return (struct characters){0};
    return (struct characters){.offset = state & IS_ASCII ? offsets[version].ascii_data
                                                          : offsets[version].wide_data,
                               .count = length_of(memory, version, object),
                               .width = width};
}

uint64_t python_string_size(struct target *memory, uint32_t version, uint64_t object)
{
    struct characters characters = characters_of(memory, version, object);
    return characters.offset + (characters.count + 1) * characters.width;
}

bool python_copy_string(struct target *memory, uint32_t version, uint64_t object, char *text, size_t size)
{
    assert(size > 0);
    struct characters characters = characters_of(memory, version, object);
    size_t used = 0;
    for (uint64_t i = 0; i < MIN(characters.count, HW_PYTHON_LONGEST_NAME); i++) {
        uint32_t code_point = 0;
        uint64_t address = object + characters.offset + i * characters.width;
        if (!target_read(memory, address, &code_point, characters.width) ||
            used + utf8_length(code_point) >= size)
            break;
        used += encode_utf8(code_point, &text[used]);
    }
    text[used] = '\0';
    return characters.width != 0;
}

uint32_t python_read_string(struct catalog *catalog, struct target *memory, uint32_t version, uint64_t object)
{
    char text[LONGEST_UTF8 * HW_PYTHON_LONGEST_NAME + 1];
    if (!python_copy_string(memory, version, object, text, sizeof(text)))
        return 0;
    return catalog_add_text(catalog, text);
}

/* The type of a type is a *metaclass*, which has a flag that says so. The type of a metaclass is nearly
 * always `type`, the one object that is its own type. Other memory is most unlikely to pass both tests. */
static bool is_type_object(struct target *memory, uint32_t version, uint64_t object)
{
    const uint64_t is_subclass_of_type = 1ULL << 31; /* Py_TPFLAGS_TYPE_SUBCLASS */
    uint64_t metaclass = python_type_of(memory, version, object);
    uint64_t root_type = python_type_of(memory, version, metaclass);
    if (!root_type || python_type_of(memory, version, root_type) != root_type)
        return false;
    return target_word(memory, field_address(version, metaclass, TYPE_FLAGS)) & is_subclass_of_type;
}

uint32_t python_type_name(struct catalog *catalog, struct target *memory, uint32_t version, uint64_t type)
{
    if (!is_type_object(memory, version, type))
        return 0;
    char name[HW_PYTHON_LONGEST_NAME] = "";
    target_string(memory, target_word(memory, field_address(version, type, TYPE_NAME)), name, sizeof(name));
    return name[0] ? catalog_add_text(catalog, name) : 0;
}

uint32_t python_read_type_name(struct catalog *catalog, struct target *memory, uint32_t version,
                               const uint64_t *block, size_t size)
{
    for (uint64_t prefix = 0; prefix <= PYTHON_LONGEST_PREFIX; prefix += PYTHON_OBJECT_ALIGNMENT) {
        uint64_t type_at = field_address(version, prefix, OBJECT_TYPE);
        if (type_at + WORD_SIZE > size)
            break;
        uint32_t name = python_type_name(catalog, memory, version, block[type_at / WORD_SIZE]);
        if (name)
            return name;
    }
    return 0;
}

/* Code objects. */

struct python_code {
    uint32_t name, file; /* texts */
    uint32_t first_line;
    uint32_t table_size;
    uint8_t table[]; /* see binary/line_table.h */
};

struct python_code *python_read_code(struct catalog *catalog, struct target *memory, uint32_t version,
                                     uint64_t object)
{
    const struct hw_python_layout *layout = &hw_python_layouts[version];
    uint32_t name = python_read_string(catalog, memory, version, target_word(memory, object + layout->name));
    uint32_t file = python_read_string(catalog, memory, version, target_word(memory, object + layout->file));
    uint64_t table = target_word(memory, object + layout->line_table);
    uint64_t table_size = length_of(memory, version, table);
    if (!name || !file || table_size > MAX_LINE_TABLE)
        return NULL;
    struct python_code *code = must_alloc(sizeof(*code) + table_size);
    code->name = name;
    code->file = file;
    code->first_line = target_u32(memory, object + offsets[version].first_line);
    code->table_size = (uint32_t)table_size;
    target_read(memory, field_address(version, table, BYTES_DATA), code->table, table_size);
    return code;
}

/* A frame's position is only the low half of an address, so the arithmetic on it is in 32 bits. */
static uint32_t first_position(uint32_t version, const struct hw_python_frame *frame)
{
    return (uint32_t)frame->code + offsets[version].instructions;
}

void python_find_original(struct target *memory, uint32_t version, struct hw_python_frame *frame)
{
    if (!offsets[version].copies || !frame->code)
        return;
    /* The array has its length first, and then a pointer to each copy. */
    uint64_t array = target_word(memory, frame->code + offsets[version].copies);
    uint64_t count = target_word(memory, array);
    uint64_t bytecode_size = CODE_UNIT_SIZE * length_of(memory, version, frame->code);
    for (uint64_t i = 0; i < MIN(count, MAX_BYTECODE_COPIES); i++) {
        uint64_t copy = target_word(memory, array + (i + 1) * WORD_SIZE);
        uint32_t offset = frame->position - (uint32_t)copy;
        if (copy && offset < bytecode_size) {
            frame->position = first_position(version, frame) + offset;
            return;
        }
    }
}

/* In bytes. It is negative in a frame that has not begun to run. */
static int64_t offset_in_bytecode(uint32_t version, const struct hw_python_frame *frame)
{
    if (has_interpreter_frames(version))
        return (int32_t)(frame->position - first_position(version, frame));
    /* 3.9 counts in bytes, and 3.10 in code units. */
    int64_t index = (int32_t)frame->position;
    return offsets[version].minor == 10 ? index * CODE_UNIT_SIZE : index;
}

uint32_t python_frame_in(struct catalog *catalog, uint32_t version, const struct python_code *code,
                         const struct hw_python_frame *frame)
{
    uint32_t line = line_table_lookup(offsets[version].minor, code->table, code->table_size, code->first_line,
                                      offset_in_bytecode(version, frame));
    return catalog_add_python_frame(catalog, catalog_text(catalog, code->name),
                                    catalog_text(catalog, code->file), line);
}

/* Threads and their frames. */

uint64_t python_state_owner(struct target *memory, uint32_t version, uint64_t state)
{
    return target_word(memory, state + offsets[version].thread_id);
}

static uint64_t innermost_frame(struct target *memory, const struct hw_python_layout *layout, uint64_t state)
{
    uint64_t current = state ? target_word(memory, state + layout->current_frame) : 0;
    if (!layout->in_cframe)
        return current;
    return target_word(memory, current + layout->in_cframe - 1);
}

bool python_read_frame(struct target *memory, uint32_t version, uint64_t address, struct python_frame *frame)
{
    uint64_t copy[(HW_PYTHON_BYTE_MASK + 1) / WORD_SIZE]; /* words, to be aligned */
    if (!target_read(memory, address, copy, HW_PYTHON_FRAME_SIZE))
        return false;
    *frame = (struct python_frame){.address = address};
    frame->caller = hw_python_decode(&hw_python_layouts[version], (const uint8_t *)copy, &frame->decoded);
    python_find_original(memory, version, &frame->decoded);
    return true;
}

python_frame_vec python_read_frames(struct target *memory, uint32_t version, uint64_t state)
{
    python_frame_vec frames = {0};
    struct python_frame frame = {.caller = innermost_frame(memory, &hw_python_layouts[version], state)};
    while (frames.count < MAX_FRAMES && python_read_frame(memory, version, frame.caller, &frame))
        vec_push(&frames, frame);
    return frames;
}

uint32_t python_look_up_frame(struct catalog *catalog, struct target *memory, uint32_t version,
                              const struct hw_python_frame *frame, struct map *known_frames)
{
    struct map_entry *known = map_put(known_frames, python_frame_key(frame));
    if (!known->value && frame->code) {
        struct python_code *code = python_read_code(catalog, memory, version, frame->code);
        if (code)
            known->value = python_frame_in(catalog, version, code, frame);
        free(code);
    }
    return (uint32_t)known->value;
}

python_calls python_read_calls(struct catalog *catalog, struct target *memory, uint32_t version,
                               uint64_t state, struct map *known_frames)
{
    python_frame_vec frames = python_read_frames(memory, version, state);
    python_calls calls = {0};
    vec_each(frame, &frames) {
        uint32_t id = python_look_up_frame(catalog, memory, version, &frame->decoded, known_frames);
        vec_push(&calls, (struct python_call){.frame = id, .is_entry = frame->decoded.is_entry});
    }
    vec_free(&frames);
    return calls;
}

/* Before 3.11, a PyFrameObject ends like this:
 *
 *     f_lasti, f_lineno | f_iblock, a state | f_blockstack | locals ...
 *     8 bytes             8 bytes
 */
static void locate_in_frame_object(struct target *memory, uint32_t version, const struct python_frame *frame,
                                   struct python_frame_layout *found)
{
    const uint64_t value_stack_pointer = 64; /* f_valuestack */
    found->block_count = frame->address + hw_python_layouts[version].position + WORD_SIZE;
    found->locals = found->block_count + WORD_SIZE + PYTHON_MAX_BLOCKS * PYTHON_BLOCK_SIZE;
    found->values = target_word(memory, frame->address + value_stack_pointer);
}

/* From 3.11, the locals start at the first word after the frame's flags, and the value stack follows them. */
static void locate_in_interpreter_frame(struct target *memory, uint32_t version,
                                        const struct python_frame *frame, struct python_frame_layout *found)
{
    const struct hw_python_layout *layout = &hw_python_layouts[version];
    uint64_t flags_at = MAX(layout->owner, layout->is_entry);
    found->locals = frame->address + (flags_at / WORD_SIZE + 1) * WORD_SIZE;
    /* co_nlocalsplus is the int after co_firstlineno. */
    uint32_t local_count =
        target_u32(memory, frame->decoded.code + offsets[version].first_line + sizeof(uint32_t));
    found->values = found->locals + local_count * WORD_SIZE;
}

struct python_frame_layout python_frame_layout_of(struct target *memory, uint32_t version,
                                                  const struct python_frame *frame)
{
    struct python_frame_layout found = {.offset = offset_in_bytecode(version, &frame->decoded)};
    uint64_t table_field;
    if (has_interpreter_frames(version)) {
        locate_in_interpreter_frame(memory, version, frame, &found);
        table_field = CODE_EXCEPTION_TABLE;
    } else {
        locate_in_frame_object(memory, version, frame, &found);
        table_field = CODE_BYTECODE;
    }
    uint64_t bytes_object = target_word(memory, field_address(version, frame->decoded.code, table_field));
    found.table = field_address(version, bytes_object, BYTES_DATA);
    found.table_size = length_of(memory, version, bytes_object);
    return found;
}
