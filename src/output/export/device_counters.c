#include "output/export/device_counters.h"

#define COUNTER_INTERVAL MILLISECOND

enum {
    COUNTER_ALLOCATED,
    COUNTER_RESERVED,
    COUNTER_OUTSIDE,
    COUNTERS_PER_DEVICE
};

static const char *const counter_names[COUNTERS_PER_DEVICE] = {"allocated", "reserved",
                                                               "outside the framework"};

/* A counter gets its highest value of each interval, so that no peak is missed, and then its latest, so that
 * it does not stay at the peak through a pause. */
struct counter {
    uint32_t number; /* 0 until it has a point */
    uint64_t shown, highest, latest;
};

struct counted_device {
    uint32_t pid, name;
    uint64_t began_at, changed_at; /* of the interval */
    struct counter counters[COUNTERS_PER_DEVICE];
};

static void put_point(struct device_counters *all, const struct model *model, struct counted_device *device,
                      size_t kind, uint64_t time, uint64_t bytes)
{
    struct counter *counter = &device->counters[kind];
    if (bytes == counter->shown)
        return;
    bool is_first = !counter->number;
    if (is_first)
        counter->number = ++all->count;
    char *name = must_format("%s %s", catalog_text(model->catalog, device->name), counter_names[kind]);
    all->put(all->out, &(struct device_point){device->pid, counter->number, name, is_first, time, bytes});
    free(name);
    counter->shown = bytes;
}

static void close_interval(struct device_counters *all, const struct model *model,
                           struct counted_device *device)
{
    for (size_t kind = 0; kind < COUNTERS_PER_DEVICE; kind++) {
        struct counter *counter = &device->counters[kind];
        put_point(all, model, device, kind, device->began_at, counter->highest);
        put_point(all, model, device, kind, device->changed_at + 1, counter->latest);
        counter->highest = 0;
    }
}

static void sample_changed_device(struct device_counters *all, const struct model *model)
{
    const struct process *process = model_find_process(model, all->changed_pid);
    const struct device *device = process ? devices_find(&process->devices, all->changed_name) : NULL;
    if (!device)
        return;
    struct map_entry *entry = map_put(&all->by_device, (uint64_t)device->pid << 32 | device->name);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct counted_device));
    struct counted_device *counted = entry->pointer;
    if (!counted->pid || model->time >= counted->began_at + COUNTER_INTERVAL) {
        close_interval(all, model, counted);
        counted->pid = device->pid;
        counted->name = device->name;
        counted->began_at = model->time;
    }
    counted->changed_at = model->time;
    const uint64_t sizes[COUNTERS_PER_DEVICE] = {device->allocated, device->reserved,
                                                 device->outside.profile.live.bytes};
    for (size_t kind = 0; kind < COUNTERS_PER_DEVICE; kind++) {
        counted->counters[kind].latest = sizes[kind];
        counted->counters[kind].highest = MAX(counted->counters[kind].highest, sizes[kind]);
    }
}

/* The model applies an event after we have seen it, so its effect shows only at the next one. */
void device_counters_take(struct device_counters *counters, const struct model *model,
                          const struct event *event)
{
    if (counters->changed_pid)
        sample_changed_device(counters, model);
    counters->changed_name = event_changed_device(event);
    counters->changed_pid = counters->changed_name ? event->pid : 0;
}

void device_counters_finish(struct device_counters *counters, const struct model *model)
{
    map_each(entry, &counters->by_device)
        close_interval(counters, model, entry->pointer);
    map_free_with_values(&counters->by_device);
}
