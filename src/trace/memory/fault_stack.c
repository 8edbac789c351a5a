#include "trace/memory/fault_stack.h"

#include "trace/stacks/waiting_calls.h"

uint32_t fault_stack_complete(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              uint32_t stack)
{
    stack = waiting_calls_complete(tracer, tracee, record, stack);
    if (stack && record->flags & HW_IN_HEAP)
        return catalog_add_remark(tracer->catalog, stack, FRAME_FIRST_WRITE);
    return stack;
}
