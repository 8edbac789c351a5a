#include "examine/python/python_holdings.h"

#include "arch/processor.h"
#include "base/text.h"
#include "examine/python/python_contexts.h"

#define IMPORT_MACHINERY "importlib._bootstrap>"
#define REFERENCE_TAG 3ULL
#define MODULE_KEY (1ULL << 63)

const char *snapshot_type_of(struct snapshot *snapshot, uint64_t object)
{
    struct catalog *catalog = snapshot->process->examiner->catalog;
    uint32_t version = python_version(&snapshot->process->python);
    uint64_t type = object % 8 || object >= processor->user_addresses
                        ? 0
                        : target_word(&snapshot->memory, object + python_object_header(version) - 8);
    if (type && !map_get(&snapshot->type_names, type)) {
        uint32_t name = python_type_name(catalog, &snapshot->memory, version, type);
        map_put(&snapshot->type_names, type)->value = name + 1ULL;
    }
    return catalog_text(catalog, type ? (uint32_t)map_get(&snapshot->type_names, type) - 1 : 0);
}

bool python_frame_is(struct catalog *catalog, uint32_t frame, const char *file, const char *function)
{
    size_t count = 0;
    const struct symbol *symbol = frame && catalog_frame(catalog, frame)->roles & FRAME_PYTHON
                                      ? catalog_symbols(catalog, frame, &count)
                                      : NULL;
    if (!count || !text_ends_with(catalog_text(catalog, symbol->file), file))
        return false;
    /* From 3.11 the class comes first. */
    const char *name = catalog_text(catalog, symbol->function), *dot = strrchr(name, '.');
    return !function || !strcmp(dot ? dot + 1 : name, function);
}

static python_frame_vec frames_of(struct snapshot *snapshot, const struct seen_thread *thread)
{
    python_frame_vec frames = python_read_frames(
        &snapshot->memory, python_version(&snapshot->process->python), thread->python_state);
    size_t kept = 0;
    vec_each(frame, &frames)
        if (frame->decoded.code)
            frames.items[kept++] = *frame;
    frames.count = kept;
    return frames;
}

static bool is_import_function(struct snapshot *snapshot, const struct python_frame *frame,
                               const char *function)
{
    return python_frame_is(snapshot->process->examiner->catalog,
                           (uint32_t)map_get(&snapshot->python_frames,
                                             hash_combine(frame->decoded.code, frame->decoded.position) | 1),
                           IMPORT_MACHINERY, function);
}

/* The name is the function's first argument. */
static uint64_t module_key(struct snapshot *snapshot, const struct python_frame *frame)
{
    uint32_t version = python_version(&snapshot->process->python);
    uint64_t name =
        target_word(&snapshot->memory, python_frame_layout_of(&snapshot->memory, version, frame).locals) &
        ~REFERENCE_TAG;
    uint32_t text =
        python_read_string(snapshot->process->examiner->catalog, &snapshot->memory, version, name);
    return text ? MODULE_KEY | text : 0;
}

/* Up to 3.13 a slot has the bound __exit__, and from 3.14 the function with the lock beside it. */
static uint64_t lock_of_exit(struct snapshot *snapshot, const uint64_t *value, bool has_next)
{
    const char *type = snapshot_type_of(snapshot, *value);
    uint64_t header = python_object_header(python_version(&snapshot->process->python));
    uint64_t self = !strcmp(type, "builtin_function_or_method")
                        ? target_word(&snapshot->memory, *value + header + 8)
                    : has_next && !strcmp(type, "method_descriptor") ? value[1]
                                                                     : 0;
    const char *owner = self ? snapshot_type_of(snapshot, self) : "";
    return !strcmp(owner, "_thread.lock") || !strcmp(owner, "_thread.RLock") ? self : 0;
}

static void hold(struct held_locks *held, uint64_t key)
{
    if (key && held->count < COUNT_OF(held->keys))
        held->keys[held->count++] = key;
}

static void find_holdings(struct snapshot *snapshot, struct seen_thread *thread)
{
    python_frame_vec frames = frames_of(snapshot, thread);
    vec_each(frame, &frames) {
        struct python_frame_layout layout =
            python_frame_layout_of(&snapshot->memory, python_version(&snapshot->process->python), frame);
        u64_vec values = python_frame_live_values(&snapshot->memory, &layout);
        vec_each(value, &values)
            hold(&thread->held, lock_of_exit(snapshot, value, value + 1 < values.items + values.count));
        if (is_import_function(snapshot, frame, "_find_and_load_unlocked"))
            hold(&thread->held, module_key(snapshot, frame));
        vec_free(&values);
    }
    vec_free(&frames);
}

void snapshot_find_holdings(struct snapshot *snapshot)
{
    vec_each(thread, &snapshot->threads) {
        if (!snapshot->has_holdings && thread->python_state)
            find_holdings(snapshot, thread);
        for (size_t i = 0; !snapshot->has_holdings && i < thread->held.count; i++) {
            struct map_entry *first = map_put(&snapshot->holders, thread->held.keys[i]);
            /* A thread that waits on a condition has let go of that condition's lock. */
            if (!first->pointer || ((const struct seen_thread *)first->pointer)->is_in_condition)
                first->pointer = thread;
        }
    }
    snapshot->has_holdings = true;
}

uint64_t python_awaited_module(struct snapshot *snapshot, const struct seen_thread *thread)
{
    python_frame_vec frames = frames_of(snapshot, thread);
    uint64_t key = 0;
    for (size_t i = 0; i < frames.count && !key && is_import_function(snapshot, &frames.items[i], NULL); i++)
        if (is_import_function(snapshot, &frames.items[i], "_find_and_load") ||
            is_import_function(snapshot, &frames.items[i], "_lock_unlock_module"))
            key = module_key(snapshot, &frames.items[i]);
    vec_free(&frames);
    return key;
}

bool python_is_entering(struct snapshot *snapshot, const struct seen_thread *thread)
{
    python_frame_vec frames = frames_of(snapshot, thread);
    struct python_frame_layout layout =
        frames.count ? python_frame_layout_of(&snapshot->memory, python_version(&snapshot->process->python),
                                              frames.items)
                     : (struct python_frame_layout){0};
    vec_free(&frames);
    return layout.values && python_frame_is_entering(&snapshot->memory, &layout);
}
