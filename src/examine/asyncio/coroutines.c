#include "examine/asyncio/coroutines.h"

#include "examine/python/python_contexts.h"
#include "examine/python/python_lookup.h"

#define MAX_CHAIN 1024
#define MAX_NESTED_GENERATORS 8
#define WRAPPED_OBJECT 16 /* for python_field() */

uint64_t coroutine_frame(struct python_reader *reader, uint64_t coroutine)
{
    if (python_object_is(reader, coroutine, PYTHON_FRAME))
        return 0;
    /* Cython's coroutines have the same name as Python's, and no frame. */
    uint64_t frame = python_frame_of(reader, coroutine);
    return frame && python_object_is(reader, python_frame_code(reader, frame), PYTHON_CODE) ? frame : 0;
}

/* Its fields differ between versions of Cython, but that name always follows the plain one, which is the
 * first str among them. */
uint64_t compiled_coroutine_name(struct python_reader *reader, uint64_t coroutine)
{
    const uint64_t first_field = 16, last_field = 128;
    for (uint64_t offset = first_field; offset < last_field; offset += sizeof(uint64_t))
        if (python_object_is(reader, python_field(reader, coroutine, offset), PYTHON_STR))
            return python_field(reader, coroutine, offset + sizeof(uint64_t));
    return 0;
}

/* The types that only pass an await on to the object in their first field. */
static bool is_wrapper(struct python_reader *reader, uint64_t object)
{
    static const char *const names[] = {"coroutine_wrapper", "async_generator_asend",
                                        "async_generator_athrow", "anext_awaitable"};
    const struct python_type *type = python_object_type(reader, object);
    for (size_t i = 0; type && i < COUNT_OF(names); i++)
        if (!strcmp(type->name, names[i]))
            return true;
    return false;
}

/* From 3.15 one more slot lies above it, which has no object. */
static uint64_t awaited_by_frame(struct python_reader *reader, uint64_t frame)
{
    const size_t slots_searched = 2;
    u64_vec values = python_frame_values(reader, frame);
    uint64_t awaited = 0;
    for (size_t i = 1; i <= MIN(values.count, slots_searched) && !awaited; i++)
        awaited = values.items[values.count - i];
    vec_free(&values);
    return awaited;
}

static void reverse_from(python_frame_vec *frames, size_t first)
{
    for (size_t low = first, high = frames->count; low + 1 < high; low++, high--) {
        struct python_frame swapped = frames->items[low];
        frames->items[low] = frames->items[high - 1];
        frames->items[high - 1] = swapped;
    }
}

uint64_t coroutine_follow(struct python_reader *reader, uint64_t coroutine, python_frame_vec *frames)
{
    size_t first = frames->count;
    uint64_t object = coroutine;
    for (int i = 0; object && i < MAX_CHAIN; i++) {
        if (is_wrapper(reader, object)) {
            object = python_field(reader, object, WRAPPED_OBJECT);
            continue;
        }
        struct python_frame frame;
        uint64_t address = coroutine_frame(reader, object);
        if (!address || !python_read_frame(reader->memory, reader->version, address, &frame))
            break;
        vec_push(frames, frame);
        object = awaited_by_frame(reader, address);
    }
    reverse_from(frames, first);
    return object;
}

/* Up to 3.13 the method is bound to its object, and later that is in the next slot. */
static uint64_t context_in_slot(struct python_reader *reader, const u64_vec *values, size_t index)
{
    uint64_t method = values->items[index];
    if (!python_function_is(reader, method, "__aexit__") && !python_function_is(reader, method, "__exit__"))
        return 0;
    if (python_object_is(reader, method, PYTHON_FUNCTION))
        return index + 1 < values->count ? values->items[index + 1] : 0;
    return python_method_self(reader, method);
}

static void add_contexts_among(struct python_reader *reader, const u64_vec *values, u64_vec *contexts)
{
    for (size_t i = 0; i < values->count; i++) {
        uint64_t context = context_in_slot(reader, values, i);
        if (context)
            vec_push(contexts, context);
    }
}

static u64_vec values_of(struct python_reader *reader, const struct python_frame *frame, bool is_running)
{
    if (!is_running)
        return python_frame_values(reader, frame->address);
    struct python_frame_layout layout = python_frame_layout_of(reader->memory, reader->version, frame);
    return python_frame_live_values(reader->memory, &layout);
}

/* A frame has the __aexit__ of a block already while it still awaits the __aenter__. */
static bool is_entering(struct python_reader *reader, const struct python_frame *callee, uint64_t context)
{
    return python_code_is(reader, callee->decoded.code, "", "__aenter__") &&
           python_local(reader, callee->address, "self") == context;
}

/* Looks into the context managers from `first` on that contextlib has made, and into those that this adds. */
static void add_contexts_of_generators(struct python_reader *reader, size_t first, u64_vec *contexts)
{
    for (int depth = 0; depth < MAX_NESTED_GENERATORS; depth++) {
        size_t end = contexts->count;
        for (size_t i = first; i < end && contexts->count - end < MAX_CHAIN; i++) {
            if (!python_is_instance(reader, contexts->items[i], "_GeneratorContextManagerBase"))
                continue;
            uint64_t frame = coroutine_frame(reader, python_attribute(reader, contexts->items[i], "gen"));
            u64_vec values = frame ? python_frame_values(reader, frame) : (u64_vec){0};
            add_contexts_among(reader, &values, contexts);
            vec_free(&values);
        }
        first = end;
    }
}

void coroutine_list_contexts(struct python_reader *reader, const struct python_frame *frames, size_t count,
                             bool is_running, u64_vec *contexts)
{
    size_t first = contexts->count;
    for (size_t i = 0; i < count; i++) {
        size_t before = contexts->count;
        u64_vec values = values_of(reader, &frames[i], is_running);
        add_contexts_among(reader, &values, contexts);
        vec_free(&values);
        bool has_callee_and_block = i > 0 && contexts->count > before;
        if (has_callee_and_block && is_entering(reader, &frames[i - 1], contexts->items[contexts->count - 1]))
            contexts->count--;
    }
    add_contexts_of_generators(reader, first, contexts);
}
