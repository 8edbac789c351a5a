/* The heap profile as Perfetto has it: a dump for each process, of how things stood at its end. */
#pragma once

#include "model/model.h"

struct heap_dumps;

struct heap_dumps *heap_dumps_new(const struct model *model);
/* Before the model sees it. */
void heap_dumps_take(struct heap_dumps *dumps, const struct event *event);
/* A ProfilePacket, or nothing if nothing was allocated. Frees the dumps. */
byte_vec heap_dumps_finish(struct heap_dumps *dumps);
