/* The heap profile in Perfetto's format. That has a dump for each process, which says for each stack how much
 * it had allocated and freed by the process's end. The model's own profile adds all processes together, so
 * the dumps count the events for themselves. */
#pragma once

#include "model/model.h"

struct heap_dumps;

struct heap_dumps *heap_dumps_new(const struct model *model);
/* To be called before the model sees the event, while an ending process still has its blocks. */
void heap_dumps_take(struct heap_dumps *dumps, const struct event *event);
/* Returns the bytes of a ProfilePacket, or none if nothing was allocated. Frees the dumps. */
byte_vec heap_dumps_finish(struct heap_dumps *dumps);
