/* The memory of devices in the JSON report. docs/formats.md has the fields. */
#pragma once

#include "model/grouping.h"
#include "model/model.h"
#include "output/json/json_values.h"

/* Returns a new `device` record. */
json_object *json_device(struct catalog *catalog, const struct device *device, enum grouping grouping);
/* Writes a `device` record for each device, and after it a `growth` record for each of its lines. */
void json_put_devices(FILE *out, const struct model *model, enum grouping grouping);
