#include "examine/python/python_locals.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "examine/python/python_lookup.h"

#define MAX_FRAMES 64
#define MAX_VARIABLES 256
#define STRING_BYTES_SHOWN 120
#define ITEMS_SHOWN 8
#define NAME_SIZE 128

/* Returns the shortest text that gives the same number again. */
static char *describe_float(double value)
{
    const int fewest_digits = 15, most_digits = 17;
    char text[32];
    for (int digits = fewest_digits; digits <= most_digits; digits++) {
        snprintf(text, sizeof(text), "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    bool looks_like_int = strspn(text, "-0123456789") == strlen(text);
    return must_format("%s%s", text, looks_like_int ? ".0" : "");
}

static char *describe_string(struct python_reader *reader, uint64_t object)
{
    char text[STRING_BYTES_SHOWN + 1];
    python_string_value(reader, object, text, sizeof(text));
    char *quoted = must_copy("'");
    uint64_t characters = 0;
    for (const char *at = text; *at; at++) {
        bool is_continuation_byte = (*at & 0xc0) == 0x80;
        if (!is_continuation_byte)
            characters++;
        if (*at == '\n')
            text_append(&quoted, "\\n");
        else
            text_append(&quoted, "%s%c", *at == '\'' || *at == '\\' ? "\\" : "", *at);
    }
    text_append(&quoted, "'%s", characters < python_length(reader, object) ? "..." : "");
    return quoted;
}

/* Returns NULL for an object that is no such value. */
static char *describe_scalar(struct python_reader *reader, uint64_t object)
{
    const struct python_type *type = python_object_type(reader, object);
    /* A subclass, such as an enum, may mean something else by its value. */
    if (!type || type->flags & PYTHON_IS_HEAP_TYPE)
        return NULL;
    int64_t integer;
    double real;
    if (python_is_none(reader, object))
        return must_copy("None");
    if (python_int_value(reader, object, &integer)) {
        if (python_has_type(reader, object, "bool"))
            return must_copy(integer ? "True" : "False");
        return must_format("%" PRId64, integer);
    }
    if (python_float_value(reader, object, &real))
        return describe_float(real);
    return python_has_type(reader, object, "str") ? describe_string(reader, object) : NULL;
}

/* Returns NULL unless the object is a short list or tuple of scalars. */
static char *describe_sequence(struct python_reader *reader, uint64_t object)
{
    bool is_tuple = python_has_type(reader, object, "tuple");
    uint64_t length = python_length(reader, object);
    if ((!is_tuple && !python_has_type(reader, object, "list")) || length > ITEMS_SHOWN)
        return NULL;
    char *text = must_copy(is_tuple ? "(" : "[");
    for (uint64_t i = 0; i < length; i++) {
        char *item = describe_scalar(reader, python_item(reader, object, i));
        if (!item) {
            free(text);
            return NULL;
        }
        text_append(&text, "%s%s", i ? ", " : "", item);
        free(item);
    }
    text_append(&text, "%s%s", is_tuple && length == 1 ? "," : "", is_tuple ? ")" : "]");
    return text;
}

static bool has_length(const struct python_type *type)
{
    static const enum python_family families[] = {PYTHON_BYTES, PYTHON_BYTEARRAY, PYTHON_LIST, PYTHON_TUPLE,
                                                  PYTHON_DICT,  PYTHON_SET,       PYTHON_DEQUE};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (type->family == families[i])
            return true;
    return false;
}

char *python_describe_value(struct python_reader *reader, uint64_t object)
{
    char *text = describe_scalar(reader, object);
    if (!text)
        text = describe_sequence(reader, object);
    if (text)
        return text;
    const struct python_type *type = python_object_type(reader, object);
    if (!type)
        return must_copy("<unreadable>");
    if (has_length(type))
        return must_format("<%s of %" PRIu64 ">", type->name, python_length(reader, object));
    return must_format("<%s>", type->name);
}

/* `event` has all but the text. */
static void emit_variables(struct examiner *examiner, struct python_reader *reader,
                           const struct python_frame *frame, struct event event)
{
    u64_vec values = python_frame_variables(reader, frame->address);
    for (size_t i = 0; i < MIN(values.count, MAX_VARIABLES); i++) {
        char name[NAME_SIZE];
        python_string_value(reader, python_variable_name(reader, frame->decoded.code, i), name, sizeof(name));
        uint64_t object = python_without_cell(reader, values.items[i]);
        /* The compiler calls the iterator of a comprehension ".0". */
        if (!object || !name[0] || name[0] == '.')
            continue;
        char *value = python_describe_value(reader, object);
        char *text = must_format("%s=%s", name, value);
        event.local.text = catalog_add_text(examiner->catalog, text);
        emit(examiner->emitter, event);
        free(text);
        free(value);
    }
    vec_free(&values);
}

void python_emit_locals(struct examiner *examiner, struct python_reader *reader, struct local_frames frames,
                        struct map *known_frames)
{
    for (uint32_t depth = 0; depth < MIN(frames.count, MAX_FRAMES); depth++) {
        const struct python_frame *frame = &frames.frames[depth];
        uint32_t id = python_look_up_frame(examiner->catalog, reader->memory, reader->version,
                                           &frame->decoded, known_frames);
        if (!id)
            continue;
        emit_variables(examiner, reader, frame,
                       (struct event){.type = EVENT_LOCAL,
                                      .pid = frames.pid,
                                      .stack = catalog_add_call(examiner->catalog, 0, id),
                                      .local = {.owner = frames.owner, .depth = depth}});
    }
}
