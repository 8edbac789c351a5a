#include "model/apply_memory.h"

#include "model/lifecycle.h"

/* Adds a footprint if the process has none yet. */
static struct footprint *footprint_of(struct model *model, struct process *process)
{
    if (!process->footprint) {
        process->footprint = must_alloc(sizeof(*process->footprint));
        *process->footprint =
            (struct footprint){.pid = process->pid, .name = process->name, .start_time = model->time};
        vec_push(&model->footprints, process->footprint);
    }
    return process->footprint;
}

/* Growth goes into the profile too, as one block for each stack. So every export shows it as bytes in use. */
static void apply_growth(struct profile *profile, struct footprint *footprint, const struct event *event)
{
    struct growth *growth = footprint_growth_of(footprint, event->stack);
    if (growth->bytes)
        profile_remove(profile, event->stack, growth->bytes, BLOCK_NEVER_WAS);
    growth->bytes = event->growth.bytes;
    growth->copied = event->growth.copied;
    if (growth->bytes)
        profile_add(profile, event->stack, growth->bytes, event->time);
}

static void apply_peak(struct watched_peak *peak, const struct event *event)
{
    if (event->flags & PEAK_BEGINS) {
        peak->resident = event->growth.bytes;
        peak->growth.count = 0;
    } else {
        vec_push(&peak->growth, (struct growth){.bytes = event->growth.bytes,
                                                .copied = event->growth.copied,
                                                .stack = event->stack});
    }
}

static void apply_resident(struct model *model, struct process *process, uint64_t bytes)
{
    model->resident = model->resident - process->resident + bytes;
    model->peak_resident = MAX(model->peak_resident, model->resident);
    process->resident = bytes;
}

void apply_memory_event(struct model *model, struct process *process, const struct event *event)
{
    struct space *space = process->space;
    switch (event->type) {
    case EVENT_GROWTH:
        apply_growth(&model->history.profile, footprint_of(model, process), event);
        break;
    case EVENT_PEAK:
        apply_peak(&footprint_of(model, process)->peak, event);
        break;
    case EVENT_FIGURE:
        footprint_add_figure(footprint_of(model, process), event);
        break;
    case EVENT_SURVEY:
        footprint_close_survey(footprint_of(model, process), event, space->heap.live_bytes);
        break;
    case EVENT_OUT_OF_MEMORY:
        /* Its figures were for the detector, and are no survey. */
        footprint_of(model, process)->open_figures.count = 0;
        process->footprint->was_killed_for_memory = true;
        break;
    case EVENT_HOLDER:
        holder_list_apply(&footprint_of(model, process)->holders, event);
        break;
    case EVENT_RESOURCE:
    case EVENT_INVENTORY:
        inventory_apply(&footprint_of(model, process)->inventory, event);
        break;
    case EVENT_RESIDENT:
        apply_resident(model, process, event->figure.bytes);
        break;
    case EVENT_MMAP:
        own_mappings_add(&space->own_mappings, &model->history.profile, event);
        break;
    case EVENT_MAPPING_USE:
        own_mappings_set_use(&space->own_mappings, &model->history.profile, event);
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
                      process_may_be_in_unseen_call(process, event->time));
        break;
    case EVENT_POOL_FREE:
        model->events++;
        heap_release(&space->pools, &model->pool_history, event,
                     process_may_be_in_unseen_call(process, event->time));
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
