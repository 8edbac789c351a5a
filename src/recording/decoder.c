#include "recording/decoder.h"

#include "base/varint.h"
#include "model/blind_spots.h"
#include "model/event_slots.h"
#include "recording/format.h"

/* Each value must be below its limit. */
#define TEXT_LENGTH_LIMIT (1 << 20)
#define SYMBOLS_PER_FRAME_LIMIT 256
#define TICKS_LIMIT (1ULL << 44)

struct site {
    struct event event; /* the latest one here, which the next differs from only in its address and size */
    bool has_had_event;
};

/* A *number* is the segment's name for a thing, and an *id* is the catalog's. 0 means none in both. */
struct decoder {
    struct catalog *catalog;
    struct event_sink sink;
    size_t segments;                     /* how many have started */
    uint64_t latest_time;                /* in any segment, so that the time of events never goes back */
    struct byte_reader columns[COLUMNS]; /* what is left of the current chunk */
    bool is_broken;

    /* The rest starts afresh with each segment. */
    u32_vec ids[DEFINITION_KINDS]; /* by number; sites have none */
    u32_vec stack_depths;          /* by number */
    u32_vec names;                 /* the ids of the texts in COLUMN_SYMBOLS, in their order */
    VEC(struct site) sites;        /* site 1 comes first */
    uint32_t pid, tid;
    uint64_t time;
    struct recent_addresses recent;
};

struct decoder *decoder_new(struct catalog *catalog, struct event_sink sink)
{
    struct decoder *decoder = must_alloc(sizeof(*decoder));
    decoder->catalog = catalog;
    decoder->sink = sink;
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    for (size_t kind = 0; kind < DEFINITION_KINDS; kind++)
        vec_free(&decoder->ids[kind]);
    vec_free(&decoder->stack_depths);
    vec_free(&decoder->names);
    vec_free(&decoder->sites);
    free(decoder);
}

void decoder_start_segment(struct decoder *decoder)
{
    for (size_t kind = 0; kind < DEFINITION_KINDS; kind++) {
        decoder->ids[kind].count = 0;
        vec_push(&decoder->ids[kind], 0);
    }
    decoder->stack_depths.count = 0;
    vec_push(&decoder->stack_depths, 0);
    decoder->names.count = 0;
    decoder->sites.count = 0;
    decoder->pid = 0;
    decoder->tid = 0;
    decoder->time = 0;
    memset(&decoder->recent, 0, sizeof(decoder->recent));
    decoder->segments++;
}

uint64_t decoder_time(const struct decoder *decoder)
{
    return decoder->latest_time;
}

/* A failed check does not stop the decoding at once. It marks the decoder as broken, the value becomes 0,
 * which is safe to use for anything, and no event is sent from then on. */
static void require(struct decoder *decoder, bool condition)
{
    if (!condition)
        decoder->is_broken = true;
}

/* Each function that starts with get takes the next value from a column. */
static uint64_t get(struct decoder *decoder, enum column column)
{
    uint64_t value = varint_get(&decoder->columns[column]);
    require(decoder, !decoder->columns[column].is_broken);
    return value;
}

static uint64_t get_below(struct decoder *decoder, enum column column, uint64_t limit)
{
    assert(limit > 0);
    uint64_t value = get(decoder, column);
    require(decoder, value < limit);
    return value < limit ? value : 0;
}

static uint32_t get_u32(struct decoder *decoder, enum column column)
{
    return (uint32_t)get_below(decoder, column, 1ULL << 32);
}

/* Takes the number of something that has been defined, and returns its id. */
static uint32_t get_id(struct decoder *decoder, enum column column, enum definition kind)
{
    const u32_vec *ids = &decoder->ids[kind];
    return ids->items[get_below(decoder, column, ids->count)];
}

/* A definition refers to a stack by counting back from the latest. This returns the stack's number. */
static size_t get_stack_counted_back(struct decoder *decoder, enum column column)
{
    size_t latest = decoder->ids[DEFINE_STACK].count - 1;
    return latest - get_below(decoder, column, latest + 1);
}

/* Takes a string, adds it to the catalog, and returns its id. */
static uint32_t get_string(struct decoder *decoder, enum column column)
{
    size_t length = get_below(decoder, column, TEXT_LENGTH_LIMIT);
    struct byte_reader bytes = byte_reader_take(&decoder->columns[column], length);
    require(decoder, !decoder->columns[column].is_broken);
    char *text = must_alloc(length + 1);
    if (bytes.end > bytes.at)
        memcpy(text, bytes.at, length);
    uint32_t id = catalog_add_text(decoder->catalog, text);
    free(text);
    return id;
}

/* Takes the name of a function or a file, and returns the id of that text. */
static uint32_t get_name(struct decoder *decoder)
{
    uint64_t code = get_below(decoder, COLUMN_SYMBOLS, NAME_FIRST_KNOWN + decoder->names.count);
    if (code == NAME_NONE)
        return 0;
    if (code != NAME_NEW)
        return decoder->names.items[code - NAME_FIRST_KNOWN];
    uint32_t id = get_string(decoder, COLUMN_SYMBOLS);
    vec_push(&decoder->names, id);
    return id;
}

