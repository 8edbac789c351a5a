#include "examine/python/python_lookup.h"

#include "base/text.h"

#define MAX_BASES 64
#define MAX_MEMBERS (1 << 22)

/* Offsets for python_field(). */
#define CELL_CONTENTS 16
#define WEAK_REFERENCE_OBJECT 16
#define FLOAT_VALUE 16
#define METHOD_FUNCTION 16
#define METHOD_SELF 24 /* in a built-in method too */
#define FUNCTION_CODE 48
#define FUNCTION_CODE_IN_3_9 16
#define CODE_NAMES 32
#define OLD_CODE_NAMES 64 /* before 3.11 */

uint64_t python_module_global(struct python_reader *reader, uint64_t modules, const char *module,
                              const char *name)
{
    return python_attribute(reader, python_dict_get(reader, modules, module), name);
}

uint64_t python_without_cell(struct python_reader *reader, uint64_t object)
{
    return python_object_is(reader, object, PYTHON_CELL) ? python_field(reader, object, CELL_CONTENTS)
                                                         : object;
}

uint64_t python_local(struct python_reader *reader, uint64_t frame, const char *name)
{
    return python_without_cell(reader, python_variable(reader, frame, name));
}

uint64_t python_referent(struct python_reader *reader, uint64_t weak_reference)
{
    if (!python_object_is(reader, weak_reference, PYTHON_WEAK_REFERENCE))
        return 0;
    uint64_t object = python_field(reader, weak_reference, WEAK_REFERENCE_OBJECT);
    return python_is_none(reader, object) ? 0 : object;
}

static void add_member(void *context, struct python_reference reference)
{
    u64_vec *members = context;
    if ((reference.link == PYTHON_ITEM || reference.link == PYTHON_KEY) && members->count < MAX_MEMBERS)
        vec_push(members, reference.target);
}

u64_vec python_members(struct python_reader *reader, uint64_t container)
{
    u64_vec members = {0};
    const struct python_type *type = python_object_type(reader, container);
    if (type)
        python_visit_references(reader, container, type, (struct python_visitor){add_member, &members});
    return members;
}

bool python_has_type(struct python_reader *reader, uint64_t object, const char *name)
{
    const struct python_type *type = python_object_type(reader, object);
    return type && !strcmp(type->name, name);
}

bool python_is_instance(struct python_reader *reader, uint64_t object, const char *name)
{
    const struct python_type *type = python_object_type(reader, object);
    for (int i = 0; type && i < MAX_BASES; i++, type = python_base_type(reader, type))
        if (!strcmp(type->name, name))
            return true;
    return false;
}

bool python_is_none(struct python_reader *reader, uint64_t object)
{
    return python_has_type(reader, object, "NoneType");
}

bool python_float_value(struct python_reader *reader, uint64_t object, double *value)
{
    if (!python_object_is(reader, object, PYTHON_FLOAT))
        return false;
    uint64_t bits = python_field(reader, object, FLOAT_VALUE);
    memcpy(value, &bits, sizeof(*value));
    return true;
}

uint64_t python_method_self(struct python_reader *reader, uint64_t method)
{
    bool is_bound = python_has_type(reader, method, "method") ||
                    python_is_instance(reader, method, "builtin_function_or_method");
    return is_bound ? python_field(reader, method, METHOD_SELF) : 0;
}

/* From 3.11 a code object's name has the classes and functions around it before it. */
static bool has_name(struct python_reader *reader, uint64_t code, const char *name)
{
    char text[HW_PYTHON_LONGEST_NAME];
    if (!python_object_is(reader, code, PYTHON_CODE) ||
        !python_string_value(reader, python_code_name(reader, code), text, sizeof(text)))
        return false;
    const char *dot = strrchr(text, '.');
    return !strcmp(dot ? dot + 1 : text, name);
}

bool python_function_is(struct python_reader *reader, uint64_t function, const char *name)
{
    if (python_has_type(reader, function, "method"))
        function = python_field(reader, function, METHOD_FUNCTION);
    if (!python_object_is(reader, function, PYTHON_FUNCTION))
        return false;
    uint64_t code_at = reader->minor == 9 ? FUNCTION_CODE_IN_3_9 : FUNCTION_CODE;
    return has_name(reader, python_field(reader, function, code_at), name);
}

uint64_t python_code_names(struct python_reader *reader, uint64_t code)
{
    return python_field(reader, code, reader->minor < 11 ? OLD_CODE_NAMES : CODE_NAMES);
}

bool python_code_mentions(struct python_reader *reader, uint64_t code, const char *name)
{
    u64_vec names = python_members(reader, python_code_names(reader, code));
    bool is_found = false;
    vec_each(each, &names)
        is_found = is_found || python_string_equals(reader, *each, name);
    vec_free(&names);
    return is_found;
}

bool python_code_is(struct python_reader *reader, uint64_t code, const char *file, const char *name)
{
    if (!has_name(reader, code, name))
        return false;
    char path[HW_PYTHON_LONGEST_NAME + 1];
    python_string_value(reader, python_word(reader, code + hw_python_layouts[reader->version].file), path,
                        sizeof(path));
    return text_ends_with(path, file);
}
