/* Building and reading JSON with json-c, by the conventions that all our formats share. A container owns what
 * is added to it. */
#pragma once

#include <json.h>
#include <stdio.h>

#include "base/memory.h"

/* A new string that is valid UTF-8 without control characters, whatever the text. */
json_object *json_text(const char *text);
/* A new object whose "type" is set. */
json_object *json_record(const char *type);

/* Adds nothing for a text that is NULL or empty. */
void json_add_text(json_object *object, const char *key, const char *text);
void json_add_number(json_object *object, const char *key, uint64_t number);
/* Adds nothing unless it is set. */
void json_add_flag(json_object *object, const char *key, bool is_set);
/* As a string in hex, since many readers round numbers that are so large. */
void json_add_address(json_object *object, const char *key, uint64_t address);
/* To the resolution of events. */
void json_add_seconds(json_object *object, const char *key, uint64_t nanoseconds);
void json_add_strings(json_object *object, const char *key, const string_vec *strings);
/* These three add an empty container, and return it for filling. */
json_object *json_add_array(json_object *object, const char *key);
json_object *json_add_object(json_object *object, const char *key);
json_object *json_append_object(json_object *array);

/* These two give "" or 0 if the object has no such field. */
const char *json_field(json_object *object, const char *key);
uint64_t json_number(json_object *object, const char *key);

/* On one line. The text belongs to the object. */
const char *json_compact(json_object *object);
/* Writes that line, and releases the object. */
void json_put_line(FILE *out, json_object *object);
