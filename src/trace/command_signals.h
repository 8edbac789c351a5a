/* What a tracer can tell `run` about the signals of the command that it has launched. */
#pragma once

#include "probe/signal_log.h"

struct tracer;

/* The log can be read until tracer_close(), and so also after tracer_stop(). */
struct signal_log tracer_log_signals(const struct tracer *tracer, uint32_t command_pid);
