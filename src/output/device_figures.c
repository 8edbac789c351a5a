#include "output/device_figures.h"

uint64_t device_peak_bytes(const struct device *device)
{
    return device->allocator ? device->peak : device->outside.profile.peak_bytes;
}

const struct profile *device_main_profile(const struct device *device)
{
    return device->allocator ? &device->pool.profile : &device->outside.profile;
}

static int highest_peak_first(const void *left, const void *right)
{
    const struct device *a = *(struct device *const *)left, *b = *(struct device *const *)right;
    if (device_peak_bytes(a) != device_peak_bytes(b))
        return COMPARE(device_peak_bytes(b), device_peak_bytes(a));
    return a->pid != b->pid ? COMPARE(a->pid, b->pid) : COMPARE(a->name, b->name);
}

device_vec devices_by_peak(const struct model *model)
{
    device_vec devices = {0};
    vec_append(&devices, &model->devices);
    vec_sort(&devices, highest_peak_first);
    return devices;
}
