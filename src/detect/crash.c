/* crash: a fatal fault that neither the heap nor a fork explains. */
#include <inttypes.h>
#include <signal.h>

#include "base/text.h"
#include "detect/detector.h"

static const char *verb(const struct event *event)
{
    return event->flags & CRASH_JUMP ? "jumps to" : event->flags & CRASH_WRITE ? "writes to" : "reads";
}

/* After a wild jump, that is whoever made it. */
static uint32_t faulting_code(const struct catalog *catalog, const struct event *event)
{
    uint32_t caller = stack_caller(catalog, event->stack);
    return event->flags & CRASH_JUMP && caller ? caller : event->stack;
}

static void describe_unloaded(struct analysis *analysis, const struct process *process,
                              struct finding *finding, const struct event *event,
                              const struct mapping *mapping)
{
    struct catalog *catalog = analysis->catalog;
    const char *library = catalog_module_name(catalog, mapping->module);
    finding->library = catalog_module_path(catalog, mapping->module);
    finding->symbol = event->flags & CRASH_JUMP
                          ? frame_name(catalog, stack_frame_id(catalog, event->stack))
                          : variable_name(analysis, process, event->crash.fault_address);
    text_append(&finding->message, "%s %s in %s, which %s had unloaded", verb(event),
                finding->symbol ? finding->symbol : "memory", library,
                stack_culprit(catalog, mapping->unload_stack));
    finding_set_stack(finding, STACK_UNLOAD, mapping->unload_stack, "The library was unloaded");
    finding_set_stack(finding, STACK_LOAD, mapping->load_stack, "It had been loaded");
    finding->hint = must_format(
        "Before the dlclose, take back what still points into %s: callbacks, pthread keys, atexit handlers, "
        "threads and objects with its virtual functions. Or link it with -z nodelete.",
        library);
}

static void describe_other_signal(struct finding *finding, const struct event *event)
{
    bool is_arithmetic = event->crash.signal == SIGFPE;
    text_append(&finding->message, "%s",
                is_arithmetic                   ? "divides by zero, or has another arithmetic fault"
                : event->crash.signal == SIGILL ? "runs an illegal instruction"
                                                : "runs a breakpoint instruction");
    finding->hint = must_copy(
        is_arithmetic ? "Check the divisor at this line."
        : event->crash.signal == SIGILL
            ? "Either the code was built for a newer processor than this one, or it has reached a trap that "
              "the compiler put where the program must not get."
            : "This is how some libraries end a process when a check fails. See what it printed last.");
}

static void describe_access(struct analysis *analysis, const struct process *process, struct finding *finding,
                            const struct event *event)
{
    uint64_t address = event->crash.fault_address;
    const struct mapping *image = space_find_mapping(process->space, address);
    if (event->crash.region == REGION_NULL) {
        text_append(&finding->message, "%s a null pointer",
                    event->flags & CRASH_JUMP    ? "calls"
                    : event->flags & CRASH_WRITE ? "writes through"
                                                 : "reads through");
        if (address)
            text_append(&finding->message, ", at offset %" PRIu64, address);
        finding->hint = must_copy("Find where the pointer came from: a call that failed, a lookup that found "
                                  "nothing, or a field that was never set.");
    } else if (event->crash.message) {
        text_append(&finding->message, "%s a mapping of %s, beyond the end of that file", verb(event),
                    catalog_text(analysis->catalog, event->crash.message));
        finding->hint = must_copy("The file shrank while it was mapped, or was never that long. Replace a "
                                  "file that is in use by renaming a new one over it, not by rewriting it.");
    } else if (event->crash.signal == SIGBUS && event->crash.region == REGION_MAPPED) {
        text_append(&finding->message, "%s 0x%" PRIx64 ", which is mapped but has no page behind it",
                    verb(event), address);
        finding->hint = must_copy("A mapped file has shrunk, or its file system is full (in a container, "
                                  "often /dev/shm) or has failed.");
    } else {
        if (event->flags & CRASH_HAS_ADDRESS)
            text_append(&finding->message, "%s 0x%" PRIx64 ", %s", verb(event), address,
                        event->crash.region == REGION_UNMAPPED
                            ? "where nothing is mapped"
                            : "whose protection or alignment does not allow that");
        else
            text_append(&finding->message, "uses an invalid address or instruction");
        if (image)
            text_append(&finding->message, " (in %s)", catalog_module_name(analysis->catalog, image->module));
        finding->hint =
            must_copy(process->space->heap.is_complete
                          ? "No freed or overrun heap block explains it. The pointer may never have been "
                            "set, or may point into a stack frame, a mapping or a pool that has gone."
                          : "The pointer may be stale, or may never have been set. `heapwarden run` sees the "
                            "history of every block, and can tell if it came from a freed one.");
    }
}

