#include "recording/writer.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fatal.h"
#include "recording/output_file.h"
#include "recording/packer.h"

#define MAX_QUEUED_CHUNKS 256
/* A window can be kept to its size only by a recorder that knows how much has been written. */
#define MAX_QUEUED_CHUNKS_OF_WINDOW 2
#define IDLE_SECONDS 2

struct writer {
    /* Only the recorder's thread uses these. */
    pthread_t thread;
    bool has_thread;
    bool has_begun; /* what the file held before is gone */
    size_t max_queued;

    /* Both threads use these, under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct chunk *first; /* of the queue */
    struct chunk **last; /* the link that the next chunk goes into */
    size_t queued;       /* counting the one that is being written */
    bool is_closing;
    int error;
    /* When these two are equal, `segment_size` is that of the segment which the recorder is making. */
    uint64_t segments_submitted, segments_begun;
    uint64_t segment_size;

    /* While the writer's thread runs, only that uses these. */
    struct output_file file;
    struct packer *packer;
};

/* Returns 0 or an errno. */
static int write_chunk(struct writer *writer, struct chunk *chunk)
{
    if ((chunk->flags & CHUNK_STARTS_SEGMENT) && !output_file_start_segment(&writer->file))
        return errno;
    byte_vec bytes = packer_pack(writer->packer, chunk);
    int error = 0;
    if (bytes.count == 0)
        error = EFBIG;
    else if (!output_file_append(&writer->file, &bytes))
        error = errno;
    vec_free(&bytes);
    return error;
}

/* Takes the first chunk off the queue and writes it. After an error, chunks are only freed. The caller holds
 * the lock, and this lets go of it meanwhile. */
static void write_first_chunk(struct writer *writer)
{
    struct chunk *chunk = writer->first;
    writer->first = chunk->next;
    if (!writer->first)
        writer->last = &writer->first;
    bool starts_segment = chunk->flags & CHUNK_STARTS_SEGMENT;
    int error = writer->error;
    pthread_mutex_unlock(&writer->lock);

    if (!error)
        error = write_chunk(writer, chunk);
    chunk_free(chunk);
    packer_give_back_wanted_files(writer->packer);

    pthread_mutex_lock(&writer->lock);
    writer->error = error;
    if (starts_segment)
        writer->segments_begun++;
    writer->segment_size = writer->file.size - writer->file.segment_start;
    assert(writer->queued > 0);
    writer->queued--;
    pthread_cond_broadcast(&writer->changed);
}

/* The caller holds the lock. Nobody signals that a file is wanted back, so the wait is short. */
static void idle_briefly(struct writer *writer)
{
    packer_give_back_wanted_files(writer->packer);
    struct timespec deadline = {.tv_sec = (time_t)(clock_now() / SECOND) + IDLE_SECONDS};
    pthread_cond_clockwait(&writer->changed, &writer->lock, CLOCK_MONOTONIC, &deadline);
}

static void *run_thread(void *context)
{
    struct writer *writer = context;
    /* We have inherited the raised priority of the thread that drains the ring buffer, and do not need it. */
    if (getpriority(PRIO_PROCESS, (id_t)gettid()) < 0)
        setpriority(PRIO_PROCESS, (id_t)gettid(), 0);
    pthread_mutex_lock(&writer->lock);
    while (writer->first || !writer->is_closing) {
        if (writer->first)
            write_first_chunk(writer);
        else
            idle_briefly(writer);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

struct writer *writer_open(const char *path, bool keeps_window)
{
    struct output_file file;
    if (!output_file_open(&file, path, keeps_window))
        return NULL;
    struct writer *writer = must_alloc(sizeof(*writer));
    *writer = (struct writer){.max_queued = keeps_window ? MAX_QUEUED_CHUNKS_OF_WINDOW : MAX_QUEUED_CHUNKS,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .last = &writer->first,
                              .file = file,
                              .packer = packer_new()};
    return writer;
}

void writer_begin(struct writer *writer)
{
    if (writer->has_begun)
        return;
    assert(!writer->has_thread);
    writer->has_begun = true;
    if (!output_file_begin(&writer->file))
        writer->error = errno;
}

bool writer_has_begun(const struct writer *writer)
{
    return writer->has_begun;
}

/* The thread starts only when it is needed, because the tracer forks while it starts up. */
static void start_thread_once(struct writer *writer)
{
    if (writer->has_thread)
        return;
    if (pthread_create(&writer->thread, NULL, run_thread, writer) != 0)
        fatal("cannot start a thread; raise the limit on processes");
    writer->has_thread = true;
}

void writer_submit(struct writer *writer, struct chunk *chunk)
{
    assert(!chunk->next);
    writer_begin(writer);
    start_thread_once(writer);
    pthread_mutex_lock(&writer->lock);
    if (chunk->flags & CHUNK_STARTS_SEGMENT)
        writer->segments_submitted++;
    *writer->last = chunk;
    writer->last = &chunk->next;
    writer->queued++;
    pthread_cond_broadcast(&writer->changed);
    while (writer->queued > writer->max_queued)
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
    assert(writer->queued == 0);
    int error = writer->error;
    if (!output_file_close(&writer->file) && !error)
        error = errno;
    packer_free(writer->packer);
    free(writer);
    return error;
}