/* Takes a definition's reference to a text, and returns the text. */
static const char *get_defined_text(struct decoder *decoder)
{
    return catalog_text(decoder->catalog, get_id(decoder, COLUMN_DEFINITIONS, DEFINE_TEXT));
}

/* Each function that starts with define takes the fields of one definition. All but a site go into the
 * catalog, and it returns the id. */

static uint32_t define_module(struct decoder *decoder)
{
    const char *path = get_defined_text(decoder);
    const char *identity = get_defined_text(decoder);
    uint32_t flags = get_u32(decoder, COLUMN_DEFINITIONS);
    return catalog_add_module(decoder->catalog, path, identity, flags);
}

static uint32_t define_allocator(struct decoder *decoder)
{
    const char *name = get_defined_text(decoder);
    uint32_t module = get_id(decoder, COLUMN_DEFINITIONS, DEFINE_MODULE);
    return catalog_add_allocator(decoder->catalog, name, module);
}

static void read_symbols(struct decoder *decoder, uint32_t frame)
{
    struct catalog *catalog = decoder->catalog;
    struct symbol symbols[SYMBOLS_PER_FRAME_LIMIT];
    size_t count = get_below(decoder, COLUMN_SYMBOLS, SYMBOLS_PER_FRAME_LIMIT);
    for (size_t i = 0; i < count; i++) {
        symbols[i].function = get_name(decoder);
        symbols[i].file = get_name(decoder);
        symbols[i].line = get_u32(decoder, COLUMN_SYMBOLS);
    }
    if (count == 0 || catalog_frame(catalog, frame)->is_resolved)
        return;
    catalog_set_symbols(catalog, frame, symbols, count);
    /* If the host that made the recording had no line numbers, the catalog's resolver may yet find them. */
    catalog->frames.items[frame].is_resolved = symbols[0].file != 0;
}

static uint32_t define_frame(struct decoder *decoder)
{
    uint32_t module = get_id(decoder, COLUMN_DEFINITIONS, DEFINE_MODULE);
    uint64_t offset = get(decoder, COLUMN_DEFINITIONS);
    uint32_t roles = get_u32(decoder, COLUMN_DEFINITIONS);
    uint32_t id = catalog_add_frame(decoder->catalog, module, offset, roles);
    read_symbols(decoder, id);
    return id;
}

static uint32_t define_stack(struct decoder *decoder)
{
    assert(decoder->stack_depths.count == decoder->ids[DEFINE_STACK].count);
    size_t caller = get_stack_counted_back(decoder, COLUMN_STACKS);
    uint32_t frame = get_id(decoder, COLUMN_STACKS, DEFINE_FRAME);
    uint32_t depth = decoder->stack_depths.items[caller] + 1;
    require(decoder, frame != 0 && depth <= MAX_STACK_DEPTH);
    vec_push(&decoder->stack_depths, depth);
    return catalog_add_call(decoder->catalog, decoder->ids[DEFINE_STACK].items[caller], frame);
}

static void define_site(struct decoder *decoder)
{
    struct event event = {0};
    event.type = (uint8_t)get_below(decoder, COLUMN_DEFINITIONS, EVENT_FREE + 1);
    event.heap.api = (uint8_t)get_below(decoder, COLUMN_DEFINITIONS, API_COUNT);
    event.flags = (uint16_t)get_below(decoder, COLUMN_DEFINITIONS, EVENT_RESTATED);
    event.heap.allocator = get_id(decoder, COLUMN_DEFINITIONS, DEFINE_ALLOCATOR);
    size_t stack = get_stack_counted_back(decoder, COLUMN_DEFINITIONS);
    event.stack = decoder->ids[DEFINE_STACK].items[stack];
    vec_push(&decoder->sites, (struct site){.event = event});
}

static void read_definition(struct decoder *decoder)
{
    enum definition kind = (enum definition)get_below(decoder, COLUMN_DEFINITIONS, DEFINITION_KINDS);
    u32_vec *ids = &decoder->ids[kind];
    switch (kind) {
    case DEFINE_TEXT:
        vec_push(ids, get_string(decoder, COLUMN_DEFINITIONS));
        break;
    case DEFINE_MODULE:
        vec_push(ids, define_module(decoder));
        break;
    case DEFINE_ALLOCATOR:
        vec_push(ids, define_allocator(decoder));
        break;
    case DEFINE_FRAME:
        vec_push(ids, define_frame(decoder));
        break;
    case DEFINE_STACK:
        vec_push(ids, define_stack(decoder));
        break;
    default:
        define_site(decoder);
        break;
    }
}

static void send_event(struct decoder *decoder, struct event *event)
{
    bool is_known_to_sink = (event->flags & EVENT_RESTATED) && decoder->segments > 1;
    if (decoder->is_broken || is_known_to_sink)
        return;
    event->pid = decoder->pid;
    event->tid = decoder->tid;
    event->time = decoder->latest_time;
    decoder->sink.take(decoder->sink.context, event);
}

