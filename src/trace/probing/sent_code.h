/* The mappings that BPF has listed, of a process that may have changed or gone since. */
#pragma once

#include "target/target.h"

struct sent_area {
    uint64_t start;
    struct hw_code_area area;
    char *path;
};

typedef VEC(struct sent_area) sent_area_vec;

/* From the parts of a path as BPF gives them, the last first. From malloc. */
char *sent_path(const char *parts, size_t length);
/* Takes an HW_CODE_AREA. */
void sent_areas_add(sent_area_vec *areas, const struct hw_record *record);
void sent_areas_free(sent_area_vec *areas);
/* The live process, with these for its areas. It has no threads. */
struct target sent_areas_target(const sent_area_vec *areas, uint32_t pid, uint32_t tid);
