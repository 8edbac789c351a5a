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
    uint64_t size;     /* of the file; 0 for a pipe */
    uint64_t position; /* the end of what is known to be sound */
    byte_vec packed;   /* the latest chunk as it is stored, with its padding */
    byte_vec raw;      /* and decompressed */
    bool has_more;     /* the file header of another recording has been read */
};

/* What was found where a chunk should be. */
enum outcome {
    CHUNK_READ,
    CHUNK_CUT_SHORT,
    CHUNK_DAMAGED,
    NEXT_RECORDING,
    END_OF_FILE,
};

/* The state of reading one recording. */
struct replay {
    struct reader *reader;
    struct catalog *catalog;
    struct event_sink sink;
    struct decoder *decoder;
    bool has_started;
    uint32_t next_number; /* that the next chunk must have, once there has been one */
    bool has_seen_last;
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

/* In files that were joined, a file header may stand where a chunk's would. That is the shorter, so this
 * first reads only as much. */
static enum outcome read_header(FILE *file, struct chunk_header *header)
{
    struct file_header start;
    _Static_assert(sizeof(start) < sizeof(*header), "a file header is the shorter");
    size_t size_read = fread(&start, 1, sizeof(start), file);
    if (size_read == 0)
        return END_OF_FILE;
    if (size_read < sizeof(start))
        return CHUNK_CUT_SHORT;
    if (is_file_header(&start))
        return start.version <= RECORDING_VERSION ? NEXT_RECORDING : CHUNK_DAMAGED;
    memcpy(header, &start, sizeof(start));
    char *rest = (char *)header + sizeof(start);
    return fread(rest, sizeof(*header) - sizeof(start), 1, file) == 1 ? CHUNK_READ : CHUNK_CUT_SHORT;
}

/* If `size` is too small for the header itself, this wraps around to more than any limit. */
static uint64_t padding_size(const struct chunk_header *header)
{
    return (uint64_t)header->size + SKIPPABLE_PREFIX - sizeof(*header);
}

/* Returns how many bytes follow the header. */
static uint64_t stored_size(const struct chunk_header *header)
{
    return padding_size(header) + header->packed_size;
}

/* Anyone can forge a checksum, so the sizes are checked too before memory is allocated for them. */
static bool is_sound_header(const struct chunk_header *header)
{
    if (header->magic != CHUNK_MAGIC || header->checksum != chunk_header_checksum(header))
        return false;
    if (header->raw_size == 0 || header->raw_size > MAX_CHUNK_SIZE || padding_size(header) > MAX_CHUNK_SIZE)
        return false;
    uint64_t stored = stored_size(header);
    if (stored == 0 || stored > ZSTD_COMPRESSBOUND(MAX_CHUNK_SIZE))
        return false;
    return header->raw_size / MAX_COMPRESSION <= stored;
}

/* Reads the next chunk into `raw`. */
static enum outcome read_chunk(struct reader *reader, struct chunk_header *header)
{
    enum outcome outcome = read_header(reader->file, header);
    if (outcome != CHUNK_READ)
        return outcome;
    if (!is_sound_header(header))
        return CHUNK_DAMAGED;
    vec_reserve(&reader->packed, stored_size(header));
    if (fread(reader->packed.items, stored_size(header), 1, reader->file) != 1)
        return CHUNK_CUT_SHORT;
    const uint8_t *frame = reader->packed.items + padding_size(header);
    vec_reserve(&reader->raw, header->raw_size);
    if (ZSTD_decompress(reader->raw.items, header->raw_size, frame, header->packed_size) != header->raw_size)
        return CHUNK_DAMAGED;
    reader->raw.count = header->raw_size;
    return CHUNK_READ;
}

/* Frees the text. */
static void send_blind_spot(const struct replay *replay, char *text)
{
    struct event event = {.type = EVENT_BLIND_SPOT,
                          .time = decoder_time(replay->decoder),
                          .note.text = catalog_add_text(replay->catalog, text)};
    replay->sink.take(replay->sink.context, &event);
    free(text);
}

/* Reads the next chunk, and sends its events. */
static enum outcome replay_chunk(struct replay *replay)
{
    struct reader *reader = replay->reader;
    struct chunk_header header;
    enum outcome outcome = read_chunk(reader, &header);
    if (outcome != CHUNK_READ)
        return outcome;

    if (replay->has_seen_last || (replay->has_started && header.number != replay->next_number))
        return CHUNK_DAMAGED;
    if (!replay->has_started && header.number != 0)
        send_blind_spot(replay,
                        must_format("%s is a rolling window: what came before it was dropped", reader->path));
    if (header.flags & CHUNK_STARTS_SEGMENT)
        decoder_start_segment(replay->decoder);
    if (!decoder_take(replay->decoder, reader->raw.items, reader->raw.count))
        return CHUNK_DAMAGED;

    reader->position += sizeof(header) + stored_size(&header);
    replay->has_started = true;
    replay->next_number = header.number + 1;
    replay->has_seen_last = header.flags & CHUNK_IS_LAST;
    return CHUNK_READ;
}

bool reader_replay(struct reader *reader, struct catalog *catalog, struct event_sink sink,
                   void (*progress)(void *context, double done))
{
    struct replay replay = {
        .reader = reader, .catalog = catalog, .sink = sink, .decoder = decoder_new(catalog, sink)};
    enum outcome outcome = replay_chunk(&replay);
    for (; outcome == CHUNK_READ; outcome = replay_chunk(&replay))
        if (progress && reader->size > 0)
            progress(sink.context, (double)reader->position / (double)reader->size);

    reader->has_more = outcome == NEXT_RECORDING;
    if (reader->has_more)
        reader->position += sizeof(struct file_header);
    if (outcome == CHUNK_DAMAGED) {
        log_error("%s is corrupt after byte %" PRIu64
                  "; copy it again, or keep the part that is whole with `head -c %" PRIu64 "`",
                  reader->path, reader->position, reader->position);
    } else if (outcome == CHUNK_CUT_SHORT || !replay.has_seen_last) {
        double seconds = (double)decoder_time(replay.decoder) / SECOND;
        send_blind_spot(&replay, must_format("%s was cut short: all after the first %.1f s is missing",
                                             reader->path, seconds));
    }
    decoder_free(replay.decoder);
    return outcome != CHUNK_DAMAGED;
}

bool reader_has_more(const struct reader *reader)
{
    return reader->has_more;
}
