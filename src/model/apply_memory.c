#include "model/apply_memory.h"

static struct footprint *footprint_of(struct model *model, struct process *process)
{
    if (!process->footprint) {
        process->footprint = must_alloc(sizeof(*process->footprint));
        *process->footprint = (struct footprint){.pid = process->pid, .name = process->name};
        vec_push(&model->footprints, process->footprint);
    }
    return process->footprint;
}

/* So that every export shows growth, as the bytes that are in use. */
static void put_growth_in_profile(struct profile *profile, const struct footprint *footprint,
                                  const struct event *event)
{
    uint64_t index = map_get(&footprint->growth_of_stack, event->stack + 1ULL);
    uint64_t before = index ? footprint->growth.items[index - 1].bytes : 0;
    if (before)
        profile_remove(profile, event->stack, before, BLOCK_NEVER_WAS);
    if (event->growth.bytes)
        profile_add(profile, event->stack, event->growth.bytes, event->time);
}

void apply_memory_event(struct model *model, struct process *process, const struct event *event)
{
    struct space *space = process->space;
    switch (event->type) {
    case EVENT_GROWTH:
        put_growth_in_profile(&model->history.profile, footprint_of(model, process), event);
        footprint_take(process->footprint, event, 0);
        break;
    case EVENT_FIGURE:
    case EVENT_SURVEY:
    case EVENT_OUT_OF_MEMORY:
        footprint_take(footprint_of(model, process), event, space->heap.live_bytes);
        break;
    case EVENT_RESIDENT:
        model->resident += event->figure.bytes - process->resident;
        model->peak_resident = MAX(model->peak_resident, model->resident);
        process->resident = event->figure.bytes;
        break;
    case EVENT_MMAP:
        own_mappings_add(&space->own_mappings, &model->history.profile, event);
        break;
    case EVENT_MUNMAP:
        own_mappings_remove(&space->own_mappings, &model->history.profile, event->map.start, event->map.size);
        break;
    case EVENT_LEAK:
        vec_push(&model->leaks, *event);
        break;
    case EVENT_LEAK_SCAN:
        space->is_scanned = true;
        break;
    case EVENT_POOL_ALLOC:
        model->allocator_used[event->heap.allocator] = true;
        model->events++;
        heap_allocate(&space->pools, &model->pool_history, event,
                      process->unsettled_threads && event->time < process->settled_by);
        break;
    case EVENT_POOL_FREE:
        model->events++;
        heap_release(&space->pools, &model->pool_history, event,
                     process->unsettled_threads && event->time < process->settled_by);
        break;
    case EVENT_POOL_UNDONE:
        heap_undo_release(&space->pools, &model->pool_history, event->heap.address);
        break;
    case EVENT_POOL_UNSEEN:
        heap_note_unseen_call(&space->pools, &model->pool_history, event);
        break;
    default:
        break;
    }
}
