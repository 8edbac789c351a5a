#include "examine/python/python_holdings.h"

#include "arch/processor.h"
#include "base/text.h"
#include "examine/python/python_contexts.h"

/* The end of "<frozen importlib._bootstrap>". */
#define IMPORTLIB_FILE "importlib._bootstrap>"
/* No address has this bit, so it keeps the keys of modules apart from those of objects. */
#define MODULE_KEY (1ULL << 63)
/* The offset of m_self among the own fields of a built-in method. */
#define METHOD_SELF 8

static struct catalog *catalog_of(const struct snapshot *snapshot)
{
    return snapshot->process->examiner->catalog;
}

static uint32_t version_of(const struct snapshot *snapshot)
{
    return python_version(&snapshot->process->python);
}

const char *snapshot_type_of(struct snapshot *snapshot, uint64_t object)
{
    if (object % sizeof(uint64_t) != 0 || object >= processor->user_addresses)
        return "";
    uint64_t type = python_type_of(&snapshot->memory, version_of(snapshot), object);
    if (!type)
        return "";
    /* The map has the name plus one, so that it also remembers the addresses that have no type. */
    struct map_entry *known = map_put(&snapshot->type_names, type);
    if (!known->value)
        known->value =
            python_type_name(catalog_of(snapshot), &snapshot->memory, version_of(snapshot), type) + 1ULL;
    return catalog_text(catalog_of(snapshot), (uint32_t)(known->value - 1));
}

static bool has_type(struct snapshot *snapshot, uint64_t object, const char *name)
{
    return strcmp(snapshot_type_of(snapshot, object), name) == 0;
}

/* From 3.11 a method's name has its class before it. */
static const char *without_class(const char *function)
{
    const char *dot = strrchr(function, '.');
    return dot ? dot + 1 : function;
}

bool python_frame_is(struct catalog *catalog, uint32_t frame, const char *file, const char *function)
{
    if (!frame || !(catalog_frame(catalog, frame)->roles & FRAME_PYTHON))
        return false;
    size_t count = 0;
    const struct symbol *symbol = catalog_symbols(catalog, frame, &count);
    if (!count || !text_ends_with(catalog_text(catalog, symbol->file), file))
        return false;
    return !function || strcmp(without_class(catalog_text(catalog, symbol->function)), function) == 0;
}

/* Lists the thread's frames without the shims, innermost first. The caller frees the vector. */
static python_frame_vec read_function_frames(struct snapshot *snapshot, const struct seen_thread *thread)
{
    python_frame_vec frames =
        python_read_frames(&snapshot->memory, version_of(snapshot), thread->python_state);
    size_t kept = 0;
    vec_each(frame, &frames)
        if (frame->decoded.code)
            frames.items[kept++] = *frame;
    frames.count = kept;
    return frames;
}

static struct python_frame_layout layout_of(struct snapshot *snapshot, const struct python_frame *frame)
{
    return python_frame_layout_of(&snapshot->memory, version_of(snapshot), frame);
}

/* A `function` of NULL matches any. */
static bool is_importlib_function(struct snapshot *snapshot, const struct python_frame *frame,
                                  const char *function)
{
    uint32_t id = (uint32_t)map_get(&snapshot->python_frames, python_frame_key(&frame->decoded));
    return python_frame_is(catalog_of(snapshot), id, IMPORTLIB_FILE, function);
}

/* For a function of importlib whose first argument is a module's name. Returns 0 if that cannot be read. */
static uint64_t module_key(struct snapshot *snapshot, const struct python_frame *frame)
{
    uint64_t first_local = target_word(&snapshot->memory, layout_of(snapshot, frame).locals);
    uint32_t name = python_read_string(catalog_of(snapshot), &snapshot->memory, version_of(snapshot),
                                       first_local & ~HW_PYTHON_REFERENCE_TAGS);
    return name ? MODULE_KEY | name : 0;
}

