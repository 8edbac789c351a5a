#include "recording/chunk.h"

#include "binary/symbolizer.h"

struct chunk *chunk_new(void)
{
    return must_alloc(sizeof(struct chunk));
}

size_t chunk_size(const struct chunk *chunk)
{
    size_t size = 0;
    for (size_t i = 0; i < COLUMNS; i++)
        size += chunk->columns[i].count;
    return size;
}

void chunk_free(struct chunk *chunk)
{
    for (size_t i = 0; i < COLUMNS; i++)
        vec_free(&chunk->columns[i]);
    vec_each(job, &chunk->frames) {
        source_places_free(&job->places);
        if (job->source.file) {
            assert(job->source.file->borrowers > 0);
            job->source.file->borrowers--;
        }
    }
    vec_free(&chunk->frames);
    free(chunk);
}
