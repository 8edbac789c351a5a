#include "trace/stacks/waiting_calls.h"

#include "base/text.h"
#include "examine/threads/seen_threads.h"
#include "model/origin.h"

#define OPENMP_MODULES (MODULE_GNU_OPENMP | MODULE_LLVM_OPENMP)
/* A region is taken to be open for so long after the latest record of the thread that opened it. */
#define REGION_LIFE (100 * MILLISECOND)
/* The next look at the threads waits for so many times as long as this one took. */
#define LOOK_DELAY_FACTOR 10
#define FRUITLESS_LOOK_DELAY_FACTOR 100

/* What a stack says about its thread. */
struct thread_role {
    uint32_t own;    /* the tail that starts at the innermost frame of the user's own, or 0 */
    uint32_t opener; /* the tail that has called the OpenMP runtime, if it has code of the user's own; or 0 */
    bool is_in_openmp;
};

/* A sleeping thread. */
struct sleeper {
    uint32_t tid;
    uint32_t call;     /* its stack beyond the runtime, or 0 if that has no code of the user's own */
    uint64_t switches; /* while these stay the same, it has not run */
};

/* The threads that slept at one moment. Times here are by the clock. */
struct look {
    VEC(struct sleeper) sleepers;
    uint64_t time;
};

struct open_region {
    uint32_t tid, call;
    uint64_t seen_at;
};

struct waiting_calls {
    struct waiting_call_parameters parameters;
    VEC(struct thread_role) roles; /* by stack */
    struct map joined;             /* by a worker's stack and a call */
    struct map shares;             /* by the same: 1 plus whether they have a library in common */
    uint64_t next_look;
};

struct process_calls {
    VEC(struct open_region) regions;
    struct look earlier, latest;
    struct map proved_calls; /* by a worker's stack: the call that two looks have last agreed on */
};

static struct waiting_calls *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_WAITING_CALLS];
}

static struct process_calls *process_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_WAITING_CALLS];
}

static uint64_t pair_key(uint32_t worker, uint32_t call)
{
    return (uint64_t)worker << 32 | call;
}

static struct thread_role role_on_top_of(struct catalog *catalog, uint32_t stack,
                                         struct thread_role of_caller)
{
    struct thread_role role = of_caller;
    if (frame_is_in_own_file(catalog, stack_frame_id(catalog, stack)))
        role.own = stack;
    if (stack_module_flags(catalog, stack) & OPENMP_MODULES && !role.is_in_openmp) {
        role.is_in_openmp = true;
        role.opener = of_caller.own ? stack_caller(catalog, stack) : 0;
    }
    return role;
}

/* A stack's id is higher than its caller's. So the roles are made in that order, each from its caller's, and
 * a new stack costs only its new frames. */
static struct thread_role role_of(struct tracer *tracer, uint32_t stack)
{
    struct waiting_calls *calls = state_of(tracer);
    while (calls->roles.count <= stack) {
        uint32_t next = (uint32_t)calls->roles.count;
        struct thread_role role = {0};
        if (next) {
            assert(stack_caller(tracer->catalog, next) < next);
            role = role_on_top_of(tracer->catalog, next,
                                  calls->roles.items[stack_caller(tracer->catalog, next)]);
        }
        vec_push(&calls->roles, role);
    }
    return calls->roles.items[stack];
}

/* Libraries in common. */

/* Identifies a frame's library: its module, or the directory of its Python file. Returns 0 for code that any
 * two threads may share, which includes the top level of Python's standard library. */
static uint64_t library_of(const struct catalog *catalog, uint32_t stack)
{
    const struct frame *frame = stack_frame(catalog, stack);
    if (!(frame->roles & FRAME_PYTHON)) {
        uint32_t flags = stack_module_flags(catalog, stack);
        return is_runtime_code(flags, frame->roles) || flags & MODULE_INTERPRETER ? 0 : frame->module;
    }
    size_t count;
    const struct symbol *symbol = catalog_known_symbols(catalog, stack_frame_id(catalog, stack), &count);
    const char *file = count ? catalog_text(catalog, symbol->file) : "";
    char *directory = must_format("%.*s", (int)MAX(text_basename(file) - file - 1, 0), file);
    bool is_common = !*directory || text_starts_with(text_basename(directory), "python3");
    uint64_t library = is_common ? 0 : hash_string(directory);
    free(directory);
    return library;
}

