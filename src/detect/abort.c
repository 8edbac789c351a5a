/* abort: the program has ended itself with SIGABRT, outside an allocator. The examination has found the cause
 * already. This adds what only the history knows: where an exception was thrown whose frames have been
 * unwound, and who loaded each copy of OpenMP. */
#include "detect/common_facts.h"
#include "detect/detector.h"

/* An exception is allocated by the line that throws it. */
static void add_throw(const struct analysis *analysis, const struct process *process, struct finding *finding)
{
    struct abort_facts *facts = &finding->facts.abort;
    const struct block *block = ledger_find(&process->space->heap.ledger, facts->account.exception);
    if (!block || block->is_freed)
        return;
    struct finding of_block = {0};
    finding_set_block(analysis, &of_block, block);
    if (!of_block.stacks[STACK_ALLOC].stack)
        return;
    finding->stacks[STACK_TERMINATE] = finding->stacks[STACK_MAIN];
    finding->stacks[STACK_MAIN] = of_block.stacks[STACK_ALLOC];
    facts->is_at_throw = true;
}

/* Returns the stack of the dlopen that brought the module in, or 0. */
static uint32_t find_load(const struct space *space, uint32_t module)
{
    vec_each(mapping, &space->mappings)
        if (mapping->module == module)
            return mapping->load_stack;
    return 0;
}

bool detect_abort(struct analysis *analysis, const struct process *process, const struct event *crash)
{
    const struct abort_account *account = &process->abort;
    if (!account->is_known)
        return false;
    struct finding *finding = finding_begin_at(analysis, process, FINDING_ABORT, account->stack);
    if (!finding)
        return true;
    finding->signal = crash->crash.signal;
    finding->stacks[STACK_MAIN].stack = account->stack;
    struct abort_facts *facts = &finding->facts.abort;
    facts->account = *account;
    facts->is_at_throw = account->flags & ABORT_AT_THROW;
    facts->follows_heap_error = process->space->is_heap_broken;
    if (abort_is_by_exception(account->cause) && account->exception && !facts->is_at_throw)
        add_throw(analysis, process, finding);
    if (account->cause == ABORT_SECOND_OPENMP) {
        finding->library = account->openmp_copies[0].module;
        finding->stacks[STACK_LOAD].stack = find_load(process->space, account->openmp_copies[0].module);
        finding->stacks[STACK_OTHER_LOAD].stack = find_load(process->space, account->openmp_copies[1].module);
    }
    finding_publish(analysis, finding, FACTS_ABORT);
    return true;
}
