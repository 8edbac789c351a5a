#include "recording/decoder.h"

#include "base/varint.h"
#include "model/blind_spots.h"
#include "model/event_slots.h"
#include "recording/format.h"

#define MAX_TEXT (1 << 20)
#define MAX_SYMBOLS_A_FRAME 256
#define MAX_TICKS (1ULL << 44)

struct site {
    struct event event; /* its address is the site's latest */
    bool is_used;
};

struct decoder {
    struct catalog *catalog;
    struct event_sink sink;
    size_t segments;
    uint64_t latest_time;
    struct byte_reader columns[COLUMNS];
    bool is_broken;

    u32_vec ids[DEFINITION_KINDS]; /* catalog ids, by number */
    u32_vec depths;                /* of stacks, by number */
    u32_vec names;
    VEC(struct site) sites;
    uint32_t pid, tid;
    uint64_t time;
    uint32_t heap_events;
    uint64_t recent[RECENT_ADDRESSES];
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
    vec_free(&decoder->depths);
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
    decoder->depths.count = decoder->names.count = decoder->sites.count = 0;
    vec_push(&decoder->depths, 0);
    decoder->pid = decoder->tid = decoder->heap_events = 0;
    decoder->time = 0;
    memset(decoder->recent, 0, sizeof(decoder->recent));
    decoder->segments++;
}

uint64_t decoder_time(const struct decoder *decoder)
{
    return decoder->latest_time;
}

static uint64_t get_below(struct decoder *decoder, enum column column, uint64_t limit)
{
    uint64_t value = varint_get(&decoder->columns[column]);
    decoder->is_broken |= value >= limit || decoder->columns[column].is_broken;
    return value < limit ? value : 0;
}

static uint64_t get(struct decoder *decoder, enum column column)
{
    uint64_t value = varint_get(&decoder->columns[column]);
    decoder->is_broken |= decoder->columns[column].is_broken;
    return value;
}

static uint32_t get_u32(struct decoder *decoder, enum column column)
{
    return (uint32_t)get_below(decoder, column, 1ULL << 32);
}

static uint32_t get_id(struct decoder *decoder, enum column column, enum definition kind)
{
    return decoder->ids[kind].items[get_below(decoder, column, decoder->ids[kind].count)];
}

/* Stacks are counted back from the latest. Returns the number. */
static size_t get_recent_stack(struct decoder *decoder, enum column column)
{
    size_t count = decoder->ids[DEFINE_STACK].count;
    return count - 1 - get_below(decoder, column, count);
}

static uint32_t get_text(struct decoder *decoder, enum column column)
{
    struct byte_reader bytes =
        byte_reader_take(&decoder->columns[column], get_below(decoder, column, MAX_TEXT));
    char *text =
        must_format("%.*s", (int)(bytes.end - bytes.at), bytes.end > bytes.at ? (const char *)bytes.at : "");
    uint32_t id = catalog_add_text(decoder->catalog, text);
    decoder->is_broken |= decoder->columns[column].is_broken;
    free(text);
    return id;
}

static uint32_t get_name(struct decoder *decoder)
{
    uint64_t code = get_below(decoder, COLUMN_SYMBOLS, decoder->names.count + 2);
    if (code != 1)
        return code ? decoder->names.items[code - 2] : 0;
    vec_push(&decoder->names, get_text(decoder, COLUMN_SYMBOLS));
    return decoder->names.items[decoder->names.count - 1];
}

static uint32_t define_frame(struct decoder *decoder)
{
    struct catalog *catalog = decoder->catalog;
    uint32_t module = get_id(decoder, COLUMN_DEFINITIONS, DEFINE_MODULE);
    uint64_t offset = get(decoder, COLUMN_DEFINITIONS);
    uint32_t id = catalog_add_frame(catalog, module, offset, get_u32(decoder, COLUMN_DEFINITIONS));
    struct symbol symbols[MAX_SYMBOLS_A_FRAME];
    size_t count = get_below(decoder, COLUMN_SYMBOLS, MAX_SYMBOLS_A_FRAME);
    for (size_t i = 0; i < count; i++) {
        symbols[i].function = get_name(decoder);
        symbols[i].file = get_name(decoder);
        symbols[i].line = get_u32(decoder, COLUMN_SYMBOLS);
    }
    /* Where the host had no line numbers, the catalog's resolver may yet find better. */
    if (!catalog_frame(catalog, id)->is_resolved && count) {
        catalog_set_symbols(catalog, id, symbols, count);
        catalog->frames.items[id].is_resolved = symbols[0].file;
    }
    return id;
}

