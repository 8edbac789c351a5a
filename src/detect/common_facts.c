#include "detect/common_facts.h"

#include <assert.h>

#include "base/text.h"
#include "model/stack.h"

void finding_set_block(const struct analysis *analysis, struct finding *finding, const struct block *block)
{
    finding->allocator = block->allocator;
    if (block->is_partial)
        return;
    finding->size = block->size;
    finding->has_size = true;
    finding->stacks[STACK_ALLOC].stack = block->stack;

    /* Once a block is freed, only the history has the time of its allocation, and only for a while. */
    const struct block *when_live = block;
    if (block->is_freed) {
        const struct lifetime *lifetime = heap_find_lifetime(&analysis->model->history, block->lifetime);
        if (!lifetime)
            return;
        when_live = &lifetime->block;
    }
    finding_set_moment(finding, STACK_ALLOC, block->tid, heap_time_of(when_live->tick, finding->time));
}

void finding_set_free(const struct analysis *analysis, struct finding *finding, const struct block *block)
{
    assert(block->is_freed);
    finding->stacks[STACK_FREE].stack = block->free_stack;
    const struct lifetime *lifetime = heap_find_lifetime(&analysis->model->history, block->lifetime);
    if (lifetime)
        finding_set_moment(finding, STACK_FREE, lifetime->free_tid,
                           heap_time_of(lifetime->free_tick, finding->time));
}

void finding_set_access(const struct analysis *analysis, struct finding *finding, struct located_block found,
                        uint64_t address)
{
    finding->address = found.address;
    finding->offset = (int64_t)(address - found.address);
    finding->has_offset = true;
    finding_set_block(analysis, finding, found.block);
    if (found.block->is_freed)
        finding_set_free(analysis, finding, found.block);
}

void finding_add_waiter(const struct analysis *analysis, struct finding *finding,
                        const struct process *process, const struct thread_view *thread,
                        const event_vec *links)
{
    finding_add_blocked(finding, thread, links, lock_variable_of(analysis->catalog, process, thread));
}

struct block freed_block_of(const struct lifetime *lifetime)
{
    struct block block = lifetime->block;
    block.is_freed = true;
    block.free_stack = lifetime->free_stack;
    block.lifetime = lifetime->number;
    return block;
}

uint32_t calling_module(const struct catalog *catalog, uint32_t stack)
{
    return stack_frame(catalog, stack_skip_runtime(catalog, stack))->module;
}

uint32_t variable_at(struct catalog *catalog, const struct process *process, uint64_t address)
{
    const struct mapping *mapping = space_find_mapping(process->space, address);
    if (!mapping)
        mapping = space_find_unloaded(process->space, address);
    if (!mapping)
        return 0;
    /* A frame's offset is one past its address, as a return address is. */
    return catalog_add_frame(catalog, mapping->module, address - mapping->bias + 1, FRAME_DATA);
}

/* Whether the address of the wait is that of an object which the program may have declared as a global. */
static bool waits_at_users_variable(const struct thread_view *thread)
{
    switch (thread->wait) {
    case WAIT_MUTEX:
    case WAIT_RWLOCK:
    case WAIT_ONCE:
    case WAIT_CONDITION_DESTROY:
        return true;
    default:
        return wait_traits_of(thread->wait)->hides_owner;
    }
}

uint32_t lock_variable_of(struct catalog *catalog, const struct process *process,
                          const struct thread_view *thread)
{
    return waits_at_users_variable(thread) ? variable_at(catalog, process, thread->address) : 0;
}

struct initializer_facts initializer_facts_of(struct catalog *catalog, const struct process *process,
                                              const struct initializer *initializer)
{
    struct initializer_facts facts = {.kind = initializer->kind,
                                      .tid = initializer->tid,
                                      .stack = initializer->stack,
                                      .module = initializer->module};
    if (initializer->kind == INIT_ONCE)
        facts.variable = variable_at(catalog, process, initializer->word);
    return facts;
}

/* Whether the code that has failed is of a kind that handles Python's objects. A freed object is full of
 * stale pointers, so outside the interpreter a null pointer has likelier causes. */
static bool may_handle_python_objects(const struct catalog *catalog, const struct event *crash)
{
    static const char *const extensions[] = {".cpython-*.so$", ".abi3.so$", "^libffi"};
    uint32_t code = stack_skip_runtime(catalog, crash->stack);
    if (stack_module_flags(catalog, code) & MODULE_INTERPRETER)
        return true;
    if (crash->crash.region == REGION_NULL && !(crash->flags & CRASH_JUMP))
        return false;
    /* A callback that has been collected leads to no code. */
    if (crash->flags & CRASH_JUMP)
        return true;
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (text_matches(catalog_module_name(catalog, stack_frame(catalog, code)->module), extensions[i]))
            return true;
    return false;
}

bool may_use_python_pools(const struct model *model, const struct process *process, const struct event *crash)
{
    if (!(process->space->module_flags & MODULE_INTERPRETER) ||
        !may_handle_python_objects(model->catalog, crash))
        return false;
    /* A session without probes never checks which allocator Python uses. */
    return model->session_flags & SESSION_WITHOUT_PROBES ||
           blind_spots_have(&model->blind_spots, BLIND_SPOT_PYTHON_POOLS);
}

bool is_general_code(const struct catalog *catalog, uint32_t stack)
{
    return stack_module_flags(catalog, stack) & (MODULE_PROGRAM | MODULE_INTERPRETER);
}

const struct thread_view *parent_thread(const struct fork_state *fork, uint32_t tid)
{
    vec_each(thread, &fork->left_behind)
        if (thread->tid == tid)
            return thread;
    return NULL;
}

const struct thread_view *parent_worker_of(const struct fork_state *fork, uint32_t library)
{
    return map_get_pointer(&fork->worker_of_runtime, library);
}
