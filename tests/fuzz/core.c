/* A core file, and all that is read through it. */
#include <unistd.h>

#include "fuzz.h"
#include "target/core.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    const char *problem;
    struct core *core = core_open(input_file_of(bytes, size).fd, -1, &problem);
    if (!core)
        return 0;
    struct target target = core_target(core);
    struct area_list list = target_areas(&target);
    vec_each(area, &list.areas)
        target_word(&target, area->start);
    area_list_free(&list);
    target_close(&target);
    core_close(core);
    return 0;
}
