#include "trace/probing/delayed_start.h"

#include "base/text.h"
#include "examine/python/python_runtime.h"
#include "trace/probing/heap_probes.h"

/* Imports count as done once no main thread has been in one for so long. */
#define TIME_WITHOUT_IMPORTS (500 * MILLISECOND)
#define IMPORT_CHECK_INTERVAL (50 * MILLISECOND)
/* Every import runs through the functions of this file. */
#define IMPORT_MACHINERY "<frozen importlib._bootstrap>"

/* The times are the session's. */
struct delayed_start {
    struct heap_start start;
    bool has_started;
    uint64_t next_import_check;
    uint64_t last_import; /* the latest check that has not found the imports done */
};

static struct delayed_start *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_DELAYED_START];
}

static uint64_t main_thread_pointer(const struct tracer *tracer, uint32_t pid)
{
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, pid);
    uint64_t thread_pointer = 0;
    vec_each(thread, &threads)
        if (thread->tid == pid)
            thread_pointer = thread->thread_pointer;
    vec_free(&threads);
    return thread_pointer;
}

static bool is_importing(struct tracer *tracer, struct tracee *tracee)
{
    struct target memory = tracee_target(tracer, tracee, tracee->pid);
    python_calls calls =
        python_read_thread(&tracee->examined, &memory, main_thread_pointer(tracer, tracee->pid));
    target_close(&memory);
    bool is_found = false;
    vec_each(call, &calls) {
        size_t count;
        const struct symbol *symbol = catalog_known_symbols(tracer->catalog, call->frame, &count);
        if (count && !strcmp(catalog_text(tracer->catalog, symbol->file), IMPORT_MACHINERY))
            is_found = true;
    }
    vec_free(&calls);
    return is_found;
}

/* A command may be a shell script that runs Python later, so without any Python the answer is no. */
static bool is_python_outside_imports(struct tracer *tracer)
{
    bool has_python = false;
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        uint32_t python = tracee->is_traced ? tracee_find_python(tracer, tracee) : 0;
        if (!python)
            continue;
        if (python == HW_PYTHON_PENDING || is_importing(tracer, tracee))
            return false;
        has_python = true;
    }
    return has_python;
}

static bool are_imports_done(struct tracer *tracer)
{
    struct delayed_start *state = state_of(tracer);
    uint64_t now = tracer_now(tracer);
    if (now < state->next_import_check)
        return false;
    state->next_import_check = now + IMPORT_CHECK_INTERVAL;
    if (!is_python_outside_imports(tracer))
        state->last_import = now;
    return now >= state->last_import + TIME_WITHOUT_IMPORTS;
}

static bool is_start_due(struct tracer *tracer)
{
    const struct heap_start *start = &state_of(tracer)->start;
    if (start->kind == HEAP_START_AFTER_IMPORTS)
        return are_imports_done(tracer);
    return start->kind == HEAP_START_AFTER_TIME && tracer_now(tracer) >= start->delay;
}

static void start_if_due(struct tracer *tracer)
{
    struct delayed_start *state = state_of(tracer);
    if (state->has_started || !is_start_due(tracer))
        return;
    state->has_started = true;
    heap_probes_start(tracer);
    emit_blind_spot(&tracer->emitter,
                    "allocations and frees are followed from here on; those of the first %.1f s are unseen",
                    (double)tracer_now(tracer) / SECOND);
}

static void note_if_light(struct tracer *tracer)
{
    if (state_of(tracer)->start.kind == HEAP_START_NEVER)
        emit_expected_blind_spot(
            &tracer->emitter, BLIND_SPOT_OTHER,
            "--light follows no allocation or free, so a bad free or a stray write shows "
            "only if the process dies of it");
}

static void note_if_never_started(struct tracer *tracer)
{
    const struct delayed_start *state = state_of(tracer);
    if (state->has_started || state->start.kind == HEAP_START_NEVER)
        return;
    const char *reason = state->start.kind == HEAP_START_AFTER_TIME
                             ? "the time of --start-after had not come"
                             : "no Python had been outside its imports for half a second";
    emit_blind_spot(&tracer->emitter, "allocations and frees were never followed, since %s", reason);
}

static const struct activity delayed_start_activity = {
    .id = ACTIVITY_DELAYED_START,
    .state_size = sizeof(struct delayed_start),
    .begin = note_if_light,
    .caught_up = start_if_due,
    .before_stop = note_if_never_started,
};

void delayed_start_add(struct tracer *tracer, struct heap_start start)
{
    assert(start.kind != HEAP_START_AT_ONCE);
    heap_probes_leave_out(tracer);
    struct delayed_start *state = tracer_add_activity(tracer, &delayed_start_activity);
    state->start = start;
}
