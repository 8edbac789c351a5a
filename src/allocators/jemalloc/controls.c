#include "allocators/jemalloc/controls.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "examine/heap/vouching.h"

/* The input of experimental.batch_alloc: where to store the blocks, how many, their size, and flags. */
#define BATCH_REQUEST_SIZE 32

/* What a call of mallctl reads and writes. It lies in the replica's scratch. */
struct control_buffers {
    char name[64];
    uint64_t value, value_size;
};

/* An option under which jemalloc writes into memory that the program has freed. */
static const struct {
    const char *name;
    size_t size;
    uint64_t when_off;
    const char *doubt;
} writing_options[] = {
    {"opt.prof", sizeof(bool), false, "its profiler is on, and makes blocks for itself"},
    {"opt.stats_interval", sizeof(int64_t), UINT64_MAX, "it makes blocks for itself to print its statistics"},
    {"opt.lg_san_uaf_align", sizeof(int64_t), UINT64_MAX, "its own check writes markers into freed blocks"},
};

/* Returns mallctl's error number, or EIO if it gave no sound answer. */
static int read_control(const struct allocator_inquiry *inquiry, const char *name, size_t size,
                        uint64_t *value)
{
    struct replica *replica = inquiry->replica;
    struct control_buffers *buffers = replica_scratch(replica);
    *buffers = (struct control_buffers){.value_size = size};
    snprintf(buffers->name, sizeof(buffers->name), "%s", name);
    uint64_t arguments[REPLICA_ARGUMENTS] = {replica_address_of(replica, buffers->name),
                                             replica_address_of(replica, &buffers->value),
                                             replica_address_of(replica, &buffers->value_size)};
    uint64_t result;
    if (!replica_call(replica, inquiry->function, arguments, &result) || buffers->value_size != size)
        return EIO;
    *value = buffers->value;
    return (int)result;
}

/* Other allocators imitate jemalloc's functions, but none claims its version. Before 5.0 jemalloc kept more
 * of its own records among the program's blocks. */
static bool has_known_version(const struct allocator_inquiry *inquiry)
{
    uint64_t text_address;
    if (read_control(inquiry, "version", sizeof(text_address), &text_address))
        return false;
    char version[8];
    target_string(inquiry->memory, text_address, version, sizeof(version));
    if (text_starts_with(version, "5."))
        return true;
    /* A copy that was built outside its repository may have no version, or any text. This control is new in
     * 5.0. */
    bool has_no_number = *version && (*version < '1' || *version > '9');
    uint64_t unused;
    return has_no_number && !read_control(inquiry, "opt.dirty_decay_ms", sizeof(int64_t), &unused);
}

const char *jemalloc_find_doubt(struct allocator_inquiry *inquiry)
{
    if (!has_known_version(inquiry))
        return "it does not answer as version 5 does";
    for (size_t i = 0; i < COUNT_OF(writing_options); i++) {
        uint64_t value;
        int error = read_control(inquiry, writing_options[i].name, writing_options[i].size, &value);
        /* It was built without that feature. */
        if (error == ENOENT)
            continue;
        if (error)
            return "it does not tell its settings";
        if (value != writing_options[i].when_off)
            return writing_options[i].doubt;
    }
    return NULL;
}

static enum control_effect effect_of_name(const char *name)
{
    static const char *const only_figures[] = {"stats.", "opt.", "config.", "epoch",
                                               "experimental.utilization."};
    for (size_t i = 0; i < COUNT_OF(only_figures); i++)
        if (text_starts_with(name, only_figures[i]))
            return CONTROL_NOTHING;
    if (text_starts_with(name, "experimental.batch_alloc"))
        return CONTROL_ANYTHING;
    bool empties_arena = text_ends_with(name, ".reset") || text_ends_with(name, ".destroy");
    if (text_starts_with(name, "arena.") && empties_arena)
        return CONTROL_FREES;
    return CONTROL_TAKES_MEMORY;
}

enum control_effect jemalloc_control_effect(const char *function, const struct hw_control_call *call)
{
    if (text_ends_with(function, "malloc_stats_print"))
        return CONTROL_TAKES_MEMORY;
    if (call->name[0] && memchr(call->name, '\0', sizeof(call->name)))
        return effect_of_name(call->name);
    /* The numbers that stand for a name differ between versions. So this assumes the worst control that takes
     * such arguments. */
    if (call->input_size == BATCH_REQUEST_SIZE)
        return CONTROL_ANYTHING;
    return call->output || call->input_size ? CONTROL_TAKES_MEMORY : CONTROL_FREES;
}
