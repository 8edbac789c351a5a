/* A finding as an OpenTelemetry log record. It is made from the finding's JSON, because that is all that the
 * agent gets from its workers. */
#pragma once

#include "output/json/json_report.h"

/* Returns an ExportLogsServiceRequest in protobuf, which the caller frees. `time` is by the wall clock. */
byte_vec otlp_logs_request(json_object *finding, uint64_t time);
