#include "recording/recorder.h"

#include "base/varint.h"
#include "model/apply.h"
#include "model/event_slots.h"
#include "recording/writer.h"

#define CHUNK_TARGET (1U << 20)
#define MAX_FRAMES_A_CHUNK 2048
/* The file holds two segments, and a few chunks may be on their way when one is found to be full. */
#define SEGMENT_SHARE 0.4
#define CHUNKS_A_LIMIT 32
#define ADDRESS_INDEX_SIZE (1 << 16)

struct site {
    uint32_t traits;
    uint32_t next; /* with the same stack */
    uint64_t last_address;
};

/* All that a reader knows only from earlier in the segment. */
struct segment {
    u32_vec numbers[DEFINITION_KINDS]; /* by catalog id; for sites, the first one of each stack */
    uint32_t counts[DEFINITION_KINDS];
    VEC(struct site) sites;
    size_t frames_scanned;
    uint32_t pid, tid;
    uint64_t time;
    uint32_t heap_events;
    uint64_t recent[RECENT_ADDRESSES];
    uint16_t recent_index[ADDRESS_INDEX_SIZE];
};

struct recorder {
    struct recorder_options options;
    const struct model *model;
    struct catalog *catalog;
    struct writer *writer;
    struct segment *segment;
    struct chunk *chunk;
    size_t chunk_target;
    uint32_t events_unchecked;
    int error;
};

static byte_vec *column(struct recorder *recorder, enum column which)
{
    return &recorder->chunk->columns[which];
}

static uint32_t *number_of(struct recorder *recorder, enum definition kind, uint32_t id)
{
    return u32_vec_slot(&recorder->segment->numbers[kind], id);
}

static uint32_t define(struct recorder *recorder, enum definition kind, uint32_t id, const uint64_t *fields,
                       size_t count)
{
    varint_put(column(recorder, COLUMN_DEFINITIONS), kind);
    for (size_t i = 0; i < count; i++)
        varint_put(column(recorder, kind == DEFINE_STACK ? COLUMN_STACKS : COLUMN_DEFINITIONS), fields[i]);
    return *number_of(recorder, kind, id) = ++recorder->segment->counts[kind];
}

static uint32_t text_number(struct recorder *recorder, uint32_t id)
{
    if (id && !*number_of(recorder, DEFINE_TEXT, id)) {
        define(recorder, DEFINE_TEXT, id, NULL, 0);
        varint_put_string(column(recorder, COLUMN_DEFINITIONS), catalog_text(recorder->catalog, id));
    }
    return *number_of(recorder, DEFINE_TEXT, id);
}

static uint32_t module_number(struct recorder *recorder, uint32_t id)
{
    if (!id || *number_of(recorder, DEFINE_MODULE, id))
        return *number_of(recorder, DEFINE_MODULE, id);
    const struct module *module = catalog_module(recorder->catalog, id);
    uint32_t path = text_number(recorder, module->path), identity = text_number(recorder, module->identity);
    return define(recorder, DEFINE_MODULE, id, (uint64_t[]){path, identity, module->flags}, 3);
}

static uint32_t allocator_number(struct recorder *recorder, uint32_t id)
{
    if (!id || *number_of(recorder, DEFINE_ALLOCATOR, id))
        return *number_of(recorder, DEFINE_ALLOCATOR, id);
    const struct allocator *allocator = &recorder->catalog->allocators.items[id];
    uint32_t name = text_number(recorder, allocator->name),
             module = module_number(recorder, allocator->module);
    return define(recorder, DEFINE_ALLOCATOR, id, (uint64_t[]){name, module}, 2);
}

static struct frame_job job_for(struct recorder *recorder, uint32_t id)
{
    struct catalog *catalog = recorder->catalog;
    const struct frame *frame = catalog_frame(catalog, id);
    struct frame_job job = {.address = frame->offset - 1, .is_data = frame->roles & FRAME_DATA};
    if (recorder->options.find_source)
        job.source = recorder->options.find_source(recorder->options.context, frame->module);
    if (job.source.file)
        job.source.file->borrowers++;
    size_t count = 0;
    const struct symbol *symbols = job.source.file ? NULL : catalog_symbols(catalog, id, &count);
    for (size_t i = 0; i < count; i++)
        vec_push(&job.places,
                 (struct source_place){must_copy(catalog_text(catalog, symbols[i].function)),
                                       must_copy(catalog_text(catalog, symbols[i].file)), symbols[i].line});
    return job;
}

