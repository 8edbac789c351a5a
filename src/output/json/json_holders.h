/* The `holder` records of the JSON report. docs/formats.md describes them. */
#pragma once

#include <stdio.h>

#include "model/catalog.h"
#include "model/footprint.h"
#include "output/json/json_values.h"

/* The caller owns the record. */
json_object *json_holder(const struct catalog *catalog, const struct footprint *footprint,
                         const struct memory_holder *holder);
void json_put_holders(FILE *out, const struct catalog *catalog, const struct footprint *footprint);
