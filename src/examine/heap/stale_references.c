#include "examine/heap/stale_references.h"

#include "examine/python/python_heap.h"
#include "examine/python/python_references.h"
#include "examine/python/python_runtime.h"

/* The hooks of PYTHONMALLOC=debug and -X dev put this much before what they hand out. */
#define DEBUG_PREFIX 16
#define COLLECTOR_LINKS_SIZE 16
/* A larger block may have been a mapping of its own. */
#define LARGEST_IN_HEAP (128 << 10)
/* This bounds the work on containers whose lengths are garbage. */
#define MOST_WORDS (8 << 20)

/* An address that has been met, as that of an object. */
struct target_object {
    struct stale_reference references;
    uint32_t counted_holders;       /* those that must be in its count */
    const struct python_type *type; /* NULL unless a live object lies there */
    struct located_block block;     /* that has this object, if one is on record */
};

struct search {
    const struct heap_exam *exam;
    struct python_reader *reader;
    VEC(struct target_object) objects;
    struct map index_of; /* by address: the index in `objects`, plus one */
    size_t visited;      /* so many of `objects` have had their references listed */
    /* Whose references are being listed. Both are NULL for a running frame. */
    const struct python_type *holder_type;
    const struct block *holder_block;
    struct located_block storage; /* the latest buffer that it has listed, or else its own block */
    struct map buffers;           /* the addresses of all that have been listed */
};

/* An object on a free list has a link in place of its count. In a program that is not position-independent
 * the heap lies so low that a link can pass for a count. */
static bool has_live_count(const struct search *search, uint64_t object)
{
    uint32_t count = python_reference_count(search->reader, object);
    return count == PYTHON_IMMORTAL || (count && !ledger_is_live_at(search->exam->ledger, count));
}

static bool starts_object(uint64_t block, uint64_t object, const struct python_type *type)
{
    /* An extension may allocate a static type itself, which then has no prefix. NumPy does. */
    if (type->family == PYTHON_TYPE && object == block)
        return true;
    return object - block == type->prefix || object - block == type->prefix + DEBUG_PREFIX;
}

/* The memory of a freed block may have gone back to the kernel, and one of pymalloc's arenas be there now. */
static bool is_still_free(const struct heap_exam *exam, uint64_t address)
{
    const struct block *block = ledger_find(exam->ledger, address);
    const struct allocator_kind *kind = heap_exam_kind_of(exam, block);
    if (!kind || block->size > LARGEST_IN_HEAP || block->is_unsure)
        return false;
    return !heap_may_have_reused(&exam->space->heap, block) &&
           allocator_accepts_header(kind, exam->memory, address);
}

/* Fills in the type and the block, if a live object lies at the address. */
static void identify(const struct search *search, struct target_object *target)
{
    const struct ledger *ledger = search->exam->ledger;
    uint64_t object = target->references.object;
    const struct python_type *type = python_object_type(search->reader, object);
    if (!type || !has_live_count(search, object))
        return;
    struct located_block live = ledger_find_live(ledger, object);
    if (live.block && !starts_object(live.address, object, type))
        return;
    /* An allocator may leave the type as it was, and put a link over the count. */
    if (!live.block && is_still_free(search->exam, object - type->prefix))
        return;
    target->type = type;
    target->block = live;
}

/* The result is good until the next call. */
static struct target_object *meet(struct search *search, uint64_t object)
{
    struct map_entry *index = map_put(&search->index_of, object);
    if (!index->value) {
        struct target_object target = {.references.object = object};
        identify(search, &target);
        vec_push(&search->objects, target);
        index->value = search->objects.count;
    }
    return &search->objects.items[index->value - 1];
}

/* Whether a word surely is a reference. A field is one only if its type says so. */
static bool is_sure(const struct search *search, struct python_reference reference,
                    const struct target_object *target)
{
    char name[HW_PYTHON_LONGEST_NAME];
    if (reference.link != PYTHON_FIELD)
        return reference.link != PYTHON_LEFTOVER && reference.link != PYTHON_TEMPORARY;
    /* The look-up is slow, and matters only for a dead object. */
    return !target->type && search->holder_type &&
           python_field_name(search->reader, search->holder_type, reference.detail, name, sizeof(name));
}

/* The dict of interned strings has each as a key and as its value, and counts neither. A running generator's
 * variables are listed twice, once as its thread's. */
static bool must_be_counted(const struct search *search, struct python_reference reference)
{
    bool may_be_interned = reference.link == PYTHON_KEY ||
                           (reference.link == PYTHON_VALUE && reference.detail == reference.target);
    return !may_be_interned && search->holder_type;
}

static void add_holder(const struct search *search, struct stale_reference *references)
{
    const struct block *holder = search->holder_block, *oldest = references->oldest_holder;
    bool is_older = !holder || (oldest && counter_is_after(oldest->tick, holder->tick));
    if (!references->holders || is_older) {
        references->oldest_holder = holder;
        references->storage = search->storage;
    }
    references->holders++;
}