/* A stack may overflow in any function of a recursion, or in whatever that calls. The frames that repeat are
 * the cause. */
static uint32_t find_recursion(const struct catalog *catalog, uint32_t stack, uint64_t *identity)
{
    enum {
        LEAST_REPEATS = 8
    };
    struct map counts = {0};
    uint32_t first = 0, first_python = 0;
    for (uint32_t at = stack; at; at = stack_caller(catalog, at))
        map_put(&counts, stack_frame_id(catalog, at) + 1ULL)->value++;
    for (uint32_t at = stack; (at = stack_skip_runtime(catalog, at)); at = stack_caller(catalog, at)) {
        struct map_entry *count = map_put(&counts, stack_frame_id(catalog, at) + 1ULL);
        const struct frame *frame = stack_frame(catalog, at);
        if (count->value < LEAST_REPEATS)
            continue;
        count->value = 0;
        first = first ? first : at;
        first_python = !first_python && frame->roles & FRAME_PYTHON ? at : first_python;
        *identity +=
            hash_combine(hash_string(catalog_text(catalog, catalog_module(catalog, frame->module)->identity)),
                         frame->module ? frame->offset : 0);
    }
    map_free(&counts);
    return first_python ? first_python : first;
}

static void report_crash(struct analysis *analysis, const struct process *process, const struct event *event)
{
    static const char *const regions[FAULT_REGIONS] = {"mapped", "unmapped", "null", "stack-overflow",
                                                       "unloaded"};
    struct catalog *catalog = analysis->catalog;
    uint64_t identity = 0;
    uint32_t recursion =
        event->crash.region == REGION_STACK_OVERFLOW ? find_recursion(catalog, event->stack, &identity) : 0;
    struct finding *finding = recursion ? finding_begin(analysis, process, FINDING_CRASH, identity)
                                        : finding_begin_at(analysis, process, FINDING_CRASH, event->stack);
    if (!finding)
        return;
    const struct mapping *unloaded = event->crash.region == REGION_UNLOADED
                                         ? space_find_unloaded(process->space, event->crash.fault_address)
                                         : NULL;
    finding->address = event->crash.fault_address;
    finding->region = regions[event->crash.region];
    finding->signal = event->crash.signal;
    finding->message =
        must_format("%s ", stack_culprit(catalog, recursion ? recursion : faulting_code(catalog, event)));
    finding_set_stack(finding, STACK_MAIN, event->stack, "It died of %s",
                      text_signal(event->crash.signal).text);
    if (unloaded) {
        describe_unloaded(analysis, process, finding, event, unloaded);
    } else if (event->crash.region == REGION_STACK_OVERFLOW) {
        text_append(&finding->message, "%s",
                    recursion ? "recurses until the stack overflows" : "overflows the stack");
        finding->hint =
            must_copy(recursion ? "Find why the recursion does not end. If it only goes deep, give the "
                                  "thread a larger stack (`ulimit -s`, or its attributes)."
                                : "Move large local arrays to the heap, or give the thread a larger stack "
                                  "(`ulimit -s`, or its attributes).");
    } else if (event->crash.signal == SIGSEGV || event->crash.signal == SIGBUS) {
        describe_access(analysis, process, finding, event);
        if (!event->crash.message)
            finding_hint_at_pymalloc(analysis, process, finding);
    } else {
        describe_other_signal(finding, event);
    }
    finding_publish(analysis, finding);
}

void detect_crash(struct analysis *analysis, struct process *process, const struct event *event)
{
    /* Several threads may fault at once. After an error in the heap, a bad pointer is one of its
     * consequences. */
    bool has_own_cause =
        event->crash.region >= REGION_STACK_OVERFLOW || event->crash.message || event->crash.signal == SIGFPE;
    if (process->has_crash_finding)
        return;
    if (process->damage.damage.address && process->damage.tid == event->tid)
        detect_damage(analysis, process, &process->damage, event);
    else if (detect_fork_crash(analysis, process, event))
        process->has_crash_finding = true;
    else if (event->flags & CRASH_FAULT && event->flags & CRASH_FATAL &&
             (!process->space->is_heap_broken || has_own_cause))
        report_crash(analysis, process, event);
    process->has_crash_finding |= event->flags & CRASH_FAULT && event->flags & CRASH_FATAL;
}
