/* Inside the recorder: the thread that symbolizes, compresses and writes, so that draining never waits. */
#pragma once

#include "binary/parser.h"
#include "recording/format.h"

/* A frame that the chunk defines. Its file is borrowed; without one, `places` is all there is. */
struct frame_job {
    struct parsed_file source;
    uint64_t address;
    bool is_data;
    source_places places;
};

struct chunk {
    uint32_t flags;
    byte_vec columns[COLUMNS];
    VEC(struct frame_job) frames;
    struct chunk *next;
};

/* For a chunk that was not submitted. */
void chunk_free(struct chunk *chunk);

struct writer;

/* Logs a failure. */
struct writer *writer_open(const char *path, bool keeps_window);
/* Replaces what the file held with the header of a recording, unless it has done so before. */
void writer_begin(struct writer *writer);
bool writer_has_begun(const struct writer *writer);
/* Takes the chunk, and begins the file. */
void writer_submit(struct writer *writer, struct chunk *chunk);
/* The bytes written for the segment that is being made. */
uint64_t writer_segment_size(struct writer *writer);
/* The errno that stopped it, or 0. */
int writer_error(struct writer *writer);
/* Waits for the queue to empty. Returns the error. */
int writer_close(struct writer *writer);
/* Whether all that was submitted is in the file. */
bool writer_is_idle(struct writer *writer);
