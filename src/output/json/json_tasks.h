/* asyncio's tasks as JSON. */
#pragma once

#include "model/model.h"
#include "output/json/json_values.h"

/* Adds all that is known of a task in `list`, but for its stack. */
void json_add_task(json_object *object, const struct catalog *catalog, const struct task_list *list,
                   const struct task_view *task, uint32_t pid);
