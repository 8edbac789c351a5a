#include "recording/encoder.h"

#include "base/varint.h"
#include "model/event_slots.h"

#define ADDRESS_INDEX_SIZE (1 << 16)

struct site {
    uint32_t traits; /* see traits_of() */
    uint32_t next;   /* the number of another site with the same stack, or 0 */
    uint64_t last_address;
};

/* An *id* is the catalog's name for a thing, and a *number* is the segment's. 0 means none in both. */
struct encoder {
    struct catalog *catalog;
    source_finder *find_source;
    void *context;
    struct chunk *chunk; /* the one that is being filled; valid only during a call */

    /* The number for each id, or 0 until it is defined. For sites it is the latest site of each stack. */
    u32_vec numbers[DEFINITION_KINDS];
    uint32_t counts[DEFINITION_KINDS]; /* and so the latest number of each kind */
    VEC(struct site) sites;            /* site 1 comes first */
    size_t frames_scanned;             /* how many of the catalog's encoder_finish_chunk() has seen */

    /* What a reader will take the next event to have, unless a step changes it. */
    uint32_t pid, tid;
    uint64_t time;

    struct recent_addresses recent;
    /* By the hash of an address: where in `recent` it last was. Another may have taken its place since. */
    uint16_t recent_index[ADDRESS_INDEX_SIZE];
};
_Static_assert(RECENT_ADDRESSES == UINT16_MAX + 1, "a position in the ring wraps around as a uint16_t does");

struct encoder *encoder_new(struct catalog *catalog, source_finder *find_source, void *context)
{
    struct encoder *encoder = must_alloc(sizeof(*encoder));
    encoder->catalog = catalog;
    encoder->find_source = find_source;
    encoder->context = context;
    return encoder;
}

void encoder_free(struct encoder *encoder)
{
    if (!encoder)
        return;
    for (size_t kind = 0; kind < DEFINITION_KINDS; kind++)
        vec_free(&encoder->numbers[kind]);
    vec_free(&encoder->sites);
    free(encoder);
}

static void put(struct encoder *encoder, enum column column, uint64_t value)
{
    varint_put(&encoder->chunk->columns[column], value);
}

static uint32_t known_number(struct encoder *encoder, enum definition kind, uint32_t id)
{
    return *u32_vec_slot(&encoder->numbers[kind], id);
}

static bool needs_definition(struct encoder *encoder, enum definition kind, uint32_t id)
{
    return id != 0 && known_number(encoder, kind, id) == 0;
}

/* Gives the id the next number of its kind, and returns that. The caller writes the fields next, so it must
 * already have defined all that those refer to. */
static uint32_t start_definition(struct encoder *encoder, enum definition kind, uint32_t id)
{
    put(encoder, COLUMN_DEFINITIONS, kind);
    uint32_t number = ++encoder->counts[kind];
    *u32_vec_slot(&encoder->numbers[kind], id) = number;
    return number;
}

/* Each function that ends in _number returns the number for an id, after defining it if that is needed. */

static uint32_t text_number(struct encoder *encoder, uint32_t id)
{
    if (needs_definition(encoder, DEFINE_TEXT, id)) {
        start_definition(encoder, DEFINE_TEXT, id);
        varint_put_string(&encoder->chunk->columns[COLUMN_DEFINITIONS], catalog_text(encoder->catalog, id));
    }
    return known_number(encoder, DEFINE_TEXT, id);
}

static uint32_t module_number(struct encoder *encoder, uint32_t id)
{
    if (needs_definition(encoder, DEFINE_MODULE, id)) {
        const struct module *module = catalog_module(encoder->catalog, id);
        uint32_t path = text_number(encoder, module->path);
        uint32_t identity = text_number(encoder, module->identity);
        start_definition(encoder, DEFINE_MODULE, id);
        put(encoder, COLUMN_DEFINITIONS, path);
        put(encoder, COLUMN_DEFINITIONS, identity);
        put(encoder, COLUMN_DEFINITIONS, module->flags);
    }
    return known_number(encoder, DEFINE_MODULE, id);
}

static uint32_t allocator_number(struct encoder *encoder, uint32_t id)
{
    if (needs_definition(encoder, DEFINE_ALLOCATOR, id)) {
        const struct allocator *allocator = &encoder->catalog->allocators.items[id];
        uint32_t name = text_number(encoder, allocator->name);
        uint32_t module = module_number(encoder, allocator->module);
        start_definition(encoder, DEFINE_ALLOCATOR, id);
        put(encoder, COLUMN_DEFINITIONS, name);
        put(encoder, COLUMN_DEFINITIONS, module);
    }
    return known_number(encoder, DEFINE_ALLOCATOR, id);
}

