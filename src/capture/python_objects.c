#include "capture/python_objects.h"

#include "binary/line_table.h"

#define MAX_CALLS 1024
#define MAX_NAME 512
#define MAX_LINE_TABLE (1 << 20)
#define OBJECT_LENGTH 16
#define STRING_STATE 32
#define BYTES_DATA 32

/* The offsets that only userspace needs. */
static const struct {
    uint8_t thread_id;
    uint8_t name, file, first_line, line_table, instructions; /* in a code object */
    uint8_t ascii_data, wide_data;
} offsets[HW_PYTHON_VERSIONS] = {
    {176, 112, 104, 40, 120, 0, 48, 72},   {176, 112, 104, 40, 120, 0, 48, 72},
    {152, 128, 112, 72, 136, 184, 48, 72}, {136, 128, 112, 68, 136, 192, 40, 56},
    {152, 128, 112, 68, 136, 200, 40, 56}, {152, 128, 112, 68, 136, 208, 40, 56},
};

struct python_code {
    uint32_t name, file; /* catalog texts */
    uint32_t first_line;
    uint32_t table_size;
    uint8_t table[];
};

uint64_t python_state_owner(struct target_memory *memory, uint32_t version, uint64_t state)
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

static uint32_t read_string(struct catalog *catalog, struct target_memory *memory, uint32_t version,
                            uint64_t object)
{
    enum {
        IS_COMPACT = 1 << 5,
        IS_ASCII = 1 << 6
    };
    uint32_t state = target_u32(memory, object + STRING_STATE), width = state >> 2 & 7;
    uint64_t length = target_word(memory, object + OBJECT_LENGTH);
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

struct python_code *python_read_code(struct catalog *catalog, struct target_memory *memory, uint32_t version,
                                     uint64_t object)
{
    uint32_t name =
        read_string(catalog, memory, version, target_word(memory, object + offsets[version].name));
    uint32_t file =
        read_string(catalog, memory, version, target_word(memory, object + offsets[version].file));
    uint64_t table = target_word(memory, object + offsets[version].line_table),
             size = target_word(memory, table + OBJECT_LENGTH);
    if (!name || !file || size > MAX_LINE_TABLE)
        return NULL;
    struct python_code *code = must_alloc(sizeof(*code) + size);
    *code = (struct python_code){name, file, target_u32(memory, object + offsets[version].first_line),
                                 (uint32_t)size};
    target_read(memory, table + BYTES_DATA, code->table, size);
    return code;
}

uint32_t python_frame_in(struct catalog *catalog, uint32_t version, const struct python_code *code,
                         const struct hw_python_frame *frame)
{
    unsigned minor = version + HW_PYTHON_FIRST_MINOR;
    int64_t offset = minor >= 11
                         ? (int32_t)(frame->position - (uint32_t)frame->code - offsets[version].instructions)
                         : (int32_t)frame->position * (minor == 10 ? 2L : 1L);
    uint32_t line = line_table_lookup(minor, code->table, code->table_size, code->first_line, offset);
    return catalog_add_python_frame(catalog, catalog_text(catalog, code->name),
                                    catalog_text(catalog, code->file), line);
}

python_calls python_read_calls(struct catalog *catalog, struct target_memory *memory, uint32_t version,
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
        struct python_code *code = frame.code ? python_read_code(catalog, memory, version, frame.code) : NULL;
        vec_push(&calls, (struct python_call){code ? python_frame_in(catalog, version, code, &frame) : 0,
                                              frame.is_entry});
        free(code);
    }
    return calls;
}
