#include "output/page/page_devices.h"

#include "output/device_figures.h"
#include "output/json/json_devices.h"

#define STEPS 512
#define DEVICES_SHOWN 16

enum {
    SERIES_IN_USE,
    SERIES_TAKEN,
    SERIES
};

static const char *const series_keys[SERIES] = {"in_use", "taken"};

/* Steps start short. Whenever they run out, their length doubles and neighbours are merged. */
struct device_history {
    uint64_t step;
    size_t steps; /* in use so far */
    uint64_t latest[SERIES];
    uint64_t highest[SERIES][STEPS];
};

static uint64_t key_of(const struct device *device)
{
    return (uint64_t)device->pid << 32 | device->name;
}

static void double_step(struct device_history *history)
{
    for (size_t series = 0; series < SERIES; series++) {
        uint64_t *points = history->highest[series];
        for (size_t i = 0; i < STEPS / 2; i++)
            points[i] = MAX(points[2 * i], points[2 * i + 1]);
        memset(points + STEPS / 2, 0, STEPS / 2 * sizeof(*points));
    }
    history->steps = (history->steps + 1) / 2;
    history->step *= 2;
}

/* The device has had its latest sizes up to `time`, and has `sizes` from then on. */
static void add_sizes(struct device_history *history, uint64_t time, const uint64_t sizes[SERIES])
{
    while (time / history->step >= STEPS)
        double_step(history);
    size_t now = time / history->step;
    for (size_t series = 0; series < SERIES; series++) {
        uint64_t *points = history->highest[series];
        for (size_t i = history->steps; i <= now; i++)
            points[i] = history->latest[series];
        points[now] = MAX(points[now], sizes[series]);
        history->latest[series] = sizes[series];
    }
    history->steps = MAX(history->steps, now + 1);
}

static void sample(struct device_histories *histories, const struct device *device, uint64_t time)
{
    struct map_entry *entry = map_put(&histories->by_device, key_of(device));
    if (!entry->pointer) {
        struct device_history *history = must_alloc(sizeof(*history));
        history->step = TICK;
        entry->pointer = history;
    }
    uint64_t in_use = device_live_bytes(device);
    add_sizes(entry->pointer, time, (uint64_t[SERIES]){in_use, in_use + device_unused_bytes(device)});
}

/* The model applies an event after we have seen it, so its effect shows only at the next one. */
void device_histories_take(struct device_histories *histories, const struct model *model,
                           const struct event *event)
{
    const struct process *process =
        histories->changed_pid ? model_find_process(model, histories->changed_pid) : NULL;
    const struct device *changed = process ? devices_find(&process->devices, histories->changed_name) : NULL;
    if (changed)
        sample(histories, changed, model->time);
    histories->changed_name = event_changed_device(event);
    histories->changed_pid = histories->changed_name ? event->pid : 0;
}

static void add_series(json_object *record, const struct device_history *history)
{
    json_add_seconds(record, "step", history->step);
    for (size_t series = 0; series < SERIES; series++) {
        json_object *points = json_add_array(record, series_keys[series]);
        for (size_t i = 0; i < history->steps; i++)
            json_object_array_add(points, json_object_new_uint64(history->highest[series][i]));
    }
}

void page_add_devices(json_object *data, struct device_histories *histories, const struct model *model)
{
    json_object *records = json_add_array(data, "devices");
    device_vec devices = devices_by_peak(model);
    for (size_t i = 0; i < MIN(devices.count, DEVICES_SHOWN); i++) {
        const struct device *device = devices.items[i];
        json_object *record = json_device(model->catalog, device, GROUP_BY_LINE);
        const struct device_history *history = map_get_pointer(&histories->by_device, key_of(device));
        if (history)
            add_series(record, history);
        json_object_array_add(records, record);
    }
    vec_free(&devices);
    map_free_with_values(&histories->by_device);
}
