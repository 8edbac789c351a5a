/* Findings, stacks and summaries as JSON. Each function returns a new object that the caller owns. */
#pragma once

#include <json.h>
#include <stdio.h>

#include "detect/analysis.h"
#include "model/grouping.h"

/* Valid UTF-8 without control characters, whatever the text. */
json_object *json_text(const char *text);
/* These leave out a text that is NULL or empty. */
void json_add_text(json_object *object, const char *key, const char *text);
void json_add_number(json_object *object, const char *key, uint64_t number);
void json_add_flag(json_object *object, const char *key, bool is_set);
void json_add_address(json_object *object, const char *key, uint64_t address);
void json_add_seconds(json_object *object, const char *key, uint64_t nanoseconds);
void json_add_strings(json_object *object, const char *key, const string_vec *strings);
/* These return the new value, which its container owns. */
json_object *json_add_array(json_object *object, const char *key);
json_object *json_add_object(json_object *object, const char *key);
json_object *json_append_object(json_object *array);
/* "" or 0 if it has no such field. */
const char *json_field(json_object *object, const char *key);
uint64_t json_number(json_object *object, const char *key);
/* An object whose "type" is set. */
json_object *json_record(const char *type);
/* The text belongs to the object. */
const char *json_compact(json_object *object);
/* Releases the object. */
void json_put_line(FILE *out, json_object *object);

json_object *json_stack(struct catalog *catalog, uint32_t stack);
/* With its origin. */
void json_add_stack(json_object *object, struct catalog *catalog, uint32_t stack);
void json_add_thread(json_object *object, struct catalog *catalog, const struct thread_view *view);
/* With their sum and the swap. */
void json_add_parts(json_object *object, const event_vec *figures);
json_object *json_finding(struct catalog *catalog, const struct finding *finding);
/* The same, as its latest process has met it. */
json_object *json_occurrence(struct catalog *catalog, const struct finding *finding);
json_object *json_profile(const struct model *model, enum grouping grouping);
json_object *json_summary(const struct analysis *analysis);
