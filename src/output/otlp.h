/* A finding as an OpenTelemetry log record. */
#pragma once

#include "output/json_report.h"

/* An ExportLogsServiceRequest in protobuf. `time` is by the wall clock. */
byte_vec otlp_logs_request(json_object *finding, uint64_t time);
