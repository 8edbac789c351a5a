#include "model/initializers.h"

#include "model/stack.h"

#define MAX_INITIALIZERS 4096

void initializer_end(struct process *process, uint64_t word)
{
    vec_each(initializer, &process->initializers) {
        if (initializer->word == word) {
            vec_remove(&process->initializers, initializer);
            return;
        }
    }
}

/* Whether the initializer runs inside a CUDA call, and loads the driver or is the driver's own. The CUDA
 * runtime has once routines for lesser things too, such as its error texts. */
static bool starts_cuda_driver(const struct catalog *catalog, const struct event *event)
{
    uint32_t cuda_call = stack_find_role(catalog, event->stack, FRAME_CUDA);
    if (!cuda_call)
        return false;
    if (event->init.kind == INIT_CONSTRUCTOR)
        return true;
    uint32_t outside_call = stack_caller(catalog, cuda_call);
    for (uint32_t stack = event->stack; stack != outside_call; stack = stack_caller(catalog, stack))
        if (stack_module_flags(catalog, stack) & MODULE_CUDA_DRIVER)
            return true;
    return false;
}

void initializer_begin(const struct catalog *catalog, struct process *process, const struct event *event)
{
    /* One that throws has no EVENT_INIT_END. So it may be listed already, and such entries can pile up. */
    initializer_end(process, event->init.word);
    if (process->initializers.count >= MAX_INITIALIZERS)
        vec_remove(&process->initializers, &process->initializers.items[0]);
    vec_push(&process->initializers, (struct initializer){.word = event->init.word,
                                                          .tid = event->tid,
                                                          .stack = event->stack,
                                                          .kind = event->init.kind});
    if (!process->cuda.pid && starts_cuda_driver(catalog, event))
        process->cuda = (struct cuda_use){.pid = process->pid, .stack = event->stack};
}

void initializers_end_for_thread(struct process *process, uint32_t tid)
{
    /* Backwards, because a removal moves the last item. */
    for (size_t i = process->initializers.count; i > 0; i--) {
        struct initializer *initializer = &process->initializers.items[i - 1];
        if (initializer->tid == tid)
            vec_remove(&process->initializers, initializer);
    }
}

void initializers_inherit(struct process *child, const struct process *parent, uint32_t forker)
{
    vec_each(initializer, &parent->initializers) {
        if (initializer->tid != forker)
            continue;
        struct initializer inherited = *initializer;
        inherited.tid = child->pid;
        vec_push(&child->initializers, inherited);
    }
}

struct initializer *initializers_innermost_dlopen(struct process *process, uint32_t tid)
{
    struct initializer *innermost = NULL;
    vec_each(initializer, &process->initializers) {
        if (initializer->kind != INIT_CONSTRUCTOR || initializer->tid != tid)
            continue;
        /* A dlopen's word is an address on the stack, which grows downwards. */
        if (!innermost || initializer->word < innermost->word)
            innermost = initializer;
    }
    return innermost;
}
