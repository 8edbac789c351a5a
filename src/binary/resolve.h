/* Filling a catalog's frames from a symbolizer. */
#pragma once

#include "binary/symbolizer.h"
#include "model/catalog.h"

/* Leaves the frame as it is if nothing is found. */
void resolve_frame(struct catalog *catalog, uint32_t frame, struct symbolizer *symbolizer);
