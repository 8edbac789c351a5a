/* The words for a death that neither the heap's history nor a fork explains: allocator-abort and crash. */
#include <inttypes.h>
#include <signal.h>

#include "output/words/wording.h"

void word_allocator_abort(const struct wording *wording)
{
    const struct finding *finding = wording->finding;
    const struct allocator_abort_facts *facts = &finding->facts.allocator_abort;
    set_title(wording, STACK_MAIN, "It happened");
    set_title(wording, STACK_ALLOC, "Allocated");

    bool has_caller_outside_runtime = stack_skip_runtime(wording->catalog, finding->stacks[STACK_MAIN].stack);
    add_message(wording, "the allocator %s", finding->signal == SIGABRT ? "aborted" : "crashed");
    add_message(wording, " in a call from %s",
                has_caller_outside_runtime ? culprit_of(wording, STACK_MAIN) : "the C library");
    if (finding->abort_message)
        add_message(wording, ": %s", catalog_text(wording->catalog, finding->abort_message));

    if (facts->is_history_complete)
        add_hint(wording,
                 "Every call was valid, so something wrote to memory that it did not own: a freed "
                 "block, or past the end of a live one. AddressSanitizer finds such a write, where a "
                 "rebuild is possible.");
    else if (finding->is_without_heap)
        add_hint(wording, "A block was freed wrongly, or something wrote to memory that it did not own.");
    else if (finding->is_exec_seen)
        add_hint(wording, "A block was freed wrongly, or something wrote to memory that it did not own. "
                          "heapwarden lacks a part of this heap's history, and cannot tell which.");
    else
        add_hint(
            wording,
            "The cause may be older than the tracing. `heapwarden run` sees the history of every block.");
    vec_each(library, &facts->allocator_libraries)
        add_hint(wording, " %s is loaded beside libc, so this may be one allocator's block given to another.",
                 catalog_module_name(wording->catalog, *library));
    if (facts->may_be_in_python_pool)
        add_python_pool_hint(wording);
}

static const char *verb_for_access(const struct wording *wording)
{
    static const char *const verbs[] = {
        [ACCESS_READ] = "reads", [ACCESS_WRITE] = "writes to", [ACCESS_JUMP] = "jumps to"};
    return verbs[wording->finding->facts.crash.access];
}

static void add_unloaded_library(const struct wording *wording)
{
    struct catalog *catalog = wording->catalog;
    const struct finding *finding = wording->finding;
    struct finding_words *words = wording->words;
    /* After a jump, the innermost frame is the function that is no longer there. */
    if (finding->facts.crash.access == ACCESS_JUMP)
        words->symbol = frame_name(catalog, stack_frame_id(catalog, finding->stacks[STACK_MAIN].stack));

    const char *library = catalog_module_name(catalog, finding->library);
    add_message(wording, "%s %s in %s, which %s had unloaded", verb_for_access(wording),
                words->symbol ? words->symbol : "memory", library, culprit_of(wording, STACK_UNLOAD));
    set_title(wording, STACK_UNLOAD, "The library was unloaded");
    set_title(wording, STACK_LOAD, "It had been loaded");
    add_hint(wording,
             "Before the dlclose, take back what still points into %s: callbacks, pthread keys, atexit "
             "handlers, threads and objects with its virtual functions. Or link it with -z nodelete.",
             library);
}

static void add_null_pointer(const struct wording *wording)
{
    static const char *const verbs[] = {
        [ACCESS_READ] = "reads through", [ACCESS_WRITE] = "writes through", [ACCESS_JUMP] = "calls"};
    add_message(wording, "%s a null pointer", verbs[wording->finding->facts.crash.access]);
    if (wording->finding->address)
        add_message(wording, ", at offset %" PRIu64, wording->finding->address);
    add_hint(wording,
             "Find where the pointer came from: a call that failed, a lookup that found nothing, or a "
             "field that was never set.");
}

/* A bad pointer about which nothing more is known. */
static void add_wild_pointer(const struct wording *wording)
{
    const struct crash_facts *facts = &wording->finding->facts.crash;
    uint64_t address = wording->finding->address;
    if (facts->cause == CRASH_CAUSE_UNMAPPED)
        add_message(wording, "%s 0x%" PRIx64 ", where nothing is mapped", verb_for_access(wording), address);
    else if (facts->cause == CRASH_CAUSE_NOT_PERMITTED)
        add_message(wording, "%s 0x%" PRIx64 ", whose protection or alignment does not allow that",
                    verb_for_access(wording), address);
    else
        add_message(wording, "uses an invalid address or instruction");
    if (facts->module)
        add_message(wording, " (in %s)", catalog_module_name(wording->catalog, facts->module));

    if (facts->is_history_complete)
        add_hint(wording,
                 "No freed or overrun heap block explains it. The pointer may never have been set, or "
                 "may point into a stack frame, a mapping or a pool that has gone.");
    else if (wording->finding->is_without_heap || wording->finding->is_exec_seen)
        add_hint(wording, "The pointer may be stale, or may never have been set.");
    else
        add_hint(wording, "The pointer may be stale, or may never have been set. `heapwarden run` sees the "
                          "history of every block, and can tell if it came from a freed one.");
}

