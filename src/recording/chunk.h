/* A chunk on its way to the file. The encoder fills it on the thread that takes events. The writer's thread
 * then takes it over, adds the symbols of its frames, and frees it. */
#pragma once

#include "binary/parser.h"
#include "recording/format.h"

/* A frame that the chunk defines, and whose symbols have yet to be written. */
struct frame_job {
    struct parsed_file source; /* where to look them up; the job counts among that file's borrowers */
    uint64_t address;
    bool is_data;
    source_places places; /* the symbols; for a frame without a file, these are filled in from the start */
};

struct chunk {
    uint32_t flags; /* enum chunk_flag */
    byte_vec columns[COLUMNS];
    VEC(struct frame_job) frames; /* in the order of their definitions */
    struct chunk *next;           /* in the writer's queue */
};

struct chunk *chunk_new(void);
/* Returns how many bytes its columns have so far. */
size_t chunk_size(const struct chunk *chunk);
/* Also gives back the files that its jobs have borrowed. */
void chunk_free(struct chunk *chunk);
