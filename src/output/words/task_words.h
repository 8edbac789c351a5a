/* Names and phrases for asyncio's tasks. */
#pragma once

#include "model/catalog.h"
#include "model/tasks.h"

/* It belongs to the catalog. */
const char *task_name(const struct catalog *catalog, const struct task_view *task);
/* "waits for an asyncio lock held by Task-3". `list` is the one that has the task. From malloc. */
char *task_wait_phrase(const struct catalog *catalog, const struct task_list *list,
                       const struct task_view *task);