static void add_our_breakpoint(const struct wording *wording)
{
    if (wording->finding->facts.crash.cause == CRASH_CAUSE_OUR_BREAKPOINT)
        add_message(wording,
                    "heapwarden has killed this process, which executed a copy of one of its breakpoints");
    else
        add_message(wording, "heapwarden has probably killed this process, which may have copied one of its "
                             "breakpoints before they were taken out");
    add_hint(wording,
             "The program is not at fault. It copies its own code, so do not use `run` or `attach` "
             "on it; `inspect` and `memory --no-probes` set no breakpoints. HEAPWARDEN_TRACE=off in its "
             "environment keeps the agent's away.");
}

static bool is_our_doing(enum crash_cause cause)
{
    return cause == CRASH_CAUSE_OUR_BREAKPOINT || cause == CRASH_CAUSE_PROBABLY_OUR_BREAKPOINT;
}

/* Continues the message after the name of the function to blame, if there is one, and gives the hint. */
static void add_cause(const struct wording *wording)
{
    const struct crash_facts *facts = &wording->finding->facts.crash;
    switch (facts->cause) {
    case CRASH_CAUSE_OUR_BREAKPOINT:
    case CRASH_CAUSE_PROBABLY_OUR_BREAKPOINT:
        add_our_breakpoint(wording);
        break;
    case CRASH_CAUSE_UNLOADED_LIBRARY:
        add_unloaded_library(wording);
        break;
    case CRASH_CAUSE_RECURSION:
        add_message(wording, "recurses until the stack overflows");
        add_hint(wording,
                 "Find why the recursion does not end. If it only goes deep, give the thread a larger "
                 "stack (`ulimit -s`, or its attributes).");
        break;
    case CRASH_CAUSE_STACK_OVERFLOW:
        add_message(wording, "overflows the stack");
        add_hint(wording,
                 "Move large local arrays to the heap, or give the thread a larger stack (`ulimit -s`, "
                 "or its attributes).");
        break;
    case CRASH_CAUSE_NULL_POINTER:
        add_null_pointer(wording);
        break;
    case CRASH_CAUSE_SHORT_FILE:
        add_message(wording, "%s a mapping of %s, beyond the end of that file", verb_for_access(wording),
                    catalog_text(wording->catalog, facts->short_file));
        add_hint(wording,
                 "The file shrank while it was mapped, or was never that long. Replace a file that is "
                 "in use by renaming a new one over it, not by rewriting it.");
        break;
    case CRASH_CAUSE_NO_PAGE:
        add_message(wording, "%s 0x%" PRIx64 ", which is mapped but has no page behind it",
                    verb_for_access(wording), wording->finding->address);
        add_hint(wording, "A mapped file has shrunk, or its file system is full (in a container, often "
                          "/dev/shm) or has failed.");
        break;
    case CRASH_CAUSE_UNMAPPED:
    case CRASH_CAUSE_NOT_PERMITTED:
    case CRASH_CAUSE_UNKNOWN_ADDRESS:
        add_wild_pointer(wording);
        break;
    case CRASH_CAUSE_ARITHMETIC:
        add_message(wording, "divides by zero, or has another arithmetic fault");
        add_hint(wording, "Check the divisor at this line.");
        break;
    case CRASH_CAUSE_ILLEGAL_INSTRUCTION:
        add_message(wording, "runs an illegal instruction");
        add_hint(wording,
                 "Either the code was built for a newer processor than this one, or it has reached a "
                 "trap that the compiler put where the program must not get.");
        break;
    case CRASH_CAUSE_BREAKPOINT:
        add_message(wording, "runs a breakpoint instruction");
        add_hint(wording,
                 "This is how some libraries end a process when a check fails. See what it printed last.");
        break;
    }
}

void word_crash(const struct wording *wording)
{
    static const char *const regions[FAULT_REGIONS] = {
        [REGION_MAPPED] = "mapped",     [REGION_UNMAPPED] = "unmapped",
        [REGION_NULL] = "null",         [REGION_STACK_OVERFLOW] = "stack-overflow",
        [REGION_UNLOADED] = "unloaded",
    };
    const struct crash_facts *facts = &wording->finding->facts.crash;
    wording->words->region = regions[facts->region];
    set_title(wording, STACK_MAIN, "It died of %s", text_signal(wording->finding->signal).text);
    if (!is_our_doing(facts->cause))
        add_message(wording, "%s ", stack_culprit(wording->catalog, facts->culprit));
    add_cause(wording);
    if (facts->may_be_in_python_pool)
        add_python_pool_hint(wording);
}
