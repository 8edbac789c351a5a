#include "trace/devices/steps.h"

#include "base/text.h"
#include "model/event.h"
#include "model/stack.h"
#include "python.h"

/* What a stack says by itself. */
struct place {
    uint32_t trimmed;    /* without the pool's own frames */
    uint32_t outer_call; /* 0 if it has no Python frame */
    uint32_t waiting;    /* from a step function that waits for other threads, or 0 */
    bool is_inside_step;
    bool may_be_cut; /* it has so many Python frames that its outer call may be missing */
};

/* The outer call of a device's latest block. */
struct latest_call {
    uint32_t stack;
    bool is_inside_step;
    bool is_unknown;
};

void steps_free(struct steps *steps)
{
    map_free_with_values(&steps->places);
    map_free(&steps->joined);
    map_free_with_values(&steps->latest_calls);
}

/* Returns NULL if the Python frame is in none. */
static const struct step_function *find_step_function(const struct step_question *question, uint32_t frame)
{
    size_t count;
    const struct symbol *symbol = catalog_known_symbols(question->catalog, frame, &count);
    if (!count)
        return NULL;
    const char *file = catalog_text(question->catalog, symbol->file);
    /* From Python 3.11, the name has its class before it. */
    const char *name = catalog_text(question->catalog, symbol->function);
    const char *last_dot = strrchr(name, '.');
    if (last_dot)
        name = last_dot + 1;
    for (const struct step_function *function = question->pool->step_functions; function->name; function++)
        if (!strcmp(name, function->name) && text_ends_with(file, function->file_ending))
            return function;
    return NULL;
}

static bool is_in_library(const struct catalog *catalog, uint32_t stack, const char *library)
{
    return library &&
           text_starts_with(catalog_module_name(catalog, stack_frame(catalog, stack)->module), library);
}

/* Whether it is one of the native frames through which Python code calls the pool. */
static bool is_between_python_and_pool(const struct step_question *question, uint32_t stack)
{
    const struct device_pool *pool = question->pool;
    if (stack_frame(question->catalog, stack)->roles & FRAME_PYTHON)
        return false;
    if (stack_module_flags(question->catalog, stack) & MODULE_INTERPRETER)
        return true;
    for (size_t i = 0; i < COUNT_OF(pool->framework_libraries); i++)
        if (is_in_library(question->catalog, stack, pool->framework_libraries[i]))
            return true;
    return false;
}

static uint32_t trim(const struct step_question *question, uint32_t stack, bool has_python)
{
    for (; stack_caller(question->catalog, stack); stack = stack_caller(question->catalog, stack)) {
        bool is_in_pool = is_in_library(question->catalog, stack, question->pool->library);
        if (!is_in_pool && !(has_python && is_between_python_and_pool(question, stack)))
            break;
    }
    return stack;
}

static bool is_top_level(const struct catalog *catalog, uint32_t frame)
{
    size_t count;
    const struct symbol *symbol = catalog_known_symbols(catalog, frame, &count);
    return count && !strcmp(catalog_text(catalog, symbol->function), "<module>");
}

static struct place find_place(const struct step_question *question, uint32_t stack)
{
    const struct catalog *catalog = question->catalog;
    uint32_t at = stack_find_role(catalog, stack, FRAME_PYTHON);
    struct place place = {.trimmed = trim(question, stack, at != 0), .outer_call = at};
    for (size_t depth = 1; at; depth++) {
        uint32_t frame = stack_frame_id(catalog, at);
        const struct step_function *function = find_step_function(question, frame);
        at = stack_find_role(catalog, stack_caller(catalog, at), FRAME_PYTHON);
        /* One of the frames that BPF takes may only mark where the interpreter was entered. */
        place.may_be_cut = depth >= HW_PYTHON_FRAMES - 1 && !is_top_level(catalog, frame);
        place.is_inside_step |= function != NULL;
        if (function && at)
            place.outer_call = at;
        if (function && function->waits_for_threads)
            place.waiting = at;
    }
    return place;
}

static struct place place_of(struct steps *steps, const struct step_question *question, uint32_t stack)
{
    struct map_entry *cached = map_put(&steps->places, stack + 1ULL);
    if (!cached->pointer) {
        struct place *place = must_alloc(sizeof(*place));
        *place = find_place(question, stack);
        cached->pointer = place;
    }
    return *(const struct place *)cached->pointer;
}

static uint32_t join_stacks(struct steps *steps, struct catalog *catalog, uint32_t outer, uint32_t inner)
{
    struct map_entry *cached = map_put(&steps->joined, (uint64_t)outer << 32 | inner);
    if (cached->value)
        return (uint32_t)cached->value;
    u32_vec frames = {0};
    for (; inner; inner = stack_caller(catalog, inner))
        vec_push(&frames, stack_frame_id(catalog, inner));
    for (size_t left = frames.count; left > 0; left--)
        outer = catalog_add_call(catalog, outer, frames.items[left - 1]);
    vec_free(&frames);
    cached->value = outer;
    return outer;
}

uint32_t steps_complete_stack(struct steps *steps, struct step_question question)
{
    struct place place = place_of(steps, &question, question.stack);
    bool works_for_another = !place.outer_call && steps->waiting_stack && steps->waiting_tid != question.tid;
    if (works_for_another && place.trimmed)
        return join_stacks(steps, question.catalog, steps->waiting_stack, place.trimmed);
    return place.trimmed;
}

/* Within a step function, a call that is not known is taken for the same as its neighbours. Otherwise each
 * layer of a deep model would look like a step. */
static bool begins_new_call(struct steps *steps, uint32_t device, struct latest_call call)
{
    struct map_entry *entry = map_put(&steps->latest_calls, device);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(call));
    struct latest_call *latest = entry->pointer;
    bool are_both_inside = call.is_inside_step && latest->is_inside_step;
    bool is_same =
        call.stack == latest->stack || (are_both_inside && (call.is_unknown || latest->is_unknown));
    *latest = call;
    return !is_same;
}

struct step_place steps_place_block(struct steps *steps, struct step_question question, uint32_t device)
{
    struct step_place result = {.stack = steps_complete_stack(steps, question)};
    struct place place = place_of(steps, &question, question.stack);
    if (place.waiting || question.tid == steps->waiting_tid) {
        steps->waiting_tid = question.tid;
        steps->waiting_stack = place.waiting;
    }
    /* In a Python program, a thread without Python frames runs a backward pass or a graph. */
    bool is_of_framework = !place.outer_call && question.is_in_python;
    if (place.is_inside_step || is_of_framework)
        result.flags |= DEVICE_INSIDE_STEP;

    uint32_t outer_call = place.outer_call || is_of_framework ? place.outer_call : place.trimmed;
    struct latest_call call = {outer_call, place.is_inside_step,
                               .is_unknown = place.may_be_cut && !place.waiting};
    if (begins_new_call(steps, device, call))
        result.flags |= DEVICE_NEW_CALL;
    return result;
}
