#include "detect/finding.h"

const struct finding_kind_info finding_kinds[FINDING_KINDS] = {
    [FINDING_DOUBLE_FREE] = {"double-free", true},
    [FINDING_INVALID_FREE] = {"invalid-free", true},
    [FINDING_ALLOCATOR_MISMATCH] = {"allocator-mismatch", true},
    [FINDING_HEAP_CORRUPTION] = {"heap-corruption", true},
    [FINDING_ALLOCATOR_ABORT] = {"allocator-abort", true},
    [FINDING_API_MISMATCH] = {"api-mismatch", false},
    [FINDING_FORK_IN_INIT] = {"fork-in-init", false},
    [FINDING_FORK_DEADLOCK] = {"fork-deadlock", true},
    [FINDING_FORK_CRASH] = {"fork-crash", true},
    [FINDING_DEADLOCK] = {"deadlock", true},
    [FINDING_CUDA_AFTER_FORK] = {"cuda-after-fork", true},
    [FINDING_LEAK] = {"leak", false},
    [FINDING_POSSIBLE_HANG] = {"possible-hang", false},
    [FINDING_USE_AFTER_FREE] = {"use-after-free", true},
    [FINDING_CRASH] = {"crash", true},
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