static uint32_t define_stack(struct decoder *decoder)
{
    size_t caller = get_recent_stack(decoder, COLUMN_STACKS);
    uint32_t frame = get_id(decoder, COLUMN_STACKS, DEFINE_FRAME), depth = decoder->depths.items[caller] + 1;
    decoder->is_broken |= depth > MAX_STACK_DEPTH || !frame;
    vec_push(&decoder->depths, depth);
    return catalog_add_call(decoder->catalog, decoder->ids[DEFINE_STACK].items[caller], frame);
}

static void define_site(struct decoder *decoder)
{
    struct event event = {0};
    event.type = (uint8_t)get_below(decoder, COLUMN_DEFINITIONS, EVENT_FREE + 1);
    event.heap.api = (uint8_t)get_below(decoder, COLUMN_DEFINITIONS, API_COUNT);
    event.flags = (uint16_t)get_below(decoder, COLUMN_DEFINITIONS, EVENT_RESTATED);
    event.heap.allocator = get_id(decoder, COLUMN_DEFINITIONS, DEFINE_ALLOCATOR);
    event.stack = decoder->ids[DEFINE_STACK].items[get_recent_stack(decoder, COLUMN_DEFINITIONS)];
    vec_push(&decoder->sites, (struct site){.event = event});
}

static void read_definition(struct decoder *decoder)
{
    struct catalog *catalog = decoder->catalog;
    enum definition kind = (enum definition)get_below(decoder, COLUMN_DEFINITIONS, DEFINITION_KINDS);
    uint32_t id = 0;
    if (kind == DEFINE_TEXT) {
        id = get_text(decoder, COLUMN_DEFINITIONS);
    } else if (kind == DEFINE_MODULE) {
        const char *path = catalog_text(catalog, get_id(decoder, COLUMN_DEFINITIONS, DEFINE_TEXT));
        const char *identity = catalog_text(catalog, get_id(decoder, COLUMN_DEFINITIONS, DEFINE_TEXT));
        id = catalog_add_module(catalog, path, identity, get_u32(decoder, COLUMN_DEFINITIONS));
    } else if (kind == DEFINE_ALLOCATOR) {
        const char *name = catalog_text(catalog, get_id(decoder, COLUMN_DEFINITIONS, DEFINE_TEXT));
        id = catalog_add_allocator(catalog, name, get_id(decoder, COLUMN_DEFINITIONS, DEFINE_MODULE));
    } else if (kind == DEFINE_FRAME) {
        id = define_frame(decoder);
    } else if (kind == DEFINE_STACK) {
        id = define_stack(decoder);
    } else {
        define_site(decoder);
        return;
    }
    vec_push(&decoder->ids[kind], id);
}

static void send_event(struct decoder *decoder, struct event *event)
{
    event->pid = decoder->pid;
    event->tid = decoder->tid;
    event->time = decoder->latest_time;
    if (!decoder->is_broken && (!(event->flags & EVENT_RESTATED) || decoder->segments == 1))
        decoder->sink.take(decoder->sink.context, event);
}

static void read_heap_event(struct decoder *decoder, struct site *site)
{
    struct event *event = &site->event;
    uint32_t now = decoder->heap_events++;
    if (!site->is_used)
        event->heap.address = decoder->recent[(now - 1) % RECENT_ADDRESSES];
    site->is_used = true;
    uint64_t code = get(decoder, COLUMN_ADDRESSES);
    if (code & 1)
        event->heap.address += (uint64_t)unzigzag(code >> 1) * 16;
    else
        event->heap.address =
            code ? decoder->recent[(now - code / 2) % RECENT_ADDRESSES] : get(decoder, COLUMN_OTHER);
    decoder->recent[now % RECENT_ADDRESSES] = event->heap.address;
    if (event->type == EVENT_ALLOC || event->flags & FREE_SIZED)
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
    decoder->is_broken |= event.type <= EVENT_FREE;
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
    decoder->is_broken |= !event_from_slots(&event, slots);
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
        decoder->time += get_below(decoder, COLUMN_OTHER, MAX_TICKS - decoder->time / TICK) * TICK;
        decoder->latest_time = MAX(decoder->latest_time, decoder->time);
    } else {
        read_other_event(decoder);
    }
}

static bool has_more(const struct decoder *decoder, enum column column)
{
    return !decoder->is_broken && decoder->columns[column].at < decoder->columns[column].end;
}

bool decoder_take(struct decoder *decoder, const uint8_t *bytes, size_t size)
{
    struct byte_reader whole = {bytes, bytes + size, false};
    uint64_t lengths[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++)
        lengths[i] = varint_get(&whole);
    for (size_t i = 0; i < COLUMNS; i++)
        decoder->columns[i] = byte_reader_take(&whole, lengths[i]);
    decoder->is_broken |= whole.is_broken || !decoder->segments;
    while (has_more(decoder, COLUMN_DEFINITIONS))
        read_definition(decoder);
    while (has_more(decoder, COLUMN_STEPS))
        read_step(decoder);
    return !decoder->is_broken;
}
