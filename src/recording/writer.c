#include "recording/writer.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include "base/caller.h"
#include "base/clock.h"
#include "base/fatal.h"
#include "base/files.h"
#include "base/log.h"
#include "base/varint.h"
#include "binary/symbolizer.h"

#define COMPRESSION_LEVEL 3
#define RECORDING_MODE 0600
#define MAX_QUEUED_CHUNKS 256

enum {
    FILE_IN_USE = 1,
    FILE_FAILED
};

struct writer {
    char *path;
    int fd;
    bool keeps_window;
    pthread_t thread;
    bool has_thread;
    bool has_begun; /* what the file held before is gone */
    bool has_header;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct chunk *first, **last;
    size_t queued;
    bool is_closing;
    int error;
    uint64_t segments_submitted, segments_begun, segment_size;

    /* The thread's own. */
    ZSTD_CCtx *zstd;
    uint32_t next_number;
    uint64_t size, segment_start;
    struct parser *parser;
    struct map files; /* those that the parser has */
    struct map names; /* of this segment, by hash */
};

/* 0 for none, 1 before a name's first use, otherwise its number + 1. */
static void put_name(struct writer *writer, byte_vec *out, const char *name)
{
    if (!name || !*name) {
        varint_put(out, 0);
        return;
    }
    struct map_entry *entry = map_put(&writer->names, hash_string(name) | 1);
    varint_put(out, entry->value + 1);
    if (!entry->value) {
        entry->value = writer->names.count;
        varint_put_string(out, name);
    }
}

static void put_symbols(struct writer *writer, byte_vec *out, struct frame_job *job)
{
    if (job->source.file) {
        struct map_entry *entry = map_put(&writer->files, (uintptr_t)job->source.file);
        job->source.file->borrowers += !entry->value;
        if (entry->value != FILE_FAILED) {
            job->places = parser_symbols(writer->parser, job->source, job->address, job->is_data);
            entry->value = parser_problem(writer->parser) ? FILE_FAILED : FILE_IN_USE;
            if (entry->value == FILE_FAILED)
                log_note("the recording has no names for %s: %s", job->source.path,
                         parser_problem(writer->parser));
        }
    }
    varint_put(out, job->places.count);
    vec_each(place, &job->places) {
        put_name(writer, out, place->function);
        put_name(writer, out, place->file);
        varint_put(out, place->line);
    }
}

static byte_vec pack(struct writer *writer, struct chunk *chunk)
{
    byte_vec raw = {0}, out = {0};
    vec_each(job, &chunk->frames)
        put_symbols(writer, &chunk->columns[COLUMN_SYMBOLS], job);
    for (size_t i = 0; i < COLUMNS; i++)
        varint_put(&raw, chunk->columns[i].count);
    for (size_t i = 0; i < COLUMNS; i++)
        bytes_append(&raw, chunk->columns[i].items, chunk->columns[i].count);

    size_t bound = ZSTD_compressBound(raw.count);
    void *packed = must_resize(NULL, bound);
    size_t size = ZSTD_compress2(writer->zstd, packed, bound, raw.items, raw.count);
    if (!ZSTD_isError(size) && raw.count <= MAX_CHUNK_SIZE) {
        size_t padding = raw.count / MAX_COMPRESSION > size ? raw.count / MAX_COMPRESSION - size : 0;
        struct chunk_header header = {CHUNK_MAGIC,
                                      (uint32_t)(sizeof(header) - SKIPPABLE_PREFIX + padding),
                                      writer->next_number++,
                                      chunk->flags,
                                      (uint32_t)raw.count,
                                      (uint32_t)size,
                                      0};
        header.checksum = chunk_header_checksum(&header);
        bytes_append(&out, &header, sizeof(header));
        bytes_append(&out, memset(raw.items, 0, padding), padding);
        bytes_append(&out, packed, size);
    }
    free(packed);
    vec_free(&raw);
    return out;
}

static bool write_file_header(int fd)
{
    struct file_header header = {FILE_MAGIC, sizeof(header) - SKIPPABLE_PREFIX, RECORDING_SIGNATURE,
                                 RECORDING_VERSION};
    return file_write_all(fd, &header, sizeof(header));
}