/* The writer's thread must not touch the catalog, so it gets copies. */
static source_places copy_symbols(struct catalog *catalog, uint32_t frame)
{
    source_places places = {0};
    size_t count = 0;
    const struct symbol *symbols = catalog_symbols(catalog, frame, &count);
    for (size_t i = 0; i < count; i++) {
        struct source_place place = {.function = must_copy(catalog_text(catalog, symbols[i].function)),
                                     .file = must_copy(catalog_text(catalog, symbols[i].file)),
                                     .line = symbols[i].line};
        vec_push(&places, place);
    }
    return places;
}

/* Looking up symbols is slow, so that is left to the writer's thread wherever there is a file. */
static struct frame_job job_for_frame(struct encoder *encoder, uint32_t id)
{
    const struct frame *frame = catalog_frame(encoder->catalog, id);
    /* A frame's offset is one past the address that it stands for. */
    struct frame_job job = {.address = frame->offset - 1, .is_data = frame->roles & FRAME_DATA};
    if (encoder->find_source)
        job.source = encoder->find_source(encoder->context, frame->module);
    if (job.source.file)
        job.source.file->borrowers++;
    else
        job.places = copy_symbols(encoder->catalog, id);
    return job;
}

static uint32_t frame_number(struct encoder *encoder, uint32_t id)
{
    if (known_number(encoder, DEFINE_FRAME, id) == 0) {
        struct frame frame = *catalog_frame(encoder->catalog, id);
        uint32_t module = module_number(encoder, frame.module);
        vec_push(&encoder->chunk->frames, job_for_frame(encoder, id));
        start_definition(encoder, DEFINE_FRAME, id);
        put(encoder, COLUMN_DEFINITIONS, module);
        put(encoder, COLUMN_DEFINITIONS, frame.offset);
        put(encoder, COLUMN_DEFINITIONS, frame.roles);
    }
    return known_number(encoder, DEFINE_FRAME, id);
}

/* A definition refers to a stack by counting back from the latest, which mostly gives a small number. */
static uint32_t stacks_defined_after(const struct encoder *encoder, uint32_t stack)
{
    assert(stack <= encoder->counts[DEFINE_STACK]);
    return encoder->counts[DEFINE_STACK] - stack;
}

/* A stack is a frame and the stack of its caller. So this goes outwards to the first that has a number, and
 * then defines the others from there inwards. */
static uint32_t stack_number(struct encoder *encoder, uint32_t id)
{
    u32_vec undefined = {0};
    uint32_t outer = id;
    while (needs_definition(encoder, DEFINE_STACK, outer)) {
        vec_push(&undefined, outer);
        outer = stack_caller(encoder->catalog, outer);
    }
    uint32_t number = known_number(encoder, DEFINE_STACK, outer);
    for (size_t left = undefined.count; left > 0; left--) {
        uint32_t inner = undefined.items[left - 1];
        uint32_t frame = frame_number(encoder, stack_frame_id(encoder->catalog, inner));
        put(encoder, COLUMN_STACKS, stacks_defined_after(encoder, number));
        put(encoder, COLUMN_STACKS, frame);
        number = start_definition(encoder, DEFINE_STACK, inner);
    }
    vec_free(&undefined);
    return number;
}

/* Packs all that tells the sites of one stack apart into a word, so that one comparison finds a site:
 *
 *     flags (16 bits) | allocator (12) | API (3) | type (1)
 */
static uint32_t traits_of(const struct event *event)
{
    _Static_assert(MAX_ALLOCATORS < 1 << 12 && API_COUNT <= 1 << 3 && EVENT_FREE == 1, "each must fit");
    return (uint32_t)event->flags << 16 | event->heap.allocator << 4 | (uint32_t)event->heap.api << 1 |
           event->type;
}

static struct site *site_with_number(struct encoder *encoder, uint32_t number)
{
    assert(number >= 1 && number <= encoder->sites.count);
    return &encoder->sites.items[number - 1];
}

static uint32_t define_site(struct encoder *encoder, const struct event *event)
{
    uint32_t stack = stack_number(encoder, event->stack);
    uint32_t allocator = allocator_number(encoder, event->heap.allocator);
    struct site site = {.traits = traits_of(event),
                        .next = known_number(encoder, DEFINE_SITE, event->stack),
                        .last_address = recent_address(&encoder->recent, 1)};
    vec_push(&encoder->sites, site);
    uint32_t number = start_definition(encoder, DEFINE_SITE, event->stack);
    put(encoder, COLUMN_DEFINITIONS, event->type);
    put(encoder, COLUMN_DEFINITIONS, event->heap.api);
    put(encoder, COLUMN_DEFINITIONS, event->flags);
    put(encoder, COLUMN_DEFINITIONS, allocator);
    put(encoder, COLUMN_DEFINITIONS, stacks_defined_after(encoder, stack));
    return number;
}

