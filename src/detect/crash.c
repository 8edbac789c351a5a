/* A crash outside an allocator. It is put down to damage in the heap or to a fork, if one of them explains
 * it. The kind `crash` is for every other fatal fault. */
#include <signal.h>

#include "detect/common_facts.h"
#include "detect/detector.h"

/* A frame that a stack has this often is part of a recursion. */
#define LEAST_RECURSION_DEPTH 8

struct recursion {
    uint32_t stack;    /* from the repeated frame that is best to name; 0 if no frame repeats */
    uint64_t identity; /* the same wherever in the recursion the stack overflows */
};

/* Python frames have no module, and all get the same hash. */
static uint64_t hash_frame(const struct catalog *catalog, const struct frame *frame)
{
    const char *file_identity = catalog_text(catalog, catalog_module(catalog, frame->module)->identity);
    return hash_combine(hash_string(file_identity), frame->module ? frame->offset : 0);
}

/* A stack may overflow in any function of a recursion, or in whatever that calls. The frames that repeat are
 * the cause. The innermost of them is named, or the innermost Python frame if there is one. */
static struct recursion find_recursion(const struct catalog *catalog, uint32_t stack)
{
    struct map repeats = {0}; /* by frame + 1 */
    for (uint32_t at = stack; at; at = stack_caller(catalog, at))
        map_put(&repeats, stack_frame_id(catalog, at) + 1ULL)->value++;

    uint32_t innermost = 0, innermost_python = 0;
    uint64_t identity = 0;
    for (uint32_t at = stack_skip_runtime(catalog, stack); at;
         at = stack_skip_runtime(catalog, stack_caller(catalog, at))) {
        struct map_entry *count = map_put(&repeats, stack_frame_id(catalog, at) + 1ULL);
        if (count->value < LEAST_RECURSION_DEPTH)
            continue;
        /* Each frame is added once, and a sum does not depend on which of them comes first. */
        count->value = 0;
        const struct frame *frame = stack_frame(catalog, at);
        identity += hash_frame(catalog, frame);
        if (!innermost)
            innermost = at;
        if (!innermost_python && frame->roles & FRAME_PYTHON)
            innermost_python = at;
    }
    map_free(&repeats);
    return (struct recursion){innermost_python ? innermost_python : innermost, identity};
}

static enum access_kind access_kind_of(const struct event *crash)
{
    if (crash->flags & CRASH_JUMP)
        return ACCESS_JUMP;
    return crash->flags & CRASH_WRITE ? ACCESS_WRITE : ACCESS_READ;
}

/* After a jump to a bad address, the innermost frame is that address, and its caller is to blame. */
static uint32_t find_faulting_code(const struct catalog *catalog, const struct event *crash)
{
    uint32_t caller = stack_caller(catalog, crash->stack);
    if (crash->flags & CRASH_JUMP && caller)
        return caller;
    return crash->stack;
}

/* For SIGSEGV and SIGBUS. */
static enum crash_cause classify_bad_access(const struct event *crash)
{
    if (crash->crash.region == REGION_NULL)
        return CRASH_CAUSE_NULL_POINTER;
    if (crash->crash.message)
        return CRASH_CAUSE_SHORT_FILE;
    if (crash->crash.signal == SIGBUS && crash->crash.region == REGION_MAPPED)
        return CRASH_CAUSE_NO_PAGE;
    if (!(crash->flags & CRASH_HAS_ADDRESS))
        return CRASH_CAUSE_UNKNOWN_ADDRESS;
    return crash->crash.region == REGION_UNMAPPED ? CRASH_CAUSE_UNMAPPED : CRASH_CAUSE_NOT_PERMITTED;
}

static void add_bad_access(const struct analysis *analysis, const struct process *process,
                           struct finding *finding, const struct event *crash)
{
    struct crash_facts *facts = &finding->facts.crash;
    const struct mapping *image = space_find_mapping(process->space, crash->crash.fault_address);
    facts->cause = classify_bad_access(crash);
    facts->short_file = crash->crash.message;
    facts->module = image ? image->module : 0;
    facts->is_history_complete = process->space->heap.is_complete;
    facts->may_be_in_python_pool =
        crash_cause_is_bad_pointer(facts->cause) && may_use_python_pools(analysis->model, process, crash);
}

