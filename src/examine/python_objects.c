#include "examine/python_objects.h"

#include "binary/line_table.h"

#define MAX_CALLS 1024
#define MAX_NAME 512
#define MAX_LINE_TABLE (1 << 20)
#define OBJECT_LENGTH 16
#define STRING_STATE 32
#define BYTES_DATA 32
#define MAX_BYTECODE_COPIES 4096

/* The offsets that only userspace needs. */
static const struct {
    uint8_t minor;
    uint8_t thread_id;
    uint8_t name, file, first_line, line_table, instructions; /* in a code object */
    uint8_t ascii_data, wide_data;
    uint8_t longer_header; /* what every object's header has more without the GIL */
    uint8_t copies;        /* in a code object: its bytecode for each thread */
    uint8_t state_shift;   /* of a string's kind and flags */
} offsets[HW_PYTHON_VERSIONS] = {
    {9, 176, 112, 104, 40, 120, 0, 48, 72, 0, 0, 2},
    {10, 176, 112, 104, 40, 120, 0, 48, 72, 0, 0, 2},
    {11, 152, 128, 112, 72, 136, 184, 48, 72, 0, 0, 2},
    {12, 136, 128, 112, 68, 136, 192, 40, 56, 0, 0, 2},
    {13, 152, 128, 112, 68, 136, 200, 40, 56, 0, 0, 2},
    {14, 152, 128, 112, 68, 136, 208, 40, 56, 0, 0, 2},
    {15, 176, 128, 112, 68, 136, 208, 40, 56, 0, 0, 2},
    {13, 152, 144, 128, 84, 152, 216, 56, 72, 16, 0, 2},
    {14, 152, 144, 128, 84, 152, 232, 56, 72, 16, 224, 8},
    {15, 176, 144, 128, 84, 152, 232, 56, 72, 16, 224, 8},
};

uint32_t python_version_of(uint32_t minor, bool is_free_threaded)
{
    uint32_t version = 0;
    while (version < HW_PYTHON_VERSIONS &&
           (offsets[version].minor != minor || !offsets[version].longer_header == is_free_threaded))
        version++;
    return version;
}

bool python_is_free_threaded(uint32_t version)
{
    return offsets[version].longer_header;
}

static uint64_t length_of(struct target *memory, uint32_t version, uint64_t object)
{
    return target_word(memory, object + offsets[version].longer_header + OBJECT_LENGTH);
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

static uint32_t read_string(struct catalog *catalog, struct target *memory, uint32_t version, uint64_t object)
{
    enum {
        IS_COMPACT = 1 << 3,
        IS_ASCII = 1 << 4
    };
    uint32_t state = target_u32(memory, object + offsets[version].longer_header + STRING_STATE) >>
                     offsets[version].state_shift,
             width = state & 7;
    uint64_t length = length_of(memory, version, object);
    uint64_t data = object + (state & IS_ASCII ? offsets[version].ascii_data : offsets[version].wide_data);
    char text[4 * MAX_NAME + 1], *out = text;
    if (!(state & IS_COMPACT) || (width != 1 && width != 2 && width != 4))
        return 0;
    for (uint32_t i = 0, point = 0;
         i < MIN(length, MAX_NAME) && target_read(memory, data + (uint64_t)i * width, &point, width); i++)
        out += encode_utf8(point, out);
    *out = 0;
    return catalog_add_text(catalog, text);
}

struct python_code *python_read_code(struct catalog *catalog, struct target *memory, uint32_t version,
                                     uint64_t object)
{
    uint32_t name =
        read_string(catalog, memory, version, target_word(memory, object + offsets[version].name));
    uint32_t file =
        read_string(catalog, memory, version, target_word(memory, object + offsets[version].file));
    uint64_t table = target_word(memory, object + offsets[version].line_table),
             size = length_of(memory, version, table);
    if (!name || !file || size > MAX_LINE_TABLE)
        return NULL;
    struct python_code *code = must_alloc(sizeof(*code) + size);
    *code = (struct python_code){name, file, target_u32(memory, object + offsets[version].first_line),
                                 (uint32_t)size};
    target_read(memory, table + offsets[version].longer_header + BYTES_DATA, code->table, size);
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

uint32_t python_frame_in(struct catalog *catalog, uint32_t version, const struct python_code *code,
                         const struct hw_python_frame *frame)
{
    unsigned minor = offsets[version].minor;
    int64_t offset = minor >= 11
                         ? (int32_t)(frame->position - (uint32_t)frame->code - offsets[version].instructions)
                         : (int32_t)frame->position * (minor == 10 ? 2L : 1L);
    uint32_t line = line_table_lookup(minor, code->table, code->table_size, code->first_line, offset);
    return catalog_add_python_frame(catalog, catalog_text(catalog, code->name),
                                    catalog_text(catalog, code->file), line);
}

python_calls python_read_calls(struct catalog *catalog, struct target *memory, uint32_t version,
                               uint64_t state)
{
    const struct hw_python_layout *layout = &hw_python_layouts[version];
    python_calls calls = {0};
    uint64_t address = state ? target_word(memory, state + layout->current_frame) : 0, bytes[16];
    if (layout->in_cframe)
        address = target_word(memory, address + layout->in_cframe - 1);
    while (calls.count < MAX_CALLS && target_read(memory, address, bytes, HW_PYTHON_FRAME_SIZE)) {
        struct hw_python_frame frame;
        address = hw_python_decode(layout, (const uint8_t *)bytes, &frame);
        python_find_original(memory, version, &frame);
        struct python_code *code = frame.code ? python_read_code(catalog, memory, version, frame.code) : NULL;
        vec_push(&calls, (struct python_call){code ? python_frame_in(catalog, version, code, &frame) : 0,
                                              frame.is_entry});
        free(code);
    }
    return calls;
}

/* The collector's links and an instance's dictionary may come before the object. A type's type is its own
 * type. */
uint32_t python_read_type_name(struct catalog *catalog, struct target *memory, uint32_t version,
                               const uint64_t *block, size_t size)
{
    enum {
        TYPE = 8,
        TYPE_NAME = 24,
        LONGEST_PREFIX = 32
    };
    uint64_t longer = offsets[version].longer_header;
    for (uint64_t at = longer + TYPE; at <= longer + TYPE + LONGEST_PREFIX && at + 8 <= size; at += 16) {
        uint64_t type = block[at / 8],
                 metatype = target_word(memory, target_word(memory, type + longer + TYPE) + longer + TYPE);
        char name[MAX_NAME];
        target_string(memory, target_word(memory, type + longer + TYPE_NAME), name, sizeof(name));
        if (*name && metatype && target_word(memory, metatype + longer + TYPE) == metatype)
            return catalog_add_text(catalog, name);
    }
    return 0;
}