/* If a slot of a value stack has a built-in method, returns the object that it is for. Otherwise 0. */
static uint64_t self_of_method(struct snapshot *snapshot, const u64_vec *values, size_t index)
{
    uint64_t method = values->items[index];
    /* Up to 3.13 the method is bound to its object. */
    if (has_type(snapshot, method, "builtin_function_or_method"))
        return target_word(&snapshot->memory,
                           method + python_object_header(version_of(snapshot)) + METHOD_SELF);
    /* From 3.14 the object is in the next slot. */
    if (index + 1 < values->count && has_type(snapshot, method, "method_descriptor"))
        return values->items[index + 1];
    return 0;
}

static bool is_lock_object(struct snapshot *snapshot, uint64_t object)
{
    return has_type(snapshot, object, "_thread.lock") || has_type(snapshot, object, "_thread.RLock");
}

/* Ignores a key of 0, and any for which there is no room. */
static void add_held_lock(struct held_locks *held, uint64_t key)
{
    if (key && held->count < COUNT_OF(held->keys))
        held->keys[held->count++] = key;
}

static void add_locks_of_frame(struct snapshot *snapshot, const struct python_frame *frame,
                               struct held_locks *held)
{
    struct python_frame_layout layout = layout_of(snapshot, frame);
    u64_vec values = python_frame_live_values(&snapshot->memory, &layout);
    for (size_t i = 0; i < values.count; i++) {
        uint64_t self = self_of_method(snapshot, &values, i);
        if (self && is_lock_object(snapshot, self))
            add_held_lock(held, self);
    }
    vec_free(&values);
    /* In spite of its name, this runs while its caller holds the module's lock. */
    if (is_importlib_function(snapshot, frame, "_find_and_load_unlocked"))
        add_held_lock(held, module_key(snapshot, frame));
}

/* Several threads may be inside a `with` for one lock, because a thread releases a Condition's lock while it
 * waits on that. So a thread that does not wait so is preferred as the holder. */
static void note_as_holder(struct snapshot *snapshot, struct seen_thread *thread, uint64_t key)
{
    struct map_entry *entry = map_put(&snapshot->holders, key);
    const struct seen_thread *earlier = entry->pointer;
    if (!earlier || earlier->is_in_condition)
        entry->pointer = thread;
}

void snapshot_find_holdings(struct snapshot *snapshot)
{
    if (snapshot->has_holdings)
        return;
    snapshot->has_holdings = true;
    vec_each(thread, &snapshot->threads) {
        if (!thread->python_state)
            continue;
        python_frame_vec frames = read_function_frames(snapshot, thread);
        vec_each(frame, &frames)
            add_locks_of_frame(snapshot, frame, &thread->held);
        vec_free(&frames);
        for (size_t i = 0; i < thread->held.count; i++)
            note_as_holder(snapshot, thread, thread->held.keys[i]);
    }
}

uint64_t python_awaited_module(struct snapshot *snapshot, const struct seen_thread *thread)
{
    python_frame_vec frames = read_function_frames(snapshot, thread);
    uint64_t key = 0;
    vec_each(frame, &frames) {
        if (key || !is_importlib_function(snapshot, frame, NULL))
            break;
        bool takes_module_lock = is_importlib_function(snapshot, frame, "_find_and_load") ||
                                 is_importlib_function(snapshot, frame, "_lock_unlock_module");
        if (takes_module_lock)
            key = module_key(snapshot, frame);
    }
    vec_free(&frames);
    return key;
}

bool python_is_entering(struct snapshot *snapshot, const struct seen_thread *thread)
{
    python_frame_vec frames = read_function_frames(snapshot, thread);
    bool is_entering = false;
    if (frames.count) {
        struct python_frame_layout layout = layout_of(snapshot, &frames.items[0]);
        is_entering = layout.values && python_frame_is_entering(&snapshot->memory, &layout);
    }
    vec_free(&frames);
    return is_entering;
}
