/* Inside the recorder: turns events into the columns of a chunk. decoder.h is its counterpart, and format.h
 * has the terms.
 *
 * An encoder serves one segment. It remembers what it has defined there, and defines each text, frame or
 * stack just before its first use. It borrows the catalog and the chunks. */
#pragma once

#include "model/catalog.h"
#include "model/event.h"
#include "recording/chunk.h"

struct encoder;

/* Returns the file in which a module's symbols can be looked up. Its `file` is NULL if there is none. */
typedef struct parsed_file source_finder(void *context, uint32_t module);

/* `find_source` may be NULL. Frames that get no file from it keep the symbols that the catalog has. */
struct encoder *encoder_new(struct catalog *catalog, source_finder *find_source, void *context);
/* Accepts NULL. */
void encoder_free(struct encoder *encoder);

void encoder_put_event(struct encoder *encoder, struct chunk *chunk, const struct event *event);
/* Call this before a chunk is submitted. It defines the variables that detectors have looked up so far. No
 * event refers to those, but the detectors of a replay will look them up too. */
void encoder_finish_chunk(struct encoder *encoder, struct chunk *chunk);
