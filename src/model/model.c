#include "model/model.h"

#include <signal.h>

struct process *model_find_process(const struct model *model, uint32_t pid)
{
    return map_get_pointer(&model->processes, pid);
}

bool process_has_thread(const struct process *process, uint32_t tid)
{
    return tid && (tid == process->pid || map_get_pointer(&process->threads, tid));
}

struct thread *process_thread(struct process *process, uint32_t tid)
{
    struct map_entry *entry = map_put(&process->threads, tid ? tid : process->pid);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct thread));
    return entry->pointer;
}

const struct mapping *space_find_mapping(const struct space *space, uint64_t address)
{
    size_t starts_up_to_address = vec_count_up_to(&space->mappings, start, address);
    if (!starts_up_to_address)
        return NULL;
    const struct mapping *nearest = &space->mappings.items[starts_up_to_address - 1];
    return address < nearest->end ? nearest : NULL;
}

const struct mapping *space_find_allocator(const struct space *space, uint32_t allocator)
{
    const struct mapping *first = NULL;
    vec_each(mapping, &space->mappings) {
        if (mapping->allocator != allocator)
            continue;
        if (!first || mapping->order < first->order)
            first = mapping;
    }
    return first;
}

const struct initializer *initializers_find(const initializer_vec *initializers, uint64_t word)
{
    vec_each(initializer, initializers)
        if (initializer->word == word)
            return initializer;
    return NULL;
}

struct event thread_view_to_event(const struct thread_view *view)
{
    return (struct event){.type = EVENT_THREAD_STATE,
                          .thread_state = {.address = view->address,
                                           .stalled = view->stalled,
                                           .running_once = view->running_once,
                                           .owner = view->owner,
                                           .name = view->name,
                                           .wait = view->wait},
                          .flags = view->flags,
                          .tid = view->tid,
                          .stack = view->stack};
}

string_vec model_allocator_names(const struct model *model)
{
    string_vec names = {0};
    u32_vec texts = {0};
    for (size_t id = 1; id < model->catalog->allocators.count; id++)
        if (model->allocator_used[id])
            u32_vec_add_once(&texts, model->catalog->allocators.items[id].name);
    vec_each(text, &texts)
        vec_push(&names, must_copy(catalog_text(model->catalog, *text)));
    vec_free(&texts);
    vec_sort(&names, compare_strings);
    return names;
}

const struct mapping *space_find_unloaded(const struct space *space, uint64_t address)
{
    for (size_t i = space->unloaded.count; i > 0; i--) {
        const struct mapping *mapping = &space->unloaded.items[i - 1];
        if (address >= mapping->start && address < mapping->end)
            return mapping;
    }
    return NULL;
}

uint64_t space_live_bytes(const struct space *space)
{
    return space->heap.live_bytes + space->own_mappings.bytes;
}

bool signal_asks_to_end(uint32_t signal)
{
    return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGPIPE;
}
