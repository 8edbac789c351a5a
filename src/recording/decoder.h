/* Inside the reader: turns the columns of a chunk into entries of the catalog and events. encoder.h is its
 * counterpart, and format.h has the terms.
 *
 * A chunk may be forged, so every number in it is checked before it is used. A decoder serves one recording,
 * and borrows the catalog. */
#pragma once

#include "model/catalog.h"
#include "model/event.h"

struct decoder;

struct decoder *decoder_new(struct catalog *catalog, struct event_sink sink);
/* Accepts NULL. */
void decoder_free(struct decoder *decoder);
/* Forgets the definitions so far. Call it before the first chunk of each segment. A segment starts by
 * restating the processes, and those events are passed on only from the first, after which the sink knows
 * them. */
void decoder_start_segment(struct decoder *decoder);
/* Decodes a decompressed chunk. Returns false if that makes no sense, and then for every later one too. The
 * events up to the bad place have been sent. */
bool decoder_take(struct decoder *decoder, const uint8_t *bytes, size_t size);
/* Returns the latest time that the recording has reached. */
uint64_t decoder_time(const struct decoder *decoder);
