/* The list of activities that each kind of session has, and their parameters. */
#pragma once

#include "trace/options.h"

/* Adds the activities that the options call for to a tracer that has none yet. */
void plan_add_activities(struct tracer *tracer, const struct tracer_options *options);