static uint32_t site_number(struct encoder *encoder, const struct event *event)
{
    uint32_t traits = traits_of(event);
    uint32_t number = known_number(encoder, DEFINE_SITE, event->stack);
    while (number && site_with_number(encoder, number)->traits != traits)
        number = site_with_number(encoder, number)->next;
    return number ? number : define_site(encoder, event);
}

/* Returns the smallest code that can stand for the address, or ADDRESS_IN_FULL if none can. `position` is
 * where in the ring the address may be. */
static uint64_t address_code(const struct encoder *encoder, const struct site *site, uint64_t address,
                             uint16_t position)
{
    uint64_t code = ADDRESS_IN_FULL;
    int64_t distance = (int64_t)(address - site->last_address);
    if (distance % ADDRESS_STEP == 0)
        code = 2 * zigzag(distance / ADDRESS_STEP) + 1;

    uint16_t events_ago = (uint16_t)(encoder->recent.count - position);
    if (events_ago == 0 || recent_address(&encoder->recent, events_ago) != address)
        return code;
    uint64_t repeating_code = 2 * (uint64_t)events_ago;
    return code == ADDRESS_IN_FULL ? repeating_code : MIN(code, repeating_code);
}

static void put_address(struct encoder *encoder, struct site *site, uint64_t address)
{
    uint16_t *position = &encoder->recent_index[hash_word(address) % ADDRESS_INDEX_SIZE];
    uint64_t code = address_code(encoder, site, address, *position);
    put(encoder, COLUMN_ADDRESSES, code);
    if (code == ADDRESS_IN_FULL)
        put(encoder, COLUMN_OTHER, address);
    *position = (uint16_t)encoder->recent.count;
    recent_addresses_add(&encoder->recent, address);
    site->last_address = address;
}

static void put_heap_event(struct encoder *encoder, const struct event *event)
{
    uint32_t site = site_number(encoder, event);
    put(encoder, COLUMN_STEPS, STEP_FIRST_SITE + site - 1);
    put_address(encoder, site_with_number(encoder, site), event->heap.address);
    if (heap_event_has_size(event))
        put(encoder, COLUMN_SIZES, event->heap.size);
}

/* Definitions go to other columns, so they can be made in between these fields. */
static void put_other_event(struct encoder *encoder, const struct event *event)
{
    uint64_t slots[EVENT_SLOTS];
    event_to_slots(event, slots);
    put(encoder, COLUMN_STEPS, STEP_OTHER_EVENT);
    put(encoder, COLUMN_OTHER, event->type);
    put(encoder, COLUMN_OTHER, slots[SLOT_DETAIL]);
    put(encoder, COLUMN_OTHER, event->flags);
    put(encoder, COLUMN_OTHER, slots[SLOT_OTHER]);
    put(encoder, COLUMN_OTHER, stack_number(encoder, event->stack));
    put(encoder, COLUMN_OTHER, allocator_number(encoder, (uint32_t)slots[SLOT_ALLOCATOR]));
    put(encoder, COLUMN_OTHER, text_number(encoder, (uint32_t)slots[SLOT_TEXT]));
    put(encoder, COLUMN_OTHER, module_number(encoder, (uint32_t)slots[SLOT_MODULE]));
    put(encoder, COLUMN_OTHER, slots[SLOT_ADDRESS]);
    put(encoder, COLUMN_OTHER, slots[SLOT_SIZE]);
    put(encoder, COLUMN_OTHER, slots[SLOT_EXTRA]);
}

void encoder_put_event(struct encoder *encoder, struct chunk *chunk, const struct event *event)
{
    encoder->chunk = chunk;
    if (event->pid != encoder->pid || event->tid != encoder->tid) {
        put(encoder, COLUMN_STEPS, STEP_THREAD);
        put(encoder, COLUMN_OTHER, event->pid);
        put(encoder, COLUMN_OTHER, event->tid);
        encoder->pid = event->pid;
        encoder->tid = event->tid;
    }
    if (event->time > encoder->time) {
        put(encoder, COLUMN_STEPS, STEP_TIME);
        put(encoder, COLUMN_OTHER, (event->time - encoder->time) / TICK);
        encoder->time = event->time;
    }
    if (is_heap_event(event))
        put_heap_event(encoder, event);
    else
        put_other_event(encoder, event);
}

void encoder_finish_chunk(struct encoder *encoder, struct chunk *chunk)
{
    encoder->chunk = chunk;
    for (; encoder->frames_scanned < encoder->catalog->frames.count; encoder->frames_scanned++) {
        uint32_t id = (uint32_t)encoder->frames_scanned;
        if (catalog_frame(encoder->catalog, id)->roles & FRAME_DATA)
            frame_number(encoder, id);
    }
}
