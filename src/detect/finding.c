#include "detect/finding.h"

const struct finding_kind_info finding_kinds[FINDING_KINDS] = {
    [FINDING_DOUBLE_FREE] = {"double-free", true, "A block was freed twice"},
    [FINDING_INVALID_FREE] = {"invalid-free", true, "What was freed is no block of any allocator"},
    [FINDING_ALLOCATOR_MISMATCH] = {"allocator-mismatch", true, "One allocator was given another's block"},
    [FINDING_HEAP_CORRUPTION] = {"heap-corruption", true,
                                 "A write ran over the end of a block, or before its start"},
    [FINDING_ALLOCATOR_ABORT] = {"allocator-abort", true, "The allocator ended the process"},
    [FINDING_API_MISMATCH] = {"api-mismatch", false,
                              "A block was released in another form than it was allocated in"},
    [FINDING_FORK_IN_INIT] = {"fork-in-init", false, "A fork came during a one-time initializer"},
    [FINDING_FORK_DEADLOCK] = {"fork-deadlock", true, "A fork has caused a hang"},
    [FINDING_FORK_CRASH] = {"fork-crash", true, "A forked child crashed in a library whose threads it lacks"},
    [FINDING_DEADLOCK] = {"deadlock", true, "Threads or processes wait for each other"},
    [FINDING_CUDA_AFTER_FORK] = {"cuda-after-fork", true,
                                 "A child uses CUDA that its parent had initialized"},
    [FINDING_LEAK] = {"leak", false, "Blocks were never freed"},
    [FINDING_POSSIBLE_HANG] = {"possible-hang", false, "A wait looks like a hang, but that is not proved"},
    [FINDING_USE_AFTER_FREE] = {"use-after-free", true, "A block was used after it was freed"},
    [FINDING_CRASH] = {"crash", true, "A fault ended the process"},
    [FINDING_OUT_OF_MEMORY] = {"out-of-memory", true, "The kernel killed the process for lack of memory"},
};

const char *const stack_role_keys[STACK_ROLES] = {
    [STACK_MAIN] = "stack",
    [STACK_WRITE] = "write_stack",
    [STACK_FREE] = "free_stack",
    [STACK_ALLOC] = "alloc_stack",
    [STACK_EARLIER_FREE] = "earlier_free_stack",
    [STACK_EARLIER_ALLOC] = "earlier_alloc_stack",
    [STACK_OTHER_ALLOC] = "other_alloc_stack",
    [STACK_OTHER_FREE] = "other_free_stack",
    [STACK_UNLOAD] = "unload_stack",
    [STACK_LOAD] = "load_stack",
    [STACK_FORK] = "fork_stack",
    [STACK_INIT] = "init_stack",
    [STACK_OWNER] = "owner_stack",
    [STACK_SPAWN] = "spawn_stack",
};

static void finding_free(struct finding *finding)
{
    for (size_t role = 0; role < STACK_ROLES; role++)
        free(finding->stacks[role].title);
    vec_each(group, &finding->bystanders)
        vec_free(&group->tids);
    vec_free(&finding->bystanders);
    vec_free(&finding->blocked);
    vec_free(&finding->figures);
    vec_free(&finding->grown);
    vec_free(&finding->labels);
    vec_free(&finding->hosts);
    string_vec_free(&finding->chain);
    free(finding->message);
    free(finding->hint);
    free(finding->evidence);
    free(finding->other_cause);
    string_vec_free(&finding->rerun);
    free(finding);
}

void finding_list_free(struct finding_list *list)
{
    vec_each(finding, &list->in_order)
        finding_free(*finding);
    vec_free(&list->in_order);
    map_free(&list->by_fingerprint);
}

void finding_set_stack(struct finding *finding, enum stack_role role, uint32_t stack, const char *title, ...)
{
    if (!stack)
        return;
    va_list arguments;
    va_start(arguments, title);
    free(finding->stacks[role].title);
    finding->stacks[role].title = must_vformat(title, arguments);
    finding->stacks[role].stack = stack;
    va_end(arguments);
}

void finding_set_moment(struct finding *finding, enum stack_role role, uint32_t tid, uint64_t time)
{
    finding->stacks[role].tid = tid;
    finding->stacks[role].time = time;
}

enum stack_role finding_cause_role(const struct finding *finding)
{
    enum stack_role block = finding->kind == FINDING_USE_AFTER_FREE ? STACK_FREE : STACK_ALLOC;
    return finding->is_found_by_chance && finding->stacks[block].stack ? block : STACK_MAIN;
}

uint32_t finding_cause_stack(const struct finding *finding)
{
    uint32_t stack = finding->stacks[finding_cause_role(finding)].stack;
    return stack || !finding->blocked.count ? stack : finding->blocked.items[0].stack;
}
