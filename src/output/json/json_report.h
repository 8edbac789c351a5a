/* The records of the JSON report: findings, the profile and the summary, and the parts that they share with
 * other records. docs/formats.md has the fields, which scripts rely on. The caller owns each object that is
 * returned. */
#pragma once

#include "detect/analysis.h"
#include "model/grouping.h"
#include "output/json/json_values.h"

/* A list of frames, innermost first. */
json_object *json_stack(struct catalog *catalog, uint32_t stack);
/* Adds that list as `stack`, and its innermost line of the user's own as `origin`. */
void json_add_stack(json_object *object, struct catalog *catalog, uint32_t stack);
/* Adds who the thread is, what it waits for, and its stack. */
void json_add_thread(json_object *object, struct catalog *catalog, const struct thread_view *view);
/* Adds the parts of a process's resident memory, their sum and the swap. */
void json_add_parts(json_object *object, const event_vec *figures);
/* Appends the entry for a device's memory from before the tracing, if there is any. */
void json_append_unfollowed(json_object *lines, uint64_t bytes);

json_object *json_finding(struct catalog *catalog, const struct finding *finding);
/* The same as a single occurrence, in the process that has had it last. */
json_object *json_occurrence(struct catalog *catalog, const struct finding *finding);
json_object *json_profile(const struct model *model, enum grouping grouping);
json_object *json_summary(const struct analysis *analysis);
