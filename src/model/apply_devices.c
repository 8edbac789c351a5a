#include "model/apply_devices.h"

#define MAX_DEVICES_PER_PROCESS 256
#define MAX_ENDED_DEVICES 256

/* Returns NULL if the process has too many already. */
static struct device *find_or_add_device(struct model *model, struct process *process, uint32_t name)
{
    struct device *device = devices_find(&process->devices, name);
    if (device || process->devices.count >= MAX_DEVICES_PER_PROCESS)
        return device;
    device = must_alloc(sizeof(*device));
    *device = (struct device){.pid = process->pid, .process_name = process->name, .name = name};
    vec_push(&process->devices, device);
    vec_push(&model->devices, device);
    return device;
}

void apply_device_event(struct model *model, struct process *process, const struct event *event)
{
    struct device *device = find_or_add_device(model, process, event_changed_device(event));
    if (!device)
        return;
    device_apply(device, event);
    /* The driver's calls are counted as heap calls. */
    if (event->type != EVENT_DEVICE_TOTALS && !(event->flags & DEVICE_OF_DRIVER)) {
        model->events++;
        model->allocator_used[event->device.allocator] = true;
    }
}

/* A job may start workers without end, so the ended device that was used least makes room. */
static void limit_ended_devices(struct model *model)
{
    size_t ended = 0, least = 0;
    uint64_t least_peak = UINT64_MAX;
    for (size_t i = 0; i < model->devices.count; i++) {
        const struct device *device = model->devices.items[i];
        if (!device->has_ended)
            continue;
        ended++;
        uint64_t peak = MAX(device->peak, device->outside.profile.peak_bytes);
        if (peak <= least_peak) {
            least_peak = peak;
            least = i;
        }
    }
    if (ended <= MAX_ENDED_DEVICES)
        return;
    device_free(model->devices.items[least]);
    vec_remove_at(&model->devices, least);
}

void process_end_devices(struct model *model, struct process *process)
{
    vec_each(device, &process->devices) {
        device_end(*device);
        limit_ended_devices(model);
    }
    vec_free(&process->devices);
}
