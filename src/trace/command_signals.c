#include "trace/command_signals.h"

#include "trace/tracer.h"

struct signal_log tracer_log_signals(const struct tracer *tracer, uint32_t command_pid)
{
    return signal_log_start(tracer->kernel, command_pid);
}