static uint32_t frame_number(struct recorder *recorder, uint32_t id)
{
    if (*number_of(recorder, DEFINE_FRAME, id))
        return *number_of(recorder, DEFINE_FRAME, id);
    const struct frame *frame = catalog_frame(recorder->catalog, id);
    uint32_t module = module_number(recorder, frame->module);
    vec_push(&recorder->chunk->frames, job_for(recorder, id));
    return define(recorder, DEFINE_FRAME, id, (uint64_t[]){module, frame->offset, frame->roles}, 3);
}

static uint32_t stack_number(struct recorder *recorder, uint32_t id)
{
    u32_vec missing = {0};
    for (; id && !*number_of(recorder, DEFINE_STACK, id); id = stack_caller(recorder->catalog, id))
        vec_push(&missing, id);
    uint32_t number = *number_of(recorder, DEFINE_STACK, id);
    while (missing.count) {
        id = missing.items[--missing.count];
        uint32_t frame = frame_number(recorder, stack_frame_id(recorder->catalog, id));
        number = define(recorder, DEFINE_STACK, id,
                        (uint64_t[]){recorder->segment->counts[DEFINE_STACK] - number, frame}, 2);
    }
    vec_free(&missing);
    return number;
}

/* No event refers to the variables that detectors look up, but a replay will look them up too. */
static void define_variables(struct recorder *recorder)
{
    for (size_t *id = &recorder->segment->frames_scanned; *id < recorder->catalog->frames.count; ++*id)
        if (catalog_frame(recorder->catalog, (uint32_t)*id)->roles & FRAME_DATA)
            frame_number(recorder, (uint32_t)*id);
}

static uint32_t site_number(struct recorder *recorder, const struct event *event)
{
    struct segment *segment = recorder->segment;
    uint32_t traits = (uint32_t)event->flags << 16 | event->heap.allocator << 4 |
                      (uint32_t)event->heap.api << 1 | event->type;
    uint32_t first = *number_of(recorder, DEFINE_SITE, event->stack);
    for (uint32_t site = first; site; site = segment->sites.items[site - 1].next)
        if (segment->sites.items[site - 1].traits == traits)
            return site;
    uint32_t stack = stack_number(recorder, event->stack),
             allocator = allocator_number(recorder, event->heap.allocator);
    vec_push(&segment->sites,
             (struct site){traits, first, segment->recent[(segment->heap_events - 1) % RECENT_ADDRESSES]});
    return define(recorder, DEFINE_SITE, event->stack,
                  (uint64_t[]){event->type, event->heap.api, event->flags, allocator,
                               segment->counts[DEFINE_STACK] - stack},
                  5);
}

/* An address is usually one that came by a few events ago, or a small step from the site's last. */
static void put_address(struct recorder *recorder, struct site *site, uint64_t address)
{
    struct segment *segment = recorder->segment;
    uint16_t now = (uint16_t)segment->heap_events++,
             *index = &segment->recent_index[hash_word(address) % ADDRESS_INDEX_SIZE];
    uint64_t difference = address - site->last_address, code = zigzag((int64_t)difference / 16) << 1 | 1;
    uint64_t back = (uint64_t)(uint16_t)(now - *index) << 1;
    if (difference % 16)
        code = 0;
    if (back && segment->recent[*index] == address && (!code || back < code))
        code = back;
    varint_put(column(recorder, COLUMN_ADDRESSES), code);
    if (!code)
        varint_put(column(recorder, COLUMN_OTHER), address);
    segment->recent[ *index = now] = site->last_address = address;
}

static void put_other_event(struct recorder *recorder, const struct event *event)
{
    uint64_t slots[EVENT_SLOTS];
    event_to_slots(event, slots);
    uint64_t fields[] = {event->type, slots[SLOT_DETAIL],  event->flags,     slots[SLOT_OTHER], 0, 0, 0,
                         0,           slots[SLOT_ADDRESS], slots[SLOT_SIZE], slots[SLOT_EXTRA]};
    fields[4] = stack_number(recorder, event->stack);
    fields[5] = allocator_number(recorder, (uint32_t)slots[SLOT_ALLOCATOR]);
    fields[6] = text_number(recorder, (uint32_t)slots[SLOT_TEXT]);
    fields[7] = module_number(recorder, (uint32_t)slots[SLOT_MODULE]);
    varint_put(column(recorder, COLUMN_STEPS), STEP_OTHER_EVENT);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        varint_put(column(recorder, COLUMN_OTHER), fields[i]);
}

