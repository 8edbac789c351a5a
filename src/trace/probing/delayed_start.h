/* The activity of a session that begins without following heap calls. It starts to follow them when their
 * time has come, if ever, and says what has gone unseen. */
#pragma once

#include "trace/options.h"
#include "trace/tracer.h"

void delayed_start_add(struct tracer *tracer, struct heap_start start);
