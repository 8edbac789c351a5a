/* What concerns several hosts: the verdicts on distributed jobs, and the waits on TCP connections whose other
 * end is in another recording. */
#pragma once

#include "output/json/json_values.h"
#include "output/text/text_report.h"

/* Prints the verdicts that have not become findings. Returns whether there was any verdict, finding or not.
 */
bool text_put_jobs(const struct text_report *report, const struct analysis *analysis, bool with_stacks);
void text_put_connections(const struct text_report *report, const struct model *model);

/* The caller owns the `job` record. It is NULL if there is nothing to say. */
json_object *json_job(struct catalog *catalog, const struct job_verdict *verdict);
/* A `job` record for each verdict, and a `connection` record for each of those waits. */
void json_put_jobs_and_connections(FILE *out, const struct analysis *analysis);
