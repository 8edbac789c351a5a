#include "output/words/related_words.h"

#include "model/endings.h"
#include "output/words/wording.h"

static const struct {
    const char *name, *action;
} relations[RELATIONS] = {
    [RELATION_EXITS] = {"exit", "was running exit"},
    [RELATION_FINALIZES_PYTHON] = {"python-finalization", "was shutting Python down"},
    [RELATION_OPENED_REGION] = {"parallel-region", "started the parallel region"},
    [RELATION_CHANGES_CONTAINER] = {"same-container", "was changing the same container"},
    [RELATION_CHANGED_CONTAINER] = {"same-container",
                                    "had changed the same container, and freed its storage"},
    [RELATION_USES_OBJECT] = {"same-object", "was at work on the same object"},
    [RELATION_ALLOCATED_SOURCE] = {"allocated", "allocated the block that held the bad pointer"},
    [RELATION_ALLOCATED_BLOCK] = {"allocated", "allocated the block"},
    [RELATION_FREED_BLOCK] = {"freed", "freed the block"},
};

const char *relation_name(enum relation relation)
{
    return relations[relation].name;
}

char *related_thread_title(const struct event *thread)
{
    return must_format("Thread %u %s", thread->related.tid, relations[thread->related.relation].action);
}

static const struct event *find_related(const struct finding *finding, enum relation relation)
{
    vec_each(thread, &finding->related)
        if (thread->related.relation == relation)
            return thread;
    return NULL;
}

/* Whether the main stack is where something went wrong, and not where a check of ours happened to run. */
static bool is_at_moment_of_error(const struct finding *finding)
{
    enum facts_type type = finding->facts.type;
    bool is_bad_free =
        type == FACTS_DOUBLE_FREE || type == FACTS_INVALID_FREE || type == FACTS_ALLOCATOR_MISMATCH;
    return is_bad_free || (finding->signal && type != FACTS_LOST_WORKER);
}

/* The interpreter ends a thread that wants the GIL back once finalization has begun, and at no other time. So
 * that proves the ending wherever the main thread has got to since. */
static bool is_ended_by_python(struct catalog *catalog, uint32_t stack)
{
    for (; stack; stack = stack_caller(catalog, stack)) {
        uint32_t caller = stack_caller(catalog, stack);
        bool is_called_by_interpreter = stack_module_flags(catalog, caller) & MODULE_INTERPRETER;
        if (is_called_by_interpreter && stack_module_flags(catalog, stack) & MODULE_LIBC &&
            strcmp(frame_name(catalog, stack_frame_id(catalog, stack)), "pthread_exit") == 0)
            return true;
    }
    return false;
}

/* The ending that another thread than the finding's has begun. */
static enum ending ending_by_other_thread(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    if (find_related(finding, RELATION_FINALIZES_PYTHON))
        return ENDING_PYTHON;
    if (is_at_moment_of_error(finding) &&
        is_ended_by_python(wording->catalog, finding->stacks[STACK_MAIN].stack))
        return ENDING_PYTHON;
    return find_related(finding, RELATION_EXITS) ? ENDING_EXIT : ENDING_NONE;
}

static enum ending own_ending(const struct wording *wording)
{
    if (!is_at_moment_of_error(wording->finding))
        return ENDING_NONE;
    return stack_ending(wording->catalog, wording->finding->stacks[STACK_MAIN].stack);
}

void add_ending_to_message(const struct wording *wording)
{
    enum ending own = own_ending(wording), other = ending_by_other_thread(wording);
    if (own == ENDING_PYTHON || other == ENDING_PYTHON)
        add_message(wording, "while Python shuts down, ");
    else if (own == ENDING_EXIT)
        add_message(wording, "during exit, ");
    else if (other == ENDING_EXIT)
        add_message(wording, "while another thread runs exit, ");
}

void add_hint_from_threads(const struct wording *wording)
{
    enum ending ending = ending_by_other_thread(wording);
    const struct finding *finding = wording->finding;
    bool is_race = find_related(finding, RELATION_CHANGES_CONTAINER) ||
                   find_related(finding, RELATION_CHANGED_CONTAINER);
    bool is_bad_pointer =
        finding->facts.type == FACTS_CRASH && crash_cause_is_bad_pointer(finding->facts.crash.cause);

    if (ending == ENDING_PYTHON)
        add_hint(wording,
                 "Python does not wait for daemon threads, or for native ones. It frees objects under "
                 "them, and ends each that wants the GIL. Stop and join this thread before the main "
                 "one ends, for example in an atexit handler.");
    else if (ending == ENDING_EXIT)
        add_hint(wording,
                 "exit destroys static objects while other threads run on. Stop and join this thread "
                 "before main returns or exit is called.");
    else if (is_race)
        add_hint(wording,
                 "A change of a container can move or free what another thread is using. Take one lock "
                 "on both sides, also for reading.");
    else if (find_related(finding, RELATION_USES_OBJECT))
        add_hint(wording,
                 "If the other thread changes that object, and no lock keeps the two apart, this is a "
                 "race. Otherwise find where the pointer came from.");
    else if (is_bad_pointer && own_ending(wording) == ENDING_EXIT)
        add_hint(wording, "exit runs destructors and atexit handlers in the reverse order of their creation. "
                          "Check whether this one uses something that an earlier one has destroyed.");
}