static bool waits_in_library_of(struct tracer *tracer, uint32_t call, uint32_t worker)
{
    struct map_entry *cached = map_put(&state_of(tracer)->shares, pair_key(worker, call));
    if (cached->value)
        return cached->value - 1;
    struct catalog *catalog = tracer->catalog;
    struct map libraries = {0};
    for (uint32_t at = worker; at; at = stack_caller(catalog, at))
        if (library_of(catalog, at))
            map_put(&libraries, library_of(catalog, at))->value = true;
    bool is_shared = false;
    uint32_t own = role_of(tracer, call).own;
    for (uint32_t at = call; at != own && !is_shared; at = stack_caller(catalog, at))
        is_shared = library_of(catalog, at) && map_get(&libraries, library_of(catalog, at));
    map_free(&libraries);
    cached->value = 1 + is_shared;
    return is_shared;
}

/* OpenMP's regions. */

/* For a record of a thread that runs code of the user's own. `opener` is 0 outside a region. */
static void note_region(struct process_calls *process, const struct hw_record *record, uint32_t opener)
{
    for (size_t i = process->regions.count; i-- > 0;) {
        const struct open_region *region = &process->regions.items[i];
        if (region->tid == record->tid || record->time > region->seen_at + REGION_LIFE)
            vec_remove_at(&process->regions, i);
    }
    if (opener)
        vec_push(&process->regions, (struct open_region){record->tid, opener, record->time});
}

static uint32_t call_of_open_region(struct tracer *tracer, const struct process_calls *process,
                                    uint32_t worker, uint64_t time)
{
    uint32_t call = 0;
    vec_each(region, &process->regions) {
        if (time > region->seen_at + REGION_LIFE || !waits_in_library_of(tracer, region->call, worker))
            continue;
        if (call && call != region->call)
            return 0;
        call = region->call;
    }
    return call;
}

/* Sleeping threads. */

static uint32_t read_call(struct tracer *tracer, struct tracee *tracee, const struct hw_thread *thread)
{
    struct examined_process *process = &tracee->examined;
    struct target memory = tracee_target(tracer, tracee, thread->tid);
    frame_vec frames = unwind_thread(process, &memory, thread->registers, thread->slots);
    python_calls calls = python_read_thread(process, &memory, thread->thread_pointer);
    uint32_t stack = frames_to_stack(&tracer->examiner, &frames, calls);
    vec_free(&calls);
    vec_free(&frames);
    target_close(&memory);
    return role_of(tracer, stack).own ? stack_skip_runtime(tracer->catalog, stack) : 0;
}

static const struct sleeper *find_unmoved(const struct look *look, const struct hw_thread *thread)
{
    vec_each(sleeper, &look->sleepers)
        if (sleeper->tid == thread->tid && sleeper->switches == thread->switches)
            return sleeper;
    return NULL;
}

static void look_at_threads(struct tracer *tracer, struct tracee *tracee)
{
    struct process_calls *process = process_of(tracee);
    uint64_t cpu_before = clock_read(CLOCK_THREAD_CPUTIME_ID);
    vec_free(&process->earlier.sleepers);
    process->earlier = process->latest;
    process->latest = (struct look){.time = clock_now()};
    bool has_found_call = false;
    hw_thread_vec threads = kernel_list_threads(tracer->kernel, tracee->pid);
    vec_each(thread, &threads) {
        bool is_timed;
        if (thread_wait_kind(thread, &is_timed) != WAIT_FUTEX)
            continue;
        const struct sleeper *unmoved = find_unmoved(&process->earlier, thread);
        uint32_t call = unmoved ? unmoved->call : read_call(tracer, tracee, thread);
        vec_push(&process->latest.sleepers, (struct sleeper){thread->tid, call, thread->switches});
        has_found_call |= call != 0;
    }
    vec_free(&threads);
    uint64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
    uint64_t factor = has_found_call ? LOOK_DELAY_FACTOR : FRUITLESS_LOOK_DELAY_FACTOR;
    state_of(tracer)->next_look = clock_now() + MIN(factor * cost, REGION_LIFE);
}

