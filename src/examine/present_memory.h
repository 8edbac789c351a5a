/* A view of a target that never makes it grow, for code that follows pointers wherever they lead.
 *
 * Reading an absent page of a live process would bring that page in. The view is a `struct target` that reads
 * through a page_reader instead. An absent page of a module comes from the module's file, so constants such
 * as names can always be read. Any other absent page cannot be read, nor can a device's memory.
 *
 * The view lists the same areas and threads as the target behind it. It has no page states of its own. */
#pragma once

#include "examine/image.h"
#include "target/page_reader.h"

struct present_memory;

/* All four are borrowed. `reader` reads `target`, and `areas` are from target_measure_areas(). */
struct present_memory *present_memory_open(struct target *target, struct page_reader *reader,
                                           const struct area_list *areas, struct image *image);
/* Accepts NULL. */
void present_memory_close(struct present_memory *memory);
/* The result is good until the view is closed. */
struct target *present_memory_target(struct present_memory *memory);
