/* Inside the recorder: a queue of chunks, and the thread that packs and writes them. Looking up symbols and
 * compressing are slow, and the thread that drains the ring buffer must not wait for them.
 *
 * All of these functions are for the recorder's thread. */
#pragma once

#include "recording/chunk.h"

struct writer;

/* Opens the file as output_file_open() does. Returns NULL after logging a failure. */
struct writer *writer_open(const char *path, bool keeps_window);
/* Replaces what the file held with the header of a recording, unless it has done so before. */
void writer_begin(struct writer *writer);
bool writer_has_begun(const struct writer *writer);
/* Takes over the chunk, and begins the file. It waits only if the queue is full. */
void writer_submit(struct writer *writer, struct chunk *chunk);
/* Returns how many bytes of the latest segment that was submitted are in the file so far. */
uint64_t writer_segment_size(struct writer *writer);
/* Whether all that was submitted has been dealt with. */
bool writer_is_idle(struct writer *writer);
/* Returns the errno that has stopped the writing, or 0. */
int writer_error(struct writer *writer);
/* Waits for the queue to empty, and frees the writer. Returns the first errno, or 0. */
int writer_close(struct writer *writer);