static bool is_same_call(struct tracer *tracer, uint32_t one, uint32_t other)
{
    return one && other && role_of(tracer, one).own == role_of(tracer, other).own;
}

/* Returns 0 unless exactly one call fits. */
static uint32_t call_in_look(struct tracer *tracer, const struct look *look, uint32_t worker)
{
    uint32_t call = 0;
    vec_each(sleeper, &look->sleepers) {
        if (!sleeper->call || !waits_in_library_of(tracer, sleeper->call, worker))
            continue;
        if (call && !is_same_call(tracer, call, sleeper->call))
            return 0;
        call = sleeper->call;
    }
    return call;
}

/* At the start and the end of a call only one look shows it. That is enough if this very stack has been
 * proved to work for it, and the other look shows no rival. */
static uint32_t call_of_sleeper(struct tracer *tracer, struct tracee *tracee, uint32_t worker, uint64_t time)
{
    struct process_calls *process = process_of(tracee);
    if (time > process->latest.time && clock_now() >= state_of(tracer)->next_look)
        look_at_threads(tracer, tracee);
    bool is_between_looks = process->earlier.time <= time && time <= process->latest.time;
    const struct look *other_look = is_between_looks ? &process->earlier : &(struct look){0};
    uint32_t latest = call_in_look(tracer, &process->latest, worker);
    uint32_t earlier = call_in_look(tracer, other_look, worker);
    if (latest && earlier) {
        if (!is_same_call(tracer, latest, earlier))
            return 0;
        map_put(&process->proved_calls, worker)->value = latest;
        return latest;
    }
    uint32_t proved = (uint32_t)map_get(&process->proved_calls, worker);
    return is_same_call(tracer, proved, latest ? latest : earlier) ? proved : 0;
}

static uint32_t join(struct tracer *tracer, uint32_t worker, uint32_t call)
{
    struct map_entry *cached = map_put(&state_of(tracer)->joined, pair_key(worker, call));
    if (cached->value)
        return (uint32_t)cached->value;
    struct catalog *catalog = tracer->catalog;
    u32_vec frames = {0};
    for (uint32_t at = worker; at; at = stack_caller(catalog, at))
        vec_push(&frames, stack_frame_id(catalog, at));
    uint32_t stack = catalog_add_remark(catalog, call, FRAME_WORKER);
    for (size_t i = frames.count; i-- > 0;)
        stack = catalog_add_call(catalog, stack, frames.items[i]);
    vec_free(&frames);
    cached->value = stack;
    return stack;
}

uint32_t waiting_calls_complete(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                uint32_t stack)
{
    if (!state_of(tracer) || !stack)
        return stack;
    struct process_calls *process = process_of(tracee);
    struct thread_role role = role_of(tracer, stack);
    if (role.own) {
        note_region(process, record, role.opener);
        return stack;
    }
    if (record->tid == record->pid)
        return stack;
    uint32_t call = role.is_in_openmp ? call_of_open_region(tracer, process, stack, record->time) : 0;
    if (!call && state_of(tracer)->parameters.looks_at_threads)
        call = call_of_sleeper(tracer, tracee, stack, record->time);
    return call ? join(tracer, stack, call) : stack;
}

static void forget_program(struct tracee *tracee)
{
    struct process_calls *process = process_of(tracee);
    vec_free(&process->regions);
    vec_free(&process->earlier.sleepers);
    vec_free(&process->latest.sleepers);
    map_free(&process->proved_calls);
}

static void close_caches(struct tracer *tracer)
{
    vec_free(&state_of(tracer)->roles);
    map_free(&state_of(tracer)->joined);
    map_free(&state_of(tracer)->shares);
}

static const struct activity waiting_calls_activity = {
    .id = ACTIVITY_WAITING_CALLS,
    .state_size = sizeof(struct waiting_calls),
    .process_state_size = sizeof(struct process_calls),
    .close = close_caches,
    .forget_program = forget_program,
};

void waiting_calls_add(struct tracer *tracer, struct waiting_call_parameters parameters)
{
    struct waiting_calls *calls = tracer_add_activity(tracer, &waiting_calls_activity);
    calls->parameters = parameters;
}
