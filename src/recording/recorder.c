/* Decides when a chunk is full and when a segment is. encoder.c fills the chunks, and writer.c
 * writes them. */
#include "recording/recorder.h"

#include "model/apply.h"
#include "recording/encoder.h"
#include "recording/writer.h"

#define FULL_CHUNK_SIZE (1U << 20)
#define MAX_FRAMES_PER_CHUNK 2048
#define EVENTS_PER_CHECK 64

/* Under a limit the file holds two segments. Each gets less than half, because a few chunks may be on their
 * way when it is found to be full. Those are kept small for the same reason. */
#define SEGMENT_SHARE_OF_LIMIT 0.4
#define CHUNKS_PER_LIMIT 32

struct recorder {
    struct recorder_options options;
    const struct model *model;
    struct writer *writer;
    struct encoder *encoder; /* for the current segment */
    struct chunk *chunk;     /* the one that is being filled */
    size_t full_chunk_size;
    uint32_t events_since_check;
    int error;
};

static void start_segment(struct recorder *recorder)
{
    assert(chunk_size(recorder->chunk) == 0);
    encoder_free(recorder->encoder);
    recorder->encoder =
        encoder_new(recorder->model->catalog, recorder->options.find_source, recorder->options.context);
    recorder->chunk->flags = CHUNK_STARTS_SEGMENT;
}

struct recorder *recorder_open(const struct recorder_options *options, const struct model *model)
{
    bool has_limit = options->limit != 0;
    struct writer *writer = writer_open(options->path, has_limit);
    if (!writer)
        return NULL;
    struct recorder *recorder = must_alloc(sizeof(*recorder));
    *recorder = (struct recorder){.options = *options,
                                  .model = model,
                                  .writer = writer,
                                  .chunk = chunk_new(),
                                  .full_chunk_size = FULL_CHUNK_SIZE};
    if (has_limit)
        recorder->full_chunk_size = MIN(options->limit / CHUNKS_PER_LIMIT, FULL_CHUNK_SIZE);
    start_segment(recorder);
    return recorder;
}

void recorder_begin(struct recorder *recorder)
{
    writer_begin(recorder->writer);
}

static void put_event(void *context, const struct event *event)
{
    struct recorder *recorder = context;
    encoder_put_event(recorder->encoder, recorder->chunk, event);
}

/* Hands the chunk to the writer, and starts another. */
static void submit_chunk(struct recorder *recorder)
{
    encoder_finish_chunk(recorder->encoder, recorder->chunk);
    writer_submit(recorder->writer, recorder->chunk);
    recorder->chunk = chunk_new();
}

static bool is_segment_full(struct recorder *recorder)
{
    if (!recorder->options.limit)
        return false;
    double full_size = SEGMENT_SHARE_OF_LIMIT * (double)recorder->options.limit;
    return (double)writer_segment_size(recorder->writer) >= full_size;
}

void recorder_flush(struct recorder *recorder)
{
    if (!recorder->error)
        recorder->error = writer_error(recorder->writer);
    if (recorder->error || chunk_size(recorder->chunk) == 0)
        return;
    submit_chunk(recorder);
    if (is_segment_full(recorder)) {
        start_segment(recorder);
        /* The older segments will be dropped, so this one must say again which processes there are. */
        model_restate(recorder->model, (struct event_sink){put_event, recorder});
    }
}

static bool is_chunk_full(const struct recorder *recorder)
{
    return chunk_size(recorder->chunk) >= recorder->full_chunk_size ||
           recorder->chunk->frames.count >= MAX_FRAMES_PER_CHUNK;
}

void recorder_take(struct recorder *recorder, const struct event *event)
{
    if (recorder->error)
        return;
    put_event(recorder, event);
    recorder->events_since_check++;
    /* The states of a snapshot's threads must stay in one segment with the event that closes them. */
    bool is_inside_snapshot = event->type == EVENT_THREAD_STATE;
    if (recorder->events_since_check < EVENTS_PER_CHECK || is_inside_snapshot)
        return;
    recorder->events_since_check = 0;
    if (is_chunk_full(recorder))
        recorder_flush(recorder);
}

bool recorder_is_idle(const struct recorder *recorder)
{
    return writer_is_idle(recorder->writer);
}

int recorder_error(const struct recorder *recorder)
{
    return recorder->error;
}

/* Drops whatever has not been submitted. Returns the writer's error. */
static int recorder_free(struct recorder *recorder)
{
    chunk_free(recorder->chunk);
    int error = writer_close(recorder->writer);
    encoder_free(recorder->encoder);
    free(recorder);
    return error;
}

int recorder_close(struct recorder *recorder)
{
    if (!recorder)
        return 0;
    recorder->chunk->flags |= CHUNK_IS_LAST;
    submit_chunk(recorder);
    return recorder_free(recorder);
}

void recorder_abandon(struct recorder *recorder)
{
    if (!recorder)
        return;
    if (writer_has_begun(recorder->writer))
        recorder_close(recorder);
    else
        recorder_free(recorder);
}