static void add_unloaded_library(const struct analysis *analysis, const struct process *process,
                                 struct finding *finding, const struct mapping *library)
{
    finding->facts.crash.cause = CRASH_CAUSE_UNLOADED_LIBRARY;
    finding->library = library->module;
    finding->stacks[STACK_UNLOAD].stack = library->unload_stack;
    finding->stacks[STACK_LOAD].stack = library->load_stack;
    if (finding->facts.crash.access != ACCESS_JUMP)
        finding->variable = variable_at(analysis->catalog, process, finding->address);
}

static void add_cause(const struct analysis *analysis, const struct process *process, struct finding *finding,
                      const struct event *crash, bool is_recursion)
{
    struct crash_facts *facts = &finding->facts.crash;
    uint32_t signal = crash->crash.signal;
    const struct mapping *unloaded = NULL;
    if (crash->crash.region == REGION_UNLOADED)
        unloaded = space_find_unloaded(process->space, crash->crash.fault_address);

    if (crash->flags & CRASH_AT_OUR_BREAKPOINT)
        facts->cause = CRASH_CAUSE_OUR_BREAKPOINT;
    else if (crash->flags & CRASH_MAY_BE_OUR_BREAKPOINT)
        facts->cause = CRASH_CAUSE_PROBABLY_OUR_BREAKPOINT;
    else if (unloaded)
        add_unloaded_library(analysis, process, finding, unloaded);
    else if (is_recursion)
        facts->cause = CRASH_CAUSE_RECURSION;
    else if (crash->crash.region == REGION_STACK_OVERFLOW)
        facts->cause = CRASH_CAUSE_STACK_OVERFLOW;
    else if (signal == SIGSEGV || signal == SIGBUS)
        add_bad_access(analysis, process, finding, crash);
    else if (signal == SIGFPE)
        facts->cause = CRASH_CAUSE_ARITHMETIC;
    else if (signal == SIGILL)
        facts->cause = CRASH_CAUSE_ILLEGAL_INSTRUCTION;
    else
        facts->cause = CRASH_CAUSE_BREAKPOINT;
}

static void report_crash(struct analysis *analysis, const struct process *process, const struct event *crash)
{
    struct recursion recursion = {0};
    if (crash->crash.region == REGION_STACK_OVERFLOW)
        recursion = find_recursion(analysis->catalog, crash->stack);
    uint64_t identity =
        recursion.stack ? recursion.identity : analysis_identity_of_stack(analysis, crash->stack);
    struct finding *finding = finding_begin(analysis, process, FINDING_CRASH, identity);
    if (!finding)
        return;
    finding->address = crash->crash.fault_address;
    finding->signal = crash->crash.signal;
    finding->stacks[STACK_MAIN].stack = crash->stack;

    struct crash_facts *facts = &finding->facts.crash;
    facts->access = access_kind_of(crash);
    facts->region = crash->crash.region;
    facts->culprit = recursion.stack ? recursion.stack : find_faulting_code(analysis->catalog, crash);
    add_cause(analysis, process, finding, crash, recursion.stack != 0);
    finding_publish(analysis, finding, FACTS_CRASH);
}

/* After an error in the heap has been reported, a bad pointer is most likely one of its consequences. */
static bool may_follow_from_heap_error(const struct process *process, const struct event *crash)
{
    enum fault_region region = crash->crash.region;
    bool has_own_region = region == REGION_STACK_OVERFLOW || region == REGION_UNLOADED;
    bool is_short_file = crash->crash.message != 0;
    bool has_own_cause = has_own_region || is_short_file || crash->crash.signal == SIGFPE;
    return process->space->is_heap_broken && !has_own_cause;
}

void detect_crash(struct analysis *analysis, struct process *process, const struct event *crash)
{
    /* Several threads may fault at once, and a process dies only once. */
    if (process->has_crash_finding)
        return;
    bool is_fatal_fault = crash->flags & CRASH_FAULT && crash->flags & CRASH_FATAL;
    if (is_fatal_fault)
        process->has_crash_finding = true;

    /* Whatever else is wrong in the process, it must not be blamed for a death that is our doing. */
    if (crash->flags & CRASH_BY_HEAPWARDEN) {
        report_crash(analysis, process, crash);
        return;
    }
    if (detect_damage_behind_crash(analysis, process, crash))
        return;
    if (detect_fork_crash(analysis, process, crash) || detect_abort(analysis, process, crash))
        process->has_crash_finding = true;
    else if (is_fatal_fault && !may_follow_from_heap_error(process, crash))
        report_crash(analysis, process, crash);
}