static void put_event(void *context, const struct event *event)
{
    struct recorder *recorder = context;
    struct segment *segment = recorder->segment;
    if (event->pid != segment->pid || event->tid != segment->tid) {
        varint_put(column(recorder, COLUMN_STEPS), STEP_THREAD);
        varint_put(column(recorder, COLUMN_OTHER), segment->pid = event->pid);
        varint_put(column(recorder, COLUMN_OTHER), segment->tid = event->tid);
    }
    if (event->time > segment->time) {
        varint_put(column(recorder, COLUMN_STEPS), STEP_TIME);
        varint_put(column(recorder, COLUMN_OTHER), (event->time - segment->time) / TICK);
        segment->time = event->time;
    }
    if (event->type > EVENT_FREE) {
        put_other_event(recorder, event);
        return;
    }
    uint32_t site = site_number(recorder, event);
    varint_put(column(recorder, COLUMN_STEPS), STEP_FIRST_SITE + site - 1);
    put_address(recorder, &segment->sites.items[site - 1], event->heap.address);
    if (event->type == EVENT_ALLOC || event->flags & FREE_SIZED)
        varint_put(column(recorder, COLUMN_SIZES), event->heap.size);
}

static void segment_free(struct segment *segment)
{
    for (size_t kind = 0; segment && kind < DEFINITION_KINDS; kind++)
        vec_free(&segment->numbers[kind]);
    if (segment)
        vec_free(&segment->sites);
    free(segment);
}

static void start_segment(struct recorder *recorder)
{
    segment_free(recorder->segment);
    recorder->segment = must_alloc(sizeof(*recorder->segment));
    recorder->chunk->flags = CHUNK_STARTS_SEGMENT;
}

struct recorder *recorder_open(const struct recorder_options *options, const struct model *model)
{
    struct writer *writer = writer_open(options->path, options->limit);
    if (!writer)
        return NULL;
    struct recorder *recorder = must_alloc(sizeof(*recorder));
    *recorder = (struct recorder){
        .options = *options,
        .model = model,
        .catalog = model->catalog,
        .writer = writer,
        .chunk = must_alloc(sizeof(struct chunk)),
        .chunk_target = options->limit ? MIN(options->limit / CHUNKS_A_LIMIT, CHUNK_TARGET) : CHUNK_TARGET};
    start_segment(recorder);
    return recorder;
}

static size_t chunk_size(const struct chunk *chunk)
{
    size_t size = 0;
    for (size_t i = 0; i < COLUMNS; i++)
        size += chunk->columns[i].count;
    return size;
}

void recorder_flush(struct recorder *recorder)
{
    if (!recorder->error)
        recorder->error = writer_error(recorder->writer);
    if (recorder->error || !chunk_size(recorder->chunk))
        return;
    define_variables(recorder);
    writer_submit(recorder->writer, recorder->chunk);
    recorder->chunk = must_alloc(sizeof(struct chunk));
    if (recorder->options.limit &&
        (double)writer_segment_size(recorder->writer) >= SEGMENT_SHARE * (double)recorder->options.limit) {
        start_segment(recorder);
        model_restate(recorder->model, (struct event_sink){put_event, recorder});
    }
}

void recorder_take(struct recorder *recorder, const struct event *event)
{
    enum {
        EVENTS_A_CHECK = 64
    };
    if (recorder->error)
        return;
    put_event(recorder, event);
    /* A snapshot's states must stay in one segment with the event that closes them. */
    if (++recorder->events_unchecked < EVENTS_A_CHECK || event->type == EVENT_THREAD_STATE)
        return;
    recorder->events_unchecked = 0;
    if (chunk_size(recorder->chunk) >= recorder->chunk_target ||
        recorder->chunk->frames.count >= MAX_FRAMES_A_CHUNK)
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

void recorder_begin(struct recorder *recorder)
{
    writer_begin(recorder->writer);
}

void recorder_abandon(struct recorder *recorder)
{
    if (!recorder)
        return;
    if (writer_has_begun(recorder->writer)) {
        recorder_close(recorder);
        return;
    }
    chunk_free(recorder->chunk);
    writer_close(recorder->writer);
    segment_free(recorder->segment);
    free(recorder);
}

int recorder_close(struct recorder *recorder)
{
    if (!recorder)
        return 0;
    define_variables(recorder);
    recorder->chunk->flags |= CHUNK_IS_LAST;
    writer_submit(recorder->writer, recorder->chunk);
    int error = writer_close(recorder->writer);
    segment_free(recorder->segment);
    free(recorder);
    return error;
}
