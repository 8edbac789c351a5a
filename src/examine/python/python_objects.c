#include "examine/python/python_objects.h"

#include "binary/line_table.h"

#define MAX_CALLS 1024
#define MAX_LINE_TABLE (1 << 20)
#define STRING_STATE 32
#define BYTES_DATA 32
#define MAX_BYTECODE_COPIES 4096

/* The offsets that only userspace needs. */
static const struct {
    uint8_t minor;
    uint8_t thread_id;
    uint8_t first_line, instructions; /* in a code object */
    uint8_t ascii_data, wide_data;
    uint8_t copies;      /* in a code object: its bytecode for each thread */
    uint8_t state_shift; /* of a string's kind and flags */
} offsets[HW_PYTHON_VERSIONS] = {
    {9, 176, 40, 0, 48, 72, 0, 2},      {10, 176, 40, 0, 48, 72, 0, 2},   {11, 152, 72, 184, 48, 72, 0, 2},
    {12, 136, 68, 192, 40, 56, 0, 2},   {13, 152, 68, 200, 40, 56, 0, 2}, {14, 152, 68, 208, 40, 56, 0, 2},
    {15, 176, 68, 208, 40, 56, 0, 2},   {13, 152, 84, 216, 56, 72, 0, 2}, {14, 152, 84, 232, 56, 72, 224, 8},
    {15, 176, 84, 232, 56, 72, 224, 8},
};

uint32_t python_version_of(uint32_t minor, bool is_free_threaded)
{
    uint32_t version = 0;
    while (version < HW_PYTHON_VERSIONS &&
           (offsets[version].minor != minor || !hw_python_layouts[version].longer_header == is_free_threaded))
        version++;
    return version;
}

bool python_is_free_threaded(uint32_t version)
{
    return hw_python_layouts[version].longer_header;
}

static uint64_t length_of(struct target *memory, uint32_t version, uint64_t object)
{
    return target_word(memory, object + hw_python_layouts[version].longer_header + HW_PYTHON_LENGTH_AT);
}

struct python_code {
    uint32_t name, file; /* catalog texts */
    uint32_t first_line;
    uint32_t table_size;
    uint8_t table[];
};

uint64_t python_state_owner(struct target *memory, uint32_t version, uint64_t state)
{
    return target_word(memory, state + offsets[version].thread_id);
}

static size_t encode_utf8(uint32_t point, char *out)
{
    size_t length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i; i--, point >>= 6)
        out[i] = (char)(0x80 | (point & 0x3f));
    out[0] = (char)(length == 1 ? point : 0xf00 >> length | point);
    return length;
}

uint32_t python_read_string(struct catalog *catalog, struct target *memory, uint32_t version, uint64_t object)
{
    enum {
        IS_COMPACT = 1 << 3,
        IS_ASCII = 1 << 4
    };
    uint32_t state = target_u32(memory, object + hw_python_layouts[version].longer_header + STRING_STATE) >>
                     offsets[version].state_shift,
             width = state & 7;
    uint64_t length = length_of(memory, version, object);
    uint64_t data = object + (state & IS_ASCII ? offsets[version].ascii_data : offsets[version].wide_data);
    char text[4 * HW_PYTHON_LONGEST_NAME + 1], *out = text;
    if (!(state & IS_COMPACT) || (width != 1 && width != 2 && width != 4))
        return 0;
    for (uint32_t i = 0, point = 0; i < MIN(length, HW_PYTHON_LONGEST_NAME) &&
                                    target_read(memory, data + (uint64_t)i * width, &point, width);
         i++)
        out += encode_utf8(point, out);
    *out = 0;
    return catalog_add_text(catalog, text);
}

struct python_code *python_read_code(struct catalog *catalog, struct target *memory, uint32_t version,
                                     uint64_t object)
{
    uint32_t name = python_read_string(catalog, memory, version,
                                       target_word(memory, object + hw_python_layouts[version].name));
    uint32_t file = python_read_string(catalog, memory, version,
                                       target_word(memory, object + hw_python_layouts[version].file));
    uint64_t table = target_word(memory, object + hw_python_layouts[version].line_table),
             size = length_of(memory, version, table);
    if (!name || !file || size > MAX_LINE_TABLE)
        return NULL;
    struct python_code *code = must_alloc(sizeof(*code) + size);
    *code = (struct python_code){name, file, target_u32(memory, object + offsets[version].first_line),
                                 (uint32_t)size};
    target_read(memory, table + hw_python_layouts[version].longer_header + BYTES_DATA, code->table, size);
    return code;
}

void python_find_original(struct target *memory, uint32_t version, struct hw_python_frame *frame)
{
    if (!offsets[version].copies || !frame->code)
        return;
    uint64_t copies = target_word(memory, frame->code + offsets[version].copies),
             size = 2 * length_of(memory, version, frame->code);
    for (uint64_t i = 0, count = MIN(target_word(memory, copies), MAX_BYTECODE_COPIES); i < count; i++) {
        uint64_t copy = target_word(memory, copies + 8 * (i + 1));
        uint32_t offset = frame->position - (uint32_t)copy;
        if (copy && offset < size) {
            frame->position = (uint32_t)frame->code + offsets[version].instructions + offset;
            return;
        }
    }
}

static int64_t offset_in_code(uint32_t version, const struct hw_python_frame *frame)
{
    unsigned minor = offsets[version].minor;
    return minor >= 11 ? (int32_t)(frame->position - (uint32_t)frame->code - offsets[version].instructions)
                       : (int32_t)frame->position * (minor == 10 ? 2L : 1L);
}

