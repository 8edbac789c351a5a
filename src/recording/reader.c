#include "recording/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <zstd.h>

#include "base/log.h"
#include "recording/decoder.h"
#include "recording/format.h"

struct reader {
    const char *path;
    FILE *file;
    uint64_t size, position;
    byte_vec packed, raw;
    bool has_more; /* the file header of another recording has been read */
};

enum outcome {
    CHUNK_READ,
    CHUNK_CUT_SHORT,
    CHUNK_DAMAGED,
    CHUNK_OF_NEXT_RECORDING,
    CHUNK_NONE, /* the file ends where one could begin */
};

static bool is_file_header(const struct file_header *header)
{
    return header->magic == FILE_MAGIC && header->version &&
           !memcmp(header->signature, RECORDING_SIGNATURE, sizeof(header->signature));
}

struct reader *reader_open(const char *path)
{
    struct reader *reader = must_alloc(sizeof(*reader));
    struct file_header header;
    struct stat status;
    *reader = (struct reader){.path = path, .file = fopen(path, "rbe"), .position = sizeof(header)};
    if (!reader->file || fstat(fileno(reader->file), &status)) {
        log_error("cannot read %s: %s; give a file that --record wrote", path, strerror(errno));
    } else if (fread(&header, sizeof(header), 1, reader->file) != 1 || !is_file_header(&header)) {
        log_error("%s is not a recording; give a file that --record wrote", path);
    } else if (header.version > RECORDING_VERSION) {
        log_error("%s has format version %u, and this heapwarden reads up to %d; use a newer one", path,
                  header.version, RECORDING_VERSION);
    } else {
        reader->size = (uint64_t)status.st_size;
        return reader;
    }
    reader_close(reader);
    return NULL;
}

void reader_close(struct reader *reader)
{
    if (!reader)
        return;
    if (reader->file)
        fclose(reader->file);
    vec_free(&reader->packed);
    vec_free(&reader->raw);
    free(reader);
}

static enum outcome read_chunk(struct reader *reader, struct chunk_header *header)
{
    struct file_header start;
    size_t got = fread(&start, 1, sizeof(start), reader->file);
    if (got == sizeof(start) && is_file_header(&start))
        return start.version <= RECORDING_VERSION ? CHUNK_OF_NEXT_RECORDING : CHUNK_DAMAGED;
    if (got < sizeof(start) || fread((char *)header + got, sizeof(*header) - got, 1, reader->file) != 1)
        return got ? CHUNK_CUT_SHORT : CHUNK_NONE;
    memcpy(header, &start, sizeof(start));
    uint64_t padding = (uint64_t)header->size + SKIPPABLE_PREFIX - sizeof(*header),
             stored = padding + header->packed_size;
    if (header->magic != CHUNK_MAGIC || header->checksum != chunk_header_checksum(header) ||
        padding > MAX_CHUNK_SIZE || header->raw_size > MAX_CHUNK_SIZE ||
        stored > ZSTD_COMPRESSBOUND(MAX_CHUNK_SIZE) || !header->raw_size || !stored ||
        header->raw_size / MAX_COMPRESSION > stored)
        return CHUNK_DAMAGED;
    vec_reserve(&reader->packed, stored);
    if (fread(reader->packed.items, stored, 1, reader->file) != 1)
        return CHUNK_CUT_SHORT;
    vec_reserve(&reader->raw, header->raw_size);
    reader->raw.count = ZSTD_decompress(reader->raw.items, header->raw_size, reader->packed.items + padding,
                                        header->packed_size);
    return reader->raw.count == header->raw_size ? CHUNK_READ : CHUNK_DAMAGED;
}

/* Takes the text. */
static void send_blind_spot(struct catalog *catalog, struct event_sink sink, uint64_t time, char *text)
{
    sink.take(sink.context, &(struct event){.type = EVENT_BLIND_SPOT,
                                            .time = time,
                                            .note.text = catalog_add_text(catalog, text)});
    free(text);
}

bool reader_replay(struct reader *reader, struct catalog *catalog, struct event_sink sink,
                   void (*progress)(void *context, double done))
{
    struct decoder *decoder = decoder_new(catalog, sink);
    struct chunk_header header = {0};
    enum outcome outcome = CHUNK_READ;
    uint32_t count = 0;
    bool is_whole = false;
    for (uint32_t expected = 0;
         outcome == CHUNK_READ && (outcome = read_chunk(reader, &header)) == CHUNK_READ; count++) {
        if (!count && header.number)
            send_blind_spot(
                catalog, sink, 0,
                must_format("%s is a rolling window: what came before it was dropped", reader->path));
        if (header.flags & CHUNK_STARTS_SEGMENT)
            decoder_start_segment(decoder);
        if (is_whole || (count && header.number != expected) ||
            !decoder_take(decoder, reader->raw.items, reader->raw.count))
            outcome = CHUNK_DAMAGED;
        else
            reader->position += SKIPPABLE_PREFIX + header.size + header.packed_size;
        expected = header.number + 1;
        is_whole = header.flags & CHUNK_IS_LAST;
        if (progress && reader->size)
            progress(sink.context, (double)reader->position / (double)reader->size);
    }

    uint64_t time = decoder_time(decoder);
    reader->has_more = outcome == CHUNK_OF_NEXT_RECORDING;
    reader->position += reader->has_more ? sizeof(struct file_header) : 0;
    if (outcome == CHUNK_CUT_SHORT || (outcome != CHUNK_DAMAGED && !is_whole))
        send_blind_spot(catalog, sink, time,
                        must_format("%s was cut short: all after the first %.1f s is missing", reader->path,
                                    (double)time / SECOND));
    if (outcome == CHUNK_DAMAGED)
        log_error("%s is corrupt after byte %" PRIu64
                  "; copy it again, or keep the part that is whole with `head -c %" PRIu64 "`",
                  reader->path, reader->position, reader->position);
    decoder_free(decoder);
    return outcome != CHUNK_DAMAGED;
}

bool reader_has_more(const struct reader *reader)
{
    return reader->has_more;
}
