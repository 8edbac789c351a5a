/* Stores what a symbolizer has found for a frame in the catalog, which has its own copy of each name. */
#pragma once

#include "binary/symbolizer.h"
#include "model/catalog.h"

/* Frees the places. Leaves the frame as it is if there are none. */
void resolve_frame(struct catalog *catalog, uint32_t frame, source_places places);
