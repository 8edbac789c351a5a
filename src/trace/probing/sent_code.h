/* The mappings of code that BPF has listed in HW_CODE_AREA records. By the time that we read them, the
 * process may have changed its mappings or ended, so /proc cannot be asked instead. */
#pragma once

#include "target/target.h"

struct sent_area {
    uint64_t start;
    struct hw_code_area area;
    char *path;
};

typedef VEC(struct sent_area) sent_area_vec;

/* Joins the parts of a path, which BPF gives with the last first and a NUL after each. The caller frees
 * it. */
char *sent_path(const char *parts, size_t length);
/* Returns the path in an HW_CODE_AREA, for the caller to free. */
char *sent_area_path(const struct hw_record *record);
/* Appends the mapping of an HW_CODE_AREA. */
void sent_areas_add(sent_area_vec *areas, const struct hw_record *record);
void sent_areas_free(sent_area_vec *areas);
/* Reads the live process, but lists these as its mappings, and no threads. `areas` must outlive it. */
struct target sent_areas_target(const sent_area_vec *areas, uint32_t pid, uint32_t tid);
