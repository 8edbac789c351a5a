#include "output/json/json_devices.h"

#include "output/device_figures.h"
#include "output/json/json_report.h"

#define LINES_PER_LIST 10
#define GROWTH_RECORDS_PER_DEVICE 100

static json_object *add_lines(json_object *record, const char *key, struct catalog *catalog,
                              enum grouping grouping, const struct profile *profile, enum measure measure)
{
    json_object *lines = json_add_array(record, key);
    entry_vec entries = profile_entries(catalog, grouping, profile, measure, LINES_PER_LIST);
    vec_each(entry, &entries) {
        json_object *line = json_append_object(lines);
        json_add_number(line, "bytes", entry->value);
        json_add_stack(line, catalog, entry->stack);
    }
    vec_free(&entries);
    return lines;
}

json_object *json_device(struct catalog *catalog, const struct device *device, enum grouping grouping)
{
    const struct profile *profile = device_main_profile(device);
    uint64_t outside = device->outside.profile.live.bytes;
    json_object *record = json_record("device");
    json_add_number(record, "pid", device->pid);
    json_add_text(record, "process", catalog_text(catalog, device->process_name));
    json_add_text(record, "device", catalog_text(catalog, device->name));
    json_add_text(record, "allocator", catalog_allocator_name(catalog, device->allocator));
    json_add_flag(record, "driver_only", !device->allocator);
    json_add_number(record, "allocated", device->allocator ? device->allocated : outside);
    if (!device->allocator)
        json_add_number(record, "reserved", outside);
    else if (device->is_reserved_known)
        json_add_number(record, "reserved", device->reserved);
    json_add_number(record, "peak", device_peak_bytes(device));
    json_add_number(record, "outside", outside);
    json_append_unfollowed(add_lines(record, "lines", catalog, grouping, profile, MEASURE_BYTES_IN_USE),
                           device_unfollowed_bytes(device));
    json_append_unfollowed(add_lines(record, "peak_lines", catalog, grouping, profile, MEASURE_PEAK_BYTES),
                           device->unfollowed_at_peak);
    add_lines(record, "outside_lines", catalog, grouping, &device->outside.profile, MEASURE_BYTES_IN_USE);
    return record;
}

static void put_growth(FILE *out, struct catalog *catalog, const struct device *device,
                       enum grouping grouping, const struct profile *profile)
{
    entry_vec entries =
        profile_entries(catalog, grouping, profile, MEASURE_BYTES_IN_USE, GROWTH_RECORDS_PER_DEVICE);
    vec_each(entry, &entries) {
        json_object *record = json_record("growth");
        json_add_number(record, "pid", device->pid);
        json_add_text(record, "device", catalog_text(catalog, device->name));
        json_add_number(record, "bytes", entry->value);
        json_add_flag(record, "outside", profile == &device->outside.profile);
        json_add_stack(record, catalog, entry->stack);
        json_put_line(out, record);
    }
    vec_free(&entries);
}

void json_put_devices(FILE *out, const struct model *model, enum grouping grouping)
{
    device_vec devices = devices_by_peak(model);
    vec_each(entry, &devices) {
        const struct device *device = *entry;
        json_put_line(out, json_device(model->catalog, device, grouping));
        put_growth(out, model->catalog, device, grouping, &device->pool.profile);
        put_growth(out, model->catalog, device, grouping, &device->outside.profile);
    }
    vec_free(&devices);
}
