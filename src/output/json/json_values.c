#include "output/json/json_values.h"

#include <inttypes.h>

#include "base/text.h"
#include "model/event.h"

json_object *json_text(const char *text)
{
    char *printable = text_printable(text);
    json_object *string = json_object_new_string(printable);
    free(printable);
    return string;
}

void json_add_text(json_object *object, const char *key, const char *text)
{
    if (text && *text)
        json_object_object_add(object, key, json_text(text));
}

void json_add_number(json_object *object, const char *key, uint64_t number)
{
    json_object_object_add(object, key, json_object_new_uint64(number));
}

void json_add_address(json_object *object, const char *key, uint64_t address)
{
    char text[24];
    snprintf(text, sizeof(text), "0x%" PRIx64, address);
    json_add_text(object, key, text);
}

void json_add_seconds(json_object *object, const char *key, uint64_t nanoseconds)
{
    _Static_assert(SECOND / TICK == 10000, "the time is written with four decimals");
    uint64_t seconds = nanoseconds / SECOND;
    unsigned ticks = (unsigned)(nanoseconds % SECOND / TICK);
    char text[32];
    snprintf(text, sizeof(text), "%" PRIu64 ".%04u", seconds, ticks);
    json_object_object_add(object, key, json_object_new_double_s((double)nanoseconds / SECOND, text));
}

void json_add_flag(json_object *object, const char *key, bool is_set)
{
    if (is_set)
        json_object_object_add(object, key, json_object_new_boolean(true));
}

json_object *json_add_array(json_object *object, const char *key)
{
    json_object *array = json_object_new_array();
    json_object_object_add(object, key, array);
    return array;
}

json_object *json_add_object(json_object *object, const char *key)
{
    json_object *inner = json_object_new_object();
    json_object_object_add(object, key, inner);
    return inner;
}

json_object *json_append_object(json_object *array)
{
    json_object *object = json_object_new_object();
    json_object_array_add(array, object);
    return object;
}

void json_add_strings(json_object *object, const char *key, const string_vec *strings)
{
    json_object *array = json_add_array(object, key);
    vec_each(string, strings)
        json_object_array_add(array, json_text(*string));
}

const char *json_field(json_object *object, const char *key)
{
    const char *text = json_object_get_string(json_object_object_get(object, key));
    return text ? text : "";
}

uint64_t json_number(json_object *object, const char *key)
{
    return json_object_get_uint64(json_object_object_get(object, key));
}

json_object *json_record(const char *type)
{
    json_object *record = json_object_new_object();
    json_add_text(record, "type", type);
    return record;
}

const char *json_compact(json_object *object)
{
    return json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

void json_put_line(FILE *out, json_object *object)
{
    fprintf(out, "%s\n", json_compact(object));
    json_object_put(object);
}
