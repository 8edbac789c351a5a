/* Inside the writer: the file that a recording goes to. It is opened with the caller's rights
 * (base/caller.h), and only its owner may read it.
 *
 * A file that *keeps a window* holds at most two segments: when a third starts, the oldest is dropped. Only
 * one thread at a time may use the struct. Unless a function logs its failure, it leaves the cause
 * in errno. */
#pragma once

#include "base/memory.h"

struct output_file {
    int fd;
    char *path; /* NULL if the file has no name, as one in memory has not */
    bool keeps_window;
    bool has_header;        /* it has our header, and so nothing of what it held before */
    uint64_t size;          /* counting the header, even before that is written */
    uint64_t segment_start; /* the offset of the latest segment, or 0 before the first */
};

/* Opens or creates the file, and leaves what it holds. Logs a failure. */
bool output_file_open(struct output_file *file, const char *path, bool keeps_window);
/* Replaces what the file held with the header of a recording. */
bool output_file_begin(struct output_file *file);
/* Says that what is appended next starts a segment. */
bool output_file_start_segment(struct output_file *file);
bool output_file_append(struct output_file *file, const byte_vec *bytes);
bool output_file_close(struct output_file *file);