/* For a file with no name. Whoever copies it at this moment gets a recording that is cut short. */
static bool move_segment_down(struct writer *writer)
{
    size_t size = writer->size - writer->segment_start;
    void *segment = must_resize(NULL, size);
    bool ok = file_read_at(writer->fd, segment, size, writer->segment_start) &&
              !ftruncate(writer->fd, sizeof(struct file_header)) && lseek(writer->fd, 0, SEEK_END) > 0 &&
              file_write_all(writer->fd, segment, size);
    writer->size = sizeof(struct file_header) + size;
    free(segment);
    return ok;
}

/* Replaces the file with one that holds only the last segment. At every moment the path is a whole recording.
 */
static bool replace_with_last_segment(struct writer *writer)
{
    char *temporary = must_format("%s.XXXXXX", writer->path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    bool ok = fd >= 0 && write_file_header(fd);
    for (off_t at = (off_t)writer->segment_start; ok && at < (off_t)writer->size;)
        ok = copy_file_range(writer->fd, &at, fd, NULL, writer->size - (uint64_t)at, 0) > 0;
    ok = ok && !rename(temporary, writer->path);
    int error = errno;
    if (!ok && fd >= 0)
        unlink(temporary);
    free(temporary);
    file_close(ok ? writer->fd : fd);
    if (ok) {
        writer->fd = fd;
        writer->size -= writer->segment_start - sizeof(struct file_header);
    }
    errno = error;
    return ok;
}

static bool drop_old_segment(struct writer *writer)
{
    if (!writer->path)
        return move_segment_down(writer);
    struct saved_credentials saved;
    bool ok = credentials_assume(caller_credentials(), &saved) && replace_with_last_segment(writer);
    credentials_restore(&saved);
    return ok;
}

static int write_chunk(struct writer *writer, struct chunk *chunk)
{
    if (chunk->flags & CHUNK_STARTS_SEGMENT) {
        if (writer->keeps_window && writer->segment_start > sizeof(struct file_header) &&
            !drop_old_segment(writer))
            return errno;
        writer->segment_start = writer->size;
        map_free(&writer->names);
    }
    byte_vec bytes = pack(writer, chunk);
    int error = !bytes.count ? EFBIG : file_write_all(writer->fd, bytes.items, bytes.count) ? 0 : errno;
    writer->size += bytes.count;
    vec_free(&bytes);
    return error;
}

void chunk_free(struct chunk *chunk)
{
    for (size_t i = 0; i < COLUMNS; i++)
        vec_free(&chunk->columns[i]);
    vec_each(job, &chunk->frames) {
        source_places_free(&job->places);
        if (job->source.file)
            job->source.file->borrowers--;
    }
    vec_free(&chunk->frames);
    free(chunk);
}

static void give_files_back(struct writer *writer, bool all)
{
    struct map kept = {0};
    map_each(entry, &writer->files) {
        struct elf_file *file = (struct elf_file *)(uintptr_t)entry->key;
        if (all || file->is_wanted_back) {
            parser_forget(writer->parser, file);
            file->borrowers--;
        } else {
            map_put(&kept, entry->key)->value = entry->value;
        }
    }
    map_free(&writer->files);
    writer->files = kept;
}

static void *work(void *context)
{
    struct writer *writer = context;
    /* The draining thread runs ahead of everything else. This one has no need to. */
    if (getpriority(PRIO_PROCESS, (id_t)gettid()) < 0)
        setpriority(PRIO_PROCESS, (id_t)gettid(), 0);
    pthread_mutex_lock(&writer->lock);
    while (writer->first || !writer->is_closing) {
        struct chunk *chunk = writer->first;
        if (!chunk) {
            give_files_back(writer, false);
            struct timespec soon = {.tv_sec = (time_t)(clock_now() / SECOND) + 2};
            pthread_cond_clockwait(&writer->changed, &writer->lock, CLOCK_MONOTONIC, &soon);
            continue;
        }
        if (!(writer->first = chunk->next))
            writer->last = &writer->first;
        int error = writer->error;
        bool starts_segment = chunk->flags & CHUNK_STARTS_SEGMENT;
        pthread_mutex_unlock(&writer->lock);
        error = error ? error : write_chunk(writer, chunk);
        chunk_free(chunk);
        give_files_back(writer, false);
        pthread_mutex_lock(&writer->lock);
        writer->error = error;
        writer->segments_begun += starts_segment;
        writer->segment_size = writer->size - writer->segment_start;
        writer->queued--;
        pthread_cond_broadcast(&writer->changed);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

/* A recording holds bytes of the target's memory. Only the file's owner may change its mode. */
static bool make_private(int fd, const struct stat *status)
{
    if ((status->st_mode & ALLPERMS) == RECORDING_MODE)
        return true;
    /* A file with no name is the agent's own, in memory. */
    const struct credentials *user = status->st_nlink ? caller_credentials() : NULL;
    struct saved_credentials saved;
    bool ok = credentials_assume(user, &saved) && !fchmod(fd, RECORDING_MODE);
    credentials_restore(&saved);
    return ok;
}

/* Sets `has_header` for a file that held nothing: writing to that at once finds a full disk early. Logs a
 * failure. */
static int open_file(const char *path, bool keeps_window, bool *has_header)
{
    struct stat status;
    int fd = caller_open_output(path, O_RDWR, RECORDING_MODE);
    bool ok = fd >= 0 && !fstat(fd, &status);
    bool is_regular = ok && S_ISREG(status.st_mode);
    if (ok && keeps_window && !is_regular) {
        log_error("--record-limit needs a regular file, and %s is none", path);
        close(fd);
        return -1;
    }
    if (is_regular)
        ok = make_private(fd, &status);
    *has_header = ok && status.st_size == 0;
    if (*has_header)
        ok = write_file_header(fd);
    if (ok)
        return fd;
    log_error("cannot write %s: %s; give --record a path on a writable disk with room%s", path,
              strerror(errno), caller_explain_refusal(errno));
    file_close(fd);
    return -1;
}

struct writer *writer_open(const char *path, bool keeps_window)
{
    bool has_header;
    int fd = open_file(path, keeps_window, &has_header);
    if (fd < 0)
        return NULL;
    struct writer *writer = must_alloc(sizeof(*writer));
    *writer = (struct writer){.path = realpath(path, NULL),
                              .fd = fd,
                              .keeps_window = keeps_window,
                              .has_header = has_header,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .last = &writer->first,
                              .zstd = ZSTD_createCCtx(),
                              .parser = parser_open(PARSE_IN_HELPER, (struct probe_policy){0}),
                              .size = sizeof(struct file_header)};
    if (!writer->zstd)
        fatal("out of memory");
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_checksumFlag, true);
    return writer;
}

void writer_begin(struct writer *writer)
{
    if (writer->has_begun)
        return;
    assert(!writer->has_thread);
    writer->has_begun = true;
    if (!writer->has_header && !(file_empty(writer->fd) && write_file_header(writer->fd)))
        writer->error = errno;
}

bool writer_has_begun(const struct writer *writer)
{
    return writer->has_begun;
}

void writer_submit(struct writer *writer, struct chunk *chunk)
{
    writer_begin(writer);
    /* Not before it is needed: the tracer forks while it starts up. */
    if (!writer->has_thread && pthread_create(&writer->thread, NULL, work, writer))
        fatal("cannot start a thread; raise the limit on processes");
    writer->has_thread = true;
    pthread_mutex_lock(&writer->lock);
    writer->segments_submitted += (chunk->flags & CHUNK_STARTS_SEGMENT) != 0;
    *writer->last = chunk;
    writer->last = &chunk->next;
    writer->queued++;
    pthread_cond_broadcast(&writer->changed);
    /* A window can only be kept to size by a recorder that knows how much has been written. */
    while (writer->queued > (writer->keeps_window ? 2 : MAX_QUEUED_CHUNKS))
        pthread_cond_wait(&writer->changed, &writer->lock);
    pthread_mutex_unlock(&writer->lock);
}

uint64_t writer_segment_size(struct writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    uint64_t size = writer->segments_begun == writer->segments_submitted ? writer->segment_size : 0;
    pthread_mutex_unlock(&writer->lock);
    return size;
}

bool writer_is_idle(struct writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    bool is_idle = !writer->queued;
    pthread_mutex_unlock(&writer->lock);
    return is_idle;
}

int writer_error(struct writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    int error = writer->error;
    pthread_mutex_unlock(&writer->lock);
    return error;
}

int writer_close(struct writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    writer->is_closing = true;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    if (writer->has_thread)
        pthread_join(writer->thread, NULL);
    int error = close(writer->fd) && !writer->error ? errno : writer->error;
    give_files_back(writer, true);
    map_free(&writer->names);
    ZSTD_freeCCtx(writer->zstd);
    parser_close(writer->parser);
    free(writer->path);
    free(writer);
    return error;
}
