/* The findings as a SARIF 2.1.0 log, for code scanning. */
#pragma once

#include "output/json/json_report.h"

/* The caller owns the log. Source files below the working directory get relative paths, by which a scanner
 * finds them in a repository. */
json_object *sarif_log(const struct analysis *analysis);
