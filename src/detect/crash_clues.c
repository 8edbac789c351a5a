#include "detect/crash_clues.h"

static bool is_related(const struct finding *finding, uint32_t tid)
{
    vec_each(thread, &finding->related)
        if (thread->related.tid == tid)
            return true;
    return false;
}

static bool is_about_block(const struct finding *finding)
{
    switch (finding->facts.type) {
    case FACTS_DOUBLE_FREE:
    case FACTS_INVALID_FREE:
    case FACTS_ALLOCATOR_MISMATCH:
    case FACTS_ALLOCATOR_ABORT:
    case FACTS_WATCHED_ACCESS:
        return true;
    case FACTS_DAMAGE:
        /* A thread that has only come upon the damage has no part in it, and may be any. */
        return !finding->is_found_by_chance;
    default:
        return false;
    }
}

static bool is_of_parent(const struct fork_state *fork, uint32_t tid)
{
    if (!fork)
        return false;
    vec_each(thread, &fork->left_behind)
        if (thread->tid == tid)
            return true;
    return tid == fork->forker;
}

/* The thread that had the block last. In a forked child that may be one of the parent's, which is left out.
 */
static void add_last_user_of_block(struct finding *finding, const struct process *process)
{
    bool is_freed = finding->stacks[STACK_FREE].stack != 0;
    const struct finding_stack *use = &finding->stacks[is_freed ? STACK_FREE : STACK_ALLOC];
    if (!use->tid || use->tid == finding->tid || is_related(finding, use->tid))
        return;
    if (is_of_parent(process->birth_fork, use->tid))
        return;
    enum relation relation = is_freed ? RELATION_FREED_BLOCK : RELATION_ALLOCATED_BLOCK;
    vec_push(&finding->related,
             (struct event){.type = EVENT_RELATED_THREAD,
                            .stack = use->stack,
                            .related = {.address = finding->address, .tid = use->tid, .relation = relation}});
}

/* A clue replaces only a guess. A finding that has a cause of its own keeps that. */
static bool is_explained_by(const struct finding *finding, const struct event *clue)
{
    if (finding->facts.type == FACTS_ALLOCATOR_ABORT)
        return clue->type == EVENT_SYMBOL_CLASH;
    if (finding->facts.type != FACTS_CRASH)
        return false;
    enum crash_cause cause = finding->facts.crash.cause;
    if (clue->type == EVENT_BAD_INSTRUCTION)
        return cause == CRASH_CAUSE_ILLEGAL_INSTRUCTION;
    return crash_cause_is_bad_pointer(cause);
}

static void add_explaining_clue(struct finding *finding, const struct catalog *catalog,
                                const struct process *process, const struct event *clue)
{
    finding->clue = *clue;
    finding->has_clue = true;
    if (clue->type == EVENT_WRAPPED_INDEX) {
        finding->stacks[STACK_ALLOC].stack = clue->stack;
        finding->size = clue->wrap.size;
        finding->has_size = true;
    }
    if (clue->type == EVENT_SYMBOL_CLASH) {
        finding->variable = stack_frame_id(catalog, clue->stack);
        finding->library = stack_frame(catalog, clue->stack)->module;
        vec_each(mapping, &process->space->mappings)
            if (mapping->module == finding->library)
                finding->stacks[STACK_LOAD].stack = mapping->load_stack;
    }
}

void finding_add_clues(struct finding *finding, const struct catalog *catalog, const struct process *process,
                       const struct event *event)
{
    for (size_t i = 0; event->type == EVENT_CRASH && i < process->clues.count; i++) {
        const struct event *clue = &process->clues.items[i];
        if (clue->tid != event->tid)
            continue;
        if (clue->type == EVENT_RELATED_THREAD)
            vec_push(&finding->related, *clue);
        else if (!finding->has_clue && is_explained_by(finding, clue))
            add_explaining_clue(finding, catalog, process, clue);
    }
    if (is_about_block(finding))
        add_last_user_of_block(finding, process);
}
