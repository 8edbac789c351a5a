/* The `holder` records of the JSON report. docs/formats.md describes them. */
#pragma once

#include <stdio.h>

#include "model/catalog.h"
#include "model/footprint.h"

void json_put_holders(FILE *out, const struct catalog *catalog, const struct footprint *footprint);
