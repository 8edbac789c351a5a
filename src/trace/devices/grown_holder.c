/* What holds the blocks that have piled up on a device. The search takes seconds, so it is made only for a
 * refusal that growth explains, and only once for each process. */
#include "examine/holders/holder_search.h"
#include "trace/devices/device_state.h"
#include "trace/probing/long_pause.h"

/* The refused thread waits until the search has used so much processor time. */
#define LONGEST_SEARCH (5 * SECOND)
/* After this it is held in another way, since an ordinary pause would time out. */
#define ORDINARY_PAUSE (2 * SECOND)
#define SAMPLED_BLOCKS 16

struct waiting_thread {
    struct tracer *tracer;
    const struct hw_record *record;
    struct long_pause pause;
    uint64_t deadline; /* in the tracer's processor time */
    bool is_released;
};

static void release_if_overdue(void *context, double done)
{
    struct waiting_thread *thread = context;
    (void)done;
    if (thread->is_released || tracer_cpu_time(thread->tracer) < thread->deadline)
        return;
    long_pause_end(&thread->pause);
    tracer_resume(thread->tracer, thread->record, 0);
    thread->is_released = true;
}

/* The latest block of a stack may still be in use by the step that has failed. */
static u64_vec sample_grown_blocks(const struct device *device, uint32_t stack)
{
    const struct device_rounds *rounds = device_rounds_of(device, stack);
    u64_vec addresses = {0};
    map_each(entry, &device->pool.by_address) {
        const struct device_block *block = entry->pointer;
        bool is_from_earlier_round =
            block->stack == stack && (block->round < rounds->count || rounds->count == 1);
        if (is_from_earlier_round && addresses.count < SAMPLED_BLOCKS)
            vec_push(&addresses, entry->key);
    }
    return addresses;
}

/* Returns the path that more than half of the blocks have, or NULL. The caller frees it. */
static char *find_common_path(struct holder_search *search, const u64_vec *addresses)
{
    string_vec paths = {0};
    vec_each(address, addresses) {
        char *path = holder_search_path(search, *address);
        if (path)
            vec_push(&paths, path);
    }
    vec_sort(&paths, compare_strings);
    size_t half = addresses->count / 2;
    char *common = NULL;
    for (size_t i = 0; i + half < paths.count && !common; i++)
        if (!strcmp(paths.items[i], paths.items[i + half]))
            common = must_copy(paths.items[i]);
    string_vec_free(&paths);
    return common;
}

static char *find_holder(const struct device_call *call, const u64_vec *addresses)
{
    struct waiting_thread thread = {.tracer = call->tracer,
                                    .record = call->record,
                                    .deadline = tracer_cpu_time(call->tracer) + LONGEST_SEARCH};
    long_pause_begin(&thread.pause, call->tracer->kernel, call->record, call->tracee->python_for_bpf,
                     ORDINARY_PAUSE);
    struct holder_search_options options = {.progress = {release_if_overdue, &thread},
                                            .foreign_blocks = addresses};
    struct target memory = tracee_target(call->tracer, call->tracee, call->record->tid);
    struct holder_search *search = NULL;
    if (live_target_open(&memory))
        search = holder_search_open(&call->tracee->examined, &memory, options);
    char *path = search ? find_common_path(search, addresses) : NULL;
    holder_search_close(search);
    live_target_close(&memory);
    /* Once the exception has unwound the frames, the names of their variables cannot be read. */
    if (!thread.is_released && long_pause_end(&thread.pause))
        return path;
    free(path);
    return NULL;
}

void pool_name_holder(const struct device_call *call, uint32_t name)
{
    const struct process *process = model_find_process(call->tracer->model, call->tracee->pid);
    bool has_grown = process && process->has_refusal && process->refusal.cause == REFUSAL_GROWTH;
    if (!has_grown || call->state->has_sought_holder || call->tracer->settings.is_for_agent)
        return;
    if (!kernel_is_paused(call->tracer->kernel, call->record))
        return;
    call->state->has_sought_holder = true;
    u64_vec addresses =
        sample_grown_blocks(devices_find(&process->devices, name), process->refusal.fastest_growing.stack);
    char *path = find_holder(call, &addresses);
    if (path)
        tracee_emit(call->tracer, call->tracee,
                    (struct event){.type = EVENT_DEVICE_HOLDER,
                                   .note.text = catalog_add_text(call->tracer->catalog, path)});
    free(path);
    vec_free(&addresses);
}
