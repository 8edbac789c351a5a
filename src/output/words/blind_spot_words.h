/* A blind spot in English. */
#pragma once

#include "model/blind_spots.h"
#include "model/catalog.h"

/* A clause without a full stop. It belongs to the catalog. */
const char *blind_spot_words(struct catalog *catalog, const struct blind_spot *spot);
