/* Turns the model back into events, for a recording that starts in the middle of a session. Blocks are not
 * restated: to the reader it is as if the processes had been attached to at this moment. */
#include "model/apply.h"

static void restate(const struct model *model, struct event_sink sink, uint32_t pid, struct event event)
{
    event.pid = pid;
    event.tid = pid;
    event.time = model->time;
    event.flags |= EVENT_RESTATED;
    sink.take(sink.context, &event);
}

static void restate_session(const struct model *model, struct event_sink sink)
{
    restate(model, sink, 0,
            (struct event){.type = EVENT_SESSION,
                           .flags = model->session_flags,
                           .session.host = model->host,
                           .session.started_at = model->started_at,
                           .session.hang_timeout = model->hang_timeout});
    if (model->command)
        restate(model, sink, 0,
                (struct event){.type = EVENT_COMMAND,
                               .command.text = model->command,
                               .command.pid = model->command_pid});
    vec_each(spot, &model->blind_spots)
        if (blind_spot_is_from_event(spot))
            restate(model, sink, 0, blind_spot_to_event(spot));
}

static struct event mapping_to_event(const struct mapping *mapping)
{
    return (struct event){.type = EVENT_MAP,
                          .flags = mapping->is_later_part ? MAP_LATER_PART : 0,
                          .map.start = mapping->start,
                          .map.size = mapping->end - mapping->start,
                          .map.bias = mapping->bias,
                          .map.module = mapping->module,
                          .map.allocator = mapping->allocator,
                          .stack = mapping->load_stack};
}

static void restate_process(const struct model *model, struct event_sink sink, const struct process *process)
{
    const struct space *space = process->space;
    uint32_t pid = process->pid;
    restate(model, sink, pid,
            (struct event){
                .type = EVENT_PROCESS, .process.name = process->name, .process.parent = process->parent});
    if (process->script)
        restate(model, sink, pid, (struct event){.type = EVENT_SCRIPT, .note.text = process->script});
    restate(model, sink, pid,
            (struct event){.type = EVENT_MAIN_STACK,
                           .map.start = space->main_stack_start,
                           .map.size = space->main_stack_end - space->main_stack_start});
    for (uint32_t allocator = 1; allocator < model->catalog->allocators.count; allocator++)
        if (allocator_set_has(space->heap.unseen.did_anything, allocator))
            restate(model, sink, pid,
                    (struct event){.type = EVENT_UNSEEN_CALL,
                                   .unseen.allocator = allocator,
                                   .unseen.effect = UNSEEN_ANYTHING});
    vec_each(label, &process->labels)
        restate(model, sink, pid, (struct event){.type = EVENT_LABEL, .note.text = *label});
    vec_each(mapping, &space->mappings)
        restate(model, sink, pid, mapping_to_event(mapping));
    vec_each(device, &process->devices)
        if ((*device)->allocator)
            restate(model, sink, pid, device_totals_to_event(*device));
}

void model_restate(const struct model *model, struct event_sink sink)
{
    restate_session(model, sink);
    map_each(entry, &model->processes)
        restate_process(model, sink, entry->pointer);
}
