#include "output/words/finding_words.h"

#include <assert.h>

#include "output/rerun.h"
#include "output/words/names.h"
#include "output/words/wording.h"

static void (*const word_facts[FACTS_TYPES])(const struct wording *wording) = {
    [FACTS_DOUBLE_FREE] = word_double_free,
    [FACTS_INVALID_FREE] = word_invalid_free,
    [FACTS_ALLOCATOR_MISMATCH] = word_allocator_mismatch,
    [FACTS_API_MISMATCH] = word_api_mismatch,
    [FACTS_ALLOCATOR_ABORT] = word_allocator_abort,
    [FACTS_DAMAGE] = word_damage,
    [FACTS_WATCHED_ACCESS] = word_watched_access,
    [FACTS_CRASH] = word_crash,
    [FACTS_ABORT] = word_abort,
    [FACTS_FORK_CRASH] = word_fork_crash,
    [FACTS_FORK_IN_INIT] = word_fork_in_init,
    [FACTS_CUDA_AFTER_FORK] = word_cuda_after_fork,
    [FACTS_HUNG_FORK] = word_hung_fork,
    [FACTS_HUNG_CHILD] = word_hung_child,
    [FACTS_THREAD_DEADLOCK] = word_thread_deadlock,
    [FACTS_DESTROYED_CONDITION] = word_destroyed_condition,
    [FACTS_GIL_STARVATION] = word_gil_starvation,
    [FACTS_PROCESS_CYCLE] = word_process_cycle,
    [FACTS_DEAD_OWNER] = word_dead_owner,
    [FACTS_LOST_WORKER] = word_lost_worker,
    [FACTS_STUCK_JOB] = word_stuck_job,
    [FACTS_TASK_CYCLE] = word_task_cycle,
    [FACTS_BLOCKED_LOOP] = word_blocked_loop,
    [FACTS_LEAK] = word_leak,
    [FACTS_OUT_OF_MEMORY] = word_out_of_memory,
    [FACTS_DEVICE_REFUSAL] = word_device_refusal,
};

/* Whether the finding's own hint is general advice, which evidence makes obsolete. */
static bool has_general_hint(const struct finding *finding)
{
    if (finding->facts.type == FACTS_CRASH)
        return finding->has_clue || crash_cause_is_bad_pointer(finding->facts.crash.cause);
    if (finding->facts.type == FACTS_ABORT)
        return finding->facts.abort.account.cause == ABORT_THREAD_EXIT;
    return finding->facts.type == FACTS_ALLOCATOR_ABORT;
}

/* A hint from a clue or from another thread replaces a general one, and goes before any other. */
static void add_hint_from_evidence(const struct wording *wording)
{
    struct finding_words *words = wording->words;
    char *own_hint = words->hint;
    words->hint = NULL;
    if (wording->finding->has_clue)
        word_clue(wording);
    else
        add_hint_from_threads(wording);
    if (!words->hint)
        add_hint(wording, "%s", own_hint);
    else if (!has_general_hint(wording->finding))
        add_hint(wording, " %s", own_hint);
    free(own_hint);
}

/* What a second run would add, by the user's hand or by the agent's. */
static void add_next_run_to_hint(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    struct rerun rerun = rerun_of_finding(wording->catalog, finding);
    if (rerun.guard) {
        char *options = rerun_for_shell(&rerun);
        add_hint(wording, " To catch the write itself, run again with %s", options);
        free(options);
    }
    rerun_free(&rerun);
    if (finding->is_without_heap && finding_lacks_history(finding))
        add_hint(
            wording,
            " This run followed no allocation. To see whether a freed or overrun block is behind it, and "
            "whose, run: heapwarden run -- %s",
            finding->command ? catalog_text(wording->catalog, finding->command) : "CMD");
    if (finding->instances_to_trace)
        add_hint(wording,
                 " The next %u instances of this program will be traced in full, so that another crash "
                 "comes with its history.",
                 finding->instances_to_trace);
}

struct finding_words finding_words_of(struct catalog *catalog, const struct finding *finding)
{
    struct finding_words words = {.symbol = variable_name(catalog, finding->variable)};
    struct wording wording = {catalog, finding, &words};
    add_ending_to_message(&wording);
    word_facts[finding->facts.type](&wording);
    add_hint_from_evidence(&wording);
    add_next_run_to_hint(&wording);

    assert(words.message && words.hint);
    for (size_t role = 0; role < STACK_ROLES; role++)
        assert(words.titles[role] || !finding->stacks[role].stack);
    return words;
}

void finding_words_free(struct finding_words *words)
{
    free(words->message);
    free(words->hint);
    free(words->evidence);
    free(words->other_cause);
    string_vec_free(&words->chain);
    for (size_t role = 0; role < STACK_ROLES; role++)
        free(words->titles[role]);
}

const char *finding_kind_meaning(enum finding_kind kind)
{
    static const char *const meanings[FINDING_KINDS] = {
        [FINDING_DOUBLE_FREE] = "A block was freed twice",
        [FINDING_INVALID_FREE] = "What was freed is no block of any allocator",
        [FINDING_ALLOCATOR_MISMATCH] = "One allocator was given another's block",
        [FINDING_HEAP_CORRUPTION] = "A write ran over the end of a block, or before its start",
        [FINDING_ALLOCATOR_ABORT] = "The allocator ended the process",
        [FINDING_API_MISMATCH] = "A block was released in another form than it was allocated in",
        [FINDING_FORK_IN_INIT] = "A fork came during a one-time initializer",
        [FINDING_FORK_DEADLOCK] = "A fork has caused a hang",
        [FINDING_FORK_CRASH] = "A forked child crashed in a library whose threads it lacks",
        [FINDING_DEADLOCK] = "Threads or processes wait for each other",
        [FINDING_CUDA_AFTER_FORK] = "A child uses CUDA that its parent had initialized",
        [FINDING_LEAK] = "Blocks were never freed",
        [FINDING_POSSIBLE_HANG] = "A wait looks like a hang, but that is not proved",
        [FINDING_USE_AFTER_FREE] = "A block was used after it was freed",
        [FINDING_CRASH] = "A fault ended the process",
        [FINDING_OUT_OF_MEMORY] = "The kernel killed the process for lack of memory",
        [FINDING_DEVICE_OUT_OF_MEMORY] = "A framework was refused the memory of a device",
        [FINDING_ABORT] = "The program ended itself with SIGABRT",
    };
    return meanings[kind];
}