/* format.h explains the codes. */
static uint64_t get_address(struct decoder *decoder, const struct site *site)
{
    uint64_t code = get(decoder, COLUMN_ADDRESSES);
    if (code == ADDRESS_IN_FULL)
        return get(decoder, COLUMN_OTHER);
    if (code % 2 == 0)
        return recent_address(&decoder->recent, code / 2);
    uint64_t last = site->has_had_event ? site->event.heap.address : recent_address(&decoder->recent, 1);
    return last + (uint64_t)unzigzag(code / 2) * ADDRESS_STEP;
}

static void read_heap_event(struct decoder *decoder, struct site *site)
{
    struct event *event = &site->event;
    event->heap.address = get_address(decoder, site);
    site->has_had_event = true;
    recent_addresses_add(&decoder->recent, event->heap.address);
    if (heap_event_has_size(event))
        event->heap.size = get(decoder, COLUMN_SIZES);
    send_event(decoder, event);
}

/* Blind spots that were recorded before they had codes have only their words. Of those, the ones about
 * Python's pools were the only ones to name this setting. */
static void add_code_to_old_blind_spot(const struct catalog *catalog, struct event *event)
{
    bool has_code = blind_spot_of_event(event).code != BLIND_SPOT_OTHER;
    if (!has_code && strstr(catalog_text(catalog, event->note.text), "PYTHONMALLOC"))
        event->flags |= BLIND_SPOT_PYTHON_POOLS << BLIND_SPOT_CODE_SHIFT;
}

static void read_other_event(struct decoder *decoder)
{
    uint64_t slots[EVENT_SLOTS];
    struct event event = {.type = (uint8_t)get_below(decoder, COLUMN_OTHER, EVENT_TYPES)};
    require(decoder, !is_heap_event(&event));
    slots[SLOT_DETAIL] = get(decoder, COLUMN_OTHER);
    event.flags = (uint16_t)get_below(decoder, COLUMN_OTHER, UINT16_MAX + 1);
    slots[SLOT_OTHER] = get(decoder, COLUMN_OTHER);
    event.stack = get_id(decoder, COLUMN_OTHER, DEFINE_STACK);
    slots[SLOT_ALLOCATOR] = get_id(decoder, COLUMN_OTHER, DEFINE_ALLOCATOR);
    slots[SLOT_TEXT] = get_id(decoder, COLUMN_OTHER, DEFINE_TEXT);
    slots[SLOT_MODULE] = get_id(decoder, COLUMN_OTHER, DEFINE_MODULE);
    slots[SLOT_ADDRESS] = get(decoder, COLUMN_OTHER);
    slots[SLOT_SIZE] = get(decoder, COLUMN_OTHER);
    slots[SLOT_EXTRA] = get(decoder, COLUMN_OTHER);
    require(decoder, event_from_slots(&event, slots));
    if (event.type == EVENT_BLIND_SPOT)
        add_code_to_old_blind_spot(decoder->catalog, &event);
    send_event(decoder, &event);
}

static void read_step(struct decoder *decoder)
{
    uint64_t step = get_below(decoder, COLUMN_STEPS, STEP_FIRST_SITE + decoder->sites.count);
    if (step >= STEP_FIRST_SITE) {
        read_heap_event(decoder, &decoder->sites.items[step - STEP_FIRST_SITE]);
    } else if (step == STEP_THREAD) {
        decoder->pid = get_u32(decoder, COLUMN_OTHER);
        decoder->tid = get_u32(decoder, COLUMN_OTHER);
    } else if (step == STEP_TIME) {
        uint64_t ticks_left = TICKS_LIMIT - decoder->time / TICK;
        decoder->time += get_below(decoder, COLUMN_OTHER, ticks_left) * TICK;
        decoder->latest_time = MAX(decoder->latest_time, decoder->time);
    } else {
        read_other_event(decoder);
    }
}

static bool has_more(const struct decoder *decoder, enum column column)
{
    return !decoder->is_broken && decoder->columns[column].at < decoder->columns[column].end;
}

static void split_columns(struct decoder *decoder, const uint8_t *bytes, size_t size)
{
    struct byte_reader whole = {.at = bytes, .end = bytes + size};
    uint64_t lengths[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++)
        lengths[i] = varint_get(&whole);
    for (size_t i = 0; i < COLUMNS; i++)
        decoder->columns[i] = byte_reader_take(&whole, lengths[i]);
    require(decoder, !whole.is_broken);
}

bool decoder_take(struct decoder *decoder, const uint8_t *bytes, size_t size)
{
    require(decoder, decoder->segments > 0);
    split_columns(decoder, bytes, size);
    /* The steps may refer to any of the chunk's definitions, so those are all read first. */
    while (has_more(decoder, COLUMN_DEFINITIONS))
        read_definition(decoder);
    while (has_more(decoder, COLUMN_STEPS))
        read_step(decoder);
    return !decoder->is_broken;
}
