/* Inside the reader: from a chunk's columns to catalog entries and events. It trusts nothing. */
#pragma once

#include "model/catalog.h"
#include "model/event.h"

struct decoder;

struct decoder *decoder_new(struct catalog *catalog, struct event_sink sink);
void decoder_free(struct decoder *decoder);
/* Restated events are passed on only from the first segment. */
void decoder_start_segment(struct decoder *decoder);
/* Returns false if the chunk makes no sense. Events up to that point have been sent. */
bool decoder_take(struct decoder *decoder, const uint8_t *bytes, size_t size);
uint64_t decoder_time(const struct decoder *decoder);
