/* A process's shared files, descriptors and threads (model/resources.h) in the JSON report. */
#pragma once

#include "output/json/json_report.h"

/* Adds the fields to a `memory` record, or none if no inventory was taken. */
void json_add_resources(json_object *record, struct catalog *catalog, const struct inventory *inventory);
/* Writes a `growth` record for each stack whose shared files have grown outside the resident size. */
void json_put_shared_growth(FILE *out, struct catalog *catalog, const struct footprint *footprint,
                            enum grouping grouping);
