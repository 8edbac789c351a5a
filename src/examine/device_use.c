#include "examine/device_use.h"

#include "allocators/allocator.h"
#include "base/text.h"
#include "target/live.h"
#include "target/processes.h"

static bool is_device_library(const char *path)
{
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const char *library = (*kind)->identity.device_library;
        if (library && text_starts_with(text_basename(path), library))
            return true;
    }
    return false;
}

bool process_may_use_device(uint32_t pid)
{
    struct target process = live_target(pid, process_any_thread(pid), NULL);
    struct area_list list = target_areas(&process);
    bool has_library = false;
    vec_each(area, &list.areas)
        has_library |= area->is_code && is_device_library(area->path);
    area_list_free(&list);
    target_close(&process);
    return has_library;
}
