#include "detect/finding.h"

#include <assert.h>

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
    [FINDING_OUT_OF_MEMORY] = {"out-of-memory", true},
    [FINDING_DEVICE_OUT_OF_MEMORY] = {"device-out-of-memory", false},
    [FINDING_ABORT] = {"abort", true},
};

const char *const stack_role_keys[STACK_ROLES] = {
    [STACK_MAIN] = "stack",
    [STACK_TERMINATE] = "terminate_stack",
    [STACK_WRITE] = "write_stack",
    [STACK_FREE] = "free_stack",
    [STACK_ALLOC] = "alloc_stack",
    [STACK_EARLIER_FREE] = "earlier_free_stack",
    [STACK_EARLIER_ALLOC] = "earlier_alloc_stack",
    [STACK_OTHER_ALLOC] = "other_alloc_stack",
    [STACK_OTHER_FREE] = "other_free_stack",
    [STACK_UNLOAD] = "unload_stack",
    [STACK_LOAD] = "load_stack",
    [STACK_OTHER_LOAD] = "other_load_stack",
    [STACK_FORK] = "fork_stack",
    [STACK_INIT] = "init_stack",
    [STACK_OWNER] = "owner_stack",
    [STACK_SPAWN] = "spawn_stack",
};

static void facts_free(struct facts *facts)
{
    switch (facts->type) {
    case FACTS_ALLOCATOR_ABORT:
        vec_free(&facts->allocator_abort.allocator_libraries);
        break;
    case FACTS_HUNG_CHILD:
        vec_free(&facts->hung_child.candidates);
        break;
    case FACTS_DEVICE_REFUSAL:
        vec_free(&facts->device_refusal.lines);
        break;
    case FACTS_OUT_OF_MEMORY:
        vec_free(&facts->out_of_memory.figures);
        vec_free(&facts->out_of_memory.grown);
        break;
    default:
        break;
    }
}

static void finding_free(struct finding *finding)
{
    facts_free(&finding->facts);
    vec_each(group, &finding->other_threads)
        vec_free(&group->tids);
    vec_free(&finding->other_threads);
    vec_free(&finding->blocked);
    task_list_clear(&finding->blocked_tasks);
    vec_free(&finding->links);
    vec_free(&finding->related);
    map_free(&finding->lock_variables);
    vec_free(&finding->labels);
    vec_free(&finding->hosts);
    free(finding);
}

void finding_list_free(struct finding_list *list)
{
    vec_each(finding, &list->in_order)
        finding_free(*finding);
    vec_free(&list->in_order);
    map_free(&list->by_fingerprint);
}

void finding_set_moment(struct finding *finding, enum stack_role role, uint32_t tid, uint64_t time)
{
    finding->stacks[role].tid = tid;
    finding->stacks[role].time = time;
}

void finding_add_blocked(struct finding *finding, const struct thread_view *thread, const event_vec *links,
                         uint32_t lock_variable)
{
    assert(thread->first_link + thread->links + thread->details <= links->count);
    struct thread_view copy = *thread;
    copy.first_link = (uint32_t)finding->links.count;
    for (uint32_t i = 0; i < thread->links + thread->details; i++)
        vec_push(&finding->links, links->items[thread->first_link + i]);
    vec_push(&finding->blocked, copy);
    if (lock_variable)
        map_put(&finding->lock_variables, thread->tid + 1ULL)->value = lock_variable;
}

uint32_t finding_lock_variable(const struct finding *finding, const struct thread_view *thread)
{
    return (uint32_t)map_get(&finding->lock_variables, thread->tid + 1ULL);
}

enum stack_role finding_cause_role(const struct finding *finding)
{
    if (!finding->is_found_by_chance)
        return STACK_MAIN;
    enum stack_role of_block = finding->kind == FINDING_USE_AFTER_FREE ? STACK_FREE : STACK_ALLOC;
    return finding->stacks[of_block].stack ? of_block : STACK_MAIN;
}

uint32_t finding_cause_stack(const struct finding *finding)
{
    uint32_t stack = finding->stacks[finding_cause_role(finding)].stack;
    if (!stack && finding->blocked.count)
        return finding->blocked.items[0].stack;
    return stack;
}

bool finding_lacks_history(const struct finding *finding)
{
    if (finding->stacks[STACK_ALLOC].stack || finding->has_clue)
        return false;
    switch (finding->facts.type) {
    case FACTS_DOUBLE_FREE:
    case FACTS_INVALID_FREE:
    case FACTS_ALLOCATOR_MISMATCH:
    case FACTS_ALLOCATOR_ABORT:
    case FACTS_DAMAGE:
        return true;
    case FACTS_CRASH:
        /* A freed block often holds zeros where a pointer was. */
        return crash_cause_is_bad_pointer(finding->facts.crash.cause);
    default:
        return false;
    }
}