static void note_reference(void *context, struct python_reference reference)
{
    struct search *search = context;
    if (reference.link == PYTHON_BUFFER) {
        struct located_block buffer = ledger_find_live(search->exam->ledger, reference.target);
        search->storage = buffer;
        if (buffer.block)
            map_put(&search->buffers, buffer.address)->value = true;
        return;
    }
    if (reference.target % HW_WORD)
        return;
    struct target_object *target = meet(search, reference.target);
    /* Once the words have run out, every object looks dead. */
    if (!search->reader->words_left || !is_sure(search, reference, target))
        return;
    add_holder(search, &target->references);
    if (must_be_counted(search, reference))
        target->counted_holders++;
}

/* Lists the references of each object that has been met, and so of all that they lead to. */
static void visit_met_objects(struct search *search)
{
    while (search->visited < search->objects.count && heap_exam_has_time(search->exam)) {
        struct target_object holder = search->objects.items[search->visited++];
        search->holder_type = holder.type;
        search->holder_block = holder.block.block;
        search->storage = holder.block;
        if (holder.type)
            python_visit_references(search->reader, holder.references.object, holder.type,
                                    (struct python_visitor){note_reference, search});
    }
}

static void start_from_frames(struct search *search)
{
    const struct heap_exam *exam = search->exam;
    uint64_t state = python_thread_state(exam->process, exam->memory, exam->thread_pointer);
    python_frame_vec frames = python_read_frames(exam->memory, search->reader->version, state);
    vec_each(frame, &frames)
        python_visit_frame(search->reader, frame->address, (struct python_visitor){note_reference, search});
    vec_free(&frames);
    visit_met_objects(search);
}

/* Returns the address of the object in a block, live or on a free list, or 0. */
static uint64_t find_object_in(const struct search *search, struct located_block in)
{
    uint64_t header = python_object_header(search->reader->version);
    for (uint64_t prefix = 0; prefix <= PYTHON_LONGEST_PREFIX && prefix + header <= in.block->size;
         prefix += PYTHON_OBJECT_ALIGNMENT) {
        const struct python_type *type = python_object_type(search->reader, in.address + prefix);
        if (type && type->prefix == prefix)
            return in.address + prefix;
    }
    return 0;
}

/* Whether the object is in one of the collector's lists. What is not may be an array with a type in it. */
static bool is_tracked(const struct search *search, uint64_t object)
{
    uint64_t head = object - COLLECTOR_LINKS_SIZE;
    uint64_t next = python_link_target(python_word(search->reader, head));
    return next && python_link_target(python_word(search->reader, next + HW_WORD)) == head;
}

static bool start_from_block(void *context, uint64_t address, const struct block *block)
{
    struct search *search = context;
    if (block->is_freed)
        return true;
    uint64_t object = find_object_in(search, (struct located_block){address, block});
    if (object > address && is_tracked(search, object))
        meet(search, object);
    visit_met_objects(search);
    return heap_exam_has_time(search->exam);
}

static bool may_be_overwritten(const struct search *search, uint64_t object)
{
    struct located_block live = ledger_find_live(search->exam->ledger, object);
    if (!live.block || object - live.address > PYTHON_LONGEST_PREFIX)
        return false;
    return !map_get(&search->buffers, live.address) && !find_object_in(search, live);
}

bool may_have_had_object(const struct ledger *ledger, uint64_t object)
{
    for (uint64_t prefix = 0; prefix <= PYTHON_LONGEST_PREFIX; prefix += PYTHON_OBJECT_ALIGNMENT)
        if (ledger_find(ledger, object - prefix))
            return true;
    return false;
}

static bool is_stale(const struct search *search, const struct target_object *target)
{
    uint64_t object = target->references.object;
    if (!target->references.holders || !may_have_had_object(search->exam->ledger, object))
        return false;
    return !target->type || target->counted_holders > python_reference_count(search->reader, object);
}

stale_reference_vec stale_references_find(const struct heap_exam *exam, struct python_reader *reader)
{
    struct search search = {.exam = exam, .reader = reader};
    reader->words_left = MOST_WORDS;
    start_from_frames(&search);
    ledger_visit_in_order(exam->ledger, start_from_block, &search);

    reader->words_left = UINT64_MAX;
    stale_reference_vec stale = {0};
    vec_each(target, &search.objects) {
        if (!is_stale(&search, target))
            continue;
        target->references.is_dead = !target->type;
        target->references.may_be_overwritten = may_be_overwritten(&search, target->references.object);
        vec_push(&stale, target->references);
    }
    vec_free(&search.objects);
    map_free(&search.index_of);
    map_free(&search.buffers);
    return stale;
}
