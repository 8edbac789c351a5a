/* A thread's details (model/thread_details.h) as JSON. */
#pragma once

#include "model/thread_details.h"
#include "output/json/json_values.h"

/* Adds the fields for those that the thread has. */
void json_add_thread_details(json_object *object, struct catalog *catalog, const struct thread_view *thread,
                             const event_vec *links);
