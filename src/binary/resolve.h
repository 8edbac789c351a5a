/* Filling a catalog's frames with what a symbolizer has found. */
#pragma once

#include "binary/symbolizer.h"
#include "model/catalog.h"

/* Takes the places. Leaves the frame as it is if there are none. */
void resolve_frame(struct catalog *catalog, uint32_t frame, source_places places);
