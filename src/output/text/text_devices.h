/* The memory of devices as text. model/devices.h has a picture of its parts. */
#pragma once

#include "output/text/text_report.h"

/* The table of a device-out-of-memory finding. */
void text_put_refusal(const struct text_report *report, struct catalog *catalog,
                      const struct device_refusal *refusal);
/* For the end of a report: each device's totals, and the lines behind those of the fullest. */
void text_put_devices(const struct text_report *report, const struct analysis *analysis);
/* For a display that is repeated: each running device's totals, and the lines that hold the most now. */
void text_put_devices_now(const struct text_report *report, const struct model *model);