uint32_t python_frame_in(struct catalog *catalog, uint32_t version, const struct python_code *code,
                         const struct hw_python_frame *frame)
{
    uint32_t line = line_table_lookup(offsets[version].minor, code->table, code->table_size, code->first_line,
                                      offset_in_code(version, frame));
    return catalog_add_python_frame(catalog, catalog_text(catalog, code->name),
                                    catalog_text(catalog, code->file), line);
}

python_frame_vec python_read_frames(struct target *memory, uint32_t version, uint64_t state)
{
    const struct hw_python_layout *layout = &hw_python_layouts[version];
    python_frame_vec frames = {0};
    uint64_t address = state ? target_word(memory, state + layout->current_frame) : 0, bytes[16];
    if (layout->in_cframe)
        address = target_word(memory, address + layout->in_cframe - 1);
    while (frames.count < MAX_CALLS && target_read(memory, address, bytes, HW_PYTHON_FRAME_SIZE)) {
        struct python_frame frame = {.address = address};
        address = hw_python_decode(layout, (const uint8_t *)bytes, &frame.decoded);
        python_find_original(memory, version, &frame.decoded);
        vec_push(&frames, frame);
    }
    return frames;
}

python_calls python_read_calls(struct catalog *catalog, struct target *memory, uint32_t version,
                               uint64_t state, struct map *known_frames)
{
    python_frame_vec frames = python_read_frames(memory, version, state);
    python_calls calls = {0};
    vec_each(frame, &frames) {
        const struct hw_python_frame *decoded = &frame->decoded;
        struct map_entry *known = map_put(known_frames, hash_combine(decoded->code, decoded->position) | 1);
        struct python_code *code =
            decoded->code && !known->value ? python_read_code(catalog, memory, version, decoded->code) : NULL;
        known->value = code ? python_frame_in(catalog, version, code, decoded) : known->value;
        vec_push(&calls, (struct python_call){(uint32_t)known->value, decoded->is_entry});
        free(code);
    }
    vec_free(&frames);
    return calls;
}

struct python_frame_layout python_frame_layout_of(struct target *memory, uint32_t version,
                                                  const struct python_frame *frame)
{
    enum {
        OLD_VALUE_STACK = 64,
        OLD_BLOCKS = 20 * 12,
        OLD_BYTECODE = 48,
        EXCEPTION_TABLE = 40
    };
    const struct hw_python_layout *layout = &hw_python_layouts[version];
    uint64_t code = frame->decoded.code, longer = hw_python_layouts[version].longer_header;
    struct python_frame_layout found = {.offset = offset_in_code(version, &frame->decoded)};
    if (offsets[version].minor < 11) {
        found.block_count = frame->address + layout->position + 8;
        found.locals = found.block_count + 8 + OLD_BLOCKS;
        found.values = target_word(memory, frame->address + OLD_VALUE_STACK);
        found.table = target_word(memory, code + OLD_BYTECODE);
    } else {
        found.locals = frame->address + (MAX(layout->owner, layout->is_entry) + 8U) / 8 * 8;
        found.values = found.locals + 8ULL * target_u32(memory, code + offsets[version].first_line + 4);
        found.table = target_word(memory, code + longer + EXCEPTION_TABLE);
    }
    found.table_size = length_of(memory, version, found.table);
    found.table += longer + BYTES_DATA;
    return found;
}

uint64_t python_object_header(uint32_t version)
{
    return hw_python_layouts[version].longer_header + HW_PYTHON_LENGTH_AT;
}

#define OBJECT_TYPE 8

static bool is_type_object(struct target *memory, uint32_t version, uint64_t object)
{
    enum {
        TYPE_FLAGS = 168,
        IS_METATYPE_BIT = 31
    };
    uint64_t longer = hw_python_layouts[version].longer_header;
    return target_word(memory, target_word(memory, object + longer + OBJECT_TYPE) + longer + TYPE_FLAGS) >>
               IS_METATYPE_BIT &
           1;
}

/* A type's type has a type that is its own type. */
uint32_t python_type_name(struct catalog *catalog, struct target *memory, uint32_t version, uint64_t type)
{
    enum {
        TYPE_NAME = 24
    };
    uint64_t longer = hw_python_layouts[version].longer_header;
    uint64_t metatype =
        target_word(memory, target_word(memory, type + longer + OBJECT_TYPE) + longer + OBJECT_TYPE);
    char name[HW_PYTHON_LONGEST_NAME] = "";
    if (metatype && target_word(memory, metatype + longer + OBJECT_TYPE) == metatype &&
        is_type_object(memory, version, type))
        target_string(memory, target_word(memory, type + longer + TYPE_NAME), name, sizeof(name));
    return *name ? catalog_add_text(catalog, name) : 0;
}

/* The collector's links and an instance's dictionary may come before the object. */
uint32_t python_read_type_name(struct catalog *catalog, struct target *memory, uint32_t version,
                               const uint64_t *block, size_t size)
{
    enum {
        LONGEST_PREFIX = 32
    };
    uint64_t first = hw_python_layouts[version].longer_header + OBJECT_TYPE;
    uint32_t name = 0;
    for (uint64_t at = first; !name && at <= first + LONGEST_PREFIX && at + 8 <= size; at += 16)
        name = python_type_name(catalog, memory, version, block[at / 8]);
    return name;
}
