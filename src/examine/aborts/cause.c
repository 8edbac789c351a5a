#include "examine/aborts/cause.h"

#include <signal.h>

#include "base/text.h"
#include "examine/aborts/texts.h"
#include "model/stack.h"

/* The machinery lies within so many frames, even with a handler of the program's own in between. */
#define FRAMES_SEARCHED 40
#define OPENMP_DUPLICATE_LIBRARY 15

enum sign {
    SIGN_ABORT,
    SIGN_RAISE,
    SIGN_ASSERT,
    SIGN_LIBSTDCXX_ASSERT,
    SIGN_LIBCXX_ASSERT,
    SIGN_FORTIFY,
    SIGN_STACK_CHECK,
    SIGN_TERMINATE,
    SIGN_THROW,
    SIGN_RETHROW,
    SIGN_RETHROW_POINTER,
    SIGN_NO_THROW, /* the unwinder has met a function that may not throw */
    SIGN_THREAD_EXIT,
    SIGN_JOINABLE_THREAD,
    SIGN_PURE_VIRTUAL,
    SIGN_RUST_HOOK, /* its caller has the panic's message */
    SIGN_RUST_PANIC,
    SIGN_RUST_NO_MEMORY,
    SIGN_PYTHON,           /* the message is its first argument */
    SIGN_PYTHON_WITH_NAME, /* the name of a function comes before the message */
    SIGN_PYTHON_OTHER,
    SIGNS,
};

/* The patterns are those of text_matches(), and the first that fits counts. Rust's names are matched in
 * parts, which differ from release to release. */
static const struct {
    const char *pattern;
    enum sign sign;
} signs_by_name[] = {
    {"^abort$", SIGN_ABORT},
    {"^__GI_abort$", SIGN_ABORT},
    {"^raise$", SIGN_RAISE},
    {"^__GI_raise$", SIGN_RAISE},
    {"^gsignal$", SIGN_RAISE},
    {"^kill$", SIGN_RAISE},
    {"^__GI_kill$", SIGN_RAISE},
    {"^pthread_kill$", SIGN_RAISE},
    {"^__pthread_kill", SIGN_RAISE},
    {"^tgkill$", SIGN_RAISE},
    {"^std::*::abort_internal", SIGN_ABORT},
    {"^std::process::abort", SIGN_ABORT},
    {"^__*assert_fail$", SIGN_ASSERT},
    {"^std::__glibcxx_assert_fail", SIGN_LIBSTDCXX_ASSERT},
    {"^std::*__libcpp_verbose_abort", SIGN_LIBCXX_ASSERT},
    {"^__stack_chk_fail", SIGN_STACK_CHECK},
    {"^__*chk_fail$", SIGN_FORTIFY},
    {"^__*fortify_fail", SIGN_FORTIFY},
    {"^std::terminate()", SIGN_TERMINATE},
    {"^std::__terminate(", SIGN_TERMINATE},
    {"^__cxxabiv1::__terminate(", SIGN_TERMINATE},
    {"^__cxa_throw", SIGN_THROW},
    {"^__cxa_rethrow$", SIGN_RETHROW},
    {"^__cxa_rethrow.", SIGN_RETHROW},
    {"^std::rethrow_exception(", SIGN_RETHROW_POINTER},
    {"^__gxx_personality_v0", SIGN_NO_THROW},
    {"^__cxa_call_terminate", SIGN_NO_THROW},
    {"^__clang_call_terminate", SIGN_NO_THROW},
    {"^_Unwind_Resume$", SIGN_NO_THROW},
    {"^_Unwind_ForcedUnwind$", SIGN_THREAD_EXIT},
    {"^__*pthread_unwind$", SIGN_THREAD_EXIT},
    {"^pthread_exit$", SIGN_THREAD_EXIT},
    {"^std::*thread::~thread()", SIGN_JOINABLE_THREAD},
    {"^std::*thread::operator=(", SIGN_JOINABLE_THREAD},
    {"^__cxa_pure_virtual", SIGN_PURE_VIRTUAL},
    {"^__cxa_deleted_virtual", SIGN_PURE_VIRTUAL},
    {"std*panicking*panic_with_hook", SIGN_RUST_HOOK},
    {"rust_begin_unwind", SIGN_RUST_PANIC},
    {"core*panicking*panic", SIGN_RUST_PANIC},
    {"std*panicking*begin_panic", SIGN_RUST_PANIC},
    {"alloc*handle_alloc_error", SIGN_RUST_NO_MEMORY},
    {"^Py_FatalError$", SIGN_PYTHON},
    {"^_Py_FatalErrorFunc$", SIGN_PYTHON_WITH_NAME},
    {"^_Py_FatalErrorFormat$", SIGN_PYTHON_WITH_NAME},
    {"^_Py_FatalRefcountErrorFunc$", SIGN_PYTHON_WITH_NAME},
    {"^Py_ExitStatusException$", SIGN_PYTHON_OTHER},
};

/* What the names on the stack have shown. */
struct reading {
    struct examined_process *process;
    const struct abort_scene *scene;
    bool has[SIGNS];
    const struct walked_frame *caller_of[SIGNS]; /* of the outermost frame with that sign, or NULL */
    uint32_t stack;                              /* from where the machinery was entered */
    bool is_in_parallel_region;
};

static struct catalog *catalog_of(const struct reading *reading)
{
    return reading->process->examiner->catalog;
}

/* Returns SIGNS for a function that is none. */
static enum sign sign_of(const char *function)
{
    for (size_t i = 0; i < COUNT_OF(signs_by_name); i++)
        if (text_matches(function, signs_by_name[i].pattern))
            return signs_by_name[i].sign;
    return SIGNS;
}

static bool is_openmp_library(uint32_t module_flags)
{
    return module_flags & (MODULE_GNU_OPENMP | MODULE_LLVM_OPENMP) && !(module_flags & MODULE_PROGRAM);
}

/* These are called in a correct program too, and are signs only if they have called std::terminate(). */
static bool needs_terminate(enum sign sign)
{
    return sign == SIGN_JOINABLE_THREAD || sign == SIGN_THREAD_EXIT;
}

/* `caller` is the frame that has called the stack's first, or NULL. Returns whether that one is machinery. A
 * function that only has a sign inlined is not. */
static bool read_frame(struct reading *reading, uint32_t stack, const struct walked_frame *caller)
{
    struct catalog *catalog = catalog_of(reading);
    size_t count;
    const struct symbol *symbols = catalog_symbols(catalog, stack_frame_id(catalog, stack), &count);
    bool is_machinery = false;
    for (size_t i = 0; i < count; i++) {
        const char *function = catalog_text(catalog, symbols[i].function);
        if (strstr(function, "._omp_fn.") || strstr(function, ".omp_outlined"))
            reading->is_in_parallel_region = true;
        enum sign sign = sign_of(function);
        bool has_terminated = reading->has[SIGN_TERMINATE] || reading->has[SIGN_NO_THROW];
        if (sign == SIGNS || (needs_terminate(sign) && !has_terminated))
            continue;
        reading->has[sign] = true;
        reading->caller_of[sign] = caller;
        is_machinery = i + 1 == count;
    }
    return is_machinery;
}

static void read_stack(struct reading *reading, uint32_t whole_stack)
{
    struct catalog *catalog = catalog_of(reading);
    const frame_vec *frames = &reading->scene->frames;
    size_t index = 0;
    reading->stack = whole_stack;
    for (uint32_t at = whole_stack; at && index < FRAMES_SEARCHED; at = stack_caller(catalog, at)) {
        const struct frame *frame = stack_frame(catalog, at);
        if (frame->roles & FRAME_PYTHON)
            continue;
        index++;
        uint32_t flags = stack_module_flags(catalog, at);
        if (is_openmp_library(flags))
            reading->is_in_parallel_region = true;
        if (!read_frame(reading, at, index < frames->count ? &frames->items[index] : NULL))
            continue;
        /* The last frame of the machinery says what happened, but must not pass for the user's code. */
        bool can_be_shown = is_runtime_code(flags, frame->roles) || flags & MODULE_INTERPRETER;
        reading->stack = can_be_shown || !stack_caller(catalog, at) ? at : stack_caller(catalog, at);
    }
}

/* The cause. */

static bool has_throw_on_stack(const struct reading *reading)
{
    return reading->has[SIGN_THROW] || reading->has[SIGN_RETHROW] || reading->has[SIGN_RETHROW_POINTER];
}

/* An exception that was only found by a search counts if the stack shows that one is under way. */
static bool has_exception(const struct reading *reading)
{
    const struct thrown_exception *exception = &reading->scene->exception;
    bool is_under_way = has_throw_on_stack(reading) || reading->has[SIGN_NO_THROW];
    return exception->block && (exception->is_certain || is_under_way);
}

/* Returns ABORT_PLAIN if the C++ runtime has no part in it. */
static enum abort_cause classify_terminate(const struct reading *reading)
{
    const bool *has = reading->has;
    if (has[SIGN_PURE_VIRTUAL])
        return ABORT_PURE_VIRTUAL;
    if (has[SIGN_JOINABLE_THREAD])
        return ABORT_JOINABLE_THREAD;
    if (has[SIGN_THREAD_EXIT])
        return ABORT_THREAD_EXIT;
    if (has[SIGN_RETHROW] && !has[SIGN_NO_THROW] && !has_exception(reading))
        return ABORT_EMPTY_RETHROW;
    if (!has[SIGN_NO_THROW] && !has_throw_on_stack(reading))
        return has[SIGN_TERMINATE] ? ABORT_TERMINATE : ABORT_PLAIN;
    if (reading->is_in_parallel_region)
        return ABORT_LEAVES_PARALLEL_REGION;
    return has[SIGN_NO_THROW] ? ABORT_LEAVES_NOEXCEPT : ABORT_UNCAUGHT;
}

/* Whether abort() was called by libc itself, which prints a message first. */
static bool is_called_by_libc(const frame_vec *frames)
{
    for (size_t i = 0; i + 1 < frames->count && frame_is_runtime(&frames->items[i]); i++) {
        const struct walked_frame *caller = &frames->items[i + 1];
        if (frames->items[i].roles & FRAME_ABORT)
            return caller->file == frames->items[i].file && frame_is_runtime(caller);
    }
    return false;
}

/* A terminate handler may itself panic or fail an assertion, so the C++ runtime comes first. */
static enum abort_cause classify(const struct reading *reading)
{
    const bool *has = reading->has;
    enum abort_cause of_terminate = classify_terminate(reading);
    if (of_terminate != ABORT_PLAIN)
        return of_terminate;
    if (has[SIGN_RUST_NO_MEMORY])
        return ABORT_RUST_NO_MEMORY;
    if (has[SIGN_RUST_PANIC] || has[SIGN_RUST_HOOK])
        return ABORT_RUST_PANIC;
    if (has[SIGN_PYTHON] || has[SIGN_PYTHON_WITH_NAME] || has[SIGN_PYTHON_OTHER])
        return ABORT_PYTHON_FATAL;
    if (has[SIGN_ASSERT] || has[SIGN_LIBSTDCXX_ASSERT] || has[SIGN_LIBCXX_ASSERT])
        return ABORT_ASSERTION;
    if (has[SIGN_STACK_CHECK])
        return ABORT_STACK_CHECK;
    if (has[SIGN_FORTIFY])
        return ABORT_FORTIFY;
    if (reading->scene->openmp_error)
        return reading->scene->openmp_error == OPENMP_DUPLICATE_LIBRARY ? ABORT_SECOND_OPENMP
                                                                        : ABORT_OPENMP_ERROR;
    if (reading->scene->libc_message && is_called_by_libc(&reading->scene->frames))
        return ABORT_LIBC;
    return has[SIGN_ABORT] ? ABORT_PLAIN : ABORT_RAISED;
}

/* The message. These functions return a text from malloc, or NULL. */

static char *argument_of(const struct reading *reading, enum sign sign, size_t index)
{
    const struct walked_frame *caller = reading->caller_of[sign];
    return caller ? abort_text_of_argument(reading->process->examiner->modules, caller, index) : NULL;
}

/* glibc prints "program: file:line: function: Assertion `CONDITION' failed." */
static char *condition_in_message(const char *message)
{
    static const char opening[] = "Assertion `";
    const char *start = message ? strstr(message, opening) : NULL;
    const char *end = start ? strrchr(start, '\'') : NULL;
    if (!end)
        return NULL;
    start += strlen(opening);
    return must_format("%.*s", (int)(end - start), start);
}

static char *failed_condition(const struct reading *reading)
{
    const size_t libstdcxx_condition = 3; /* behind the file, the line and the function */
    if (reading->has[SIGN_LIBSTDCXX_ASSERT])
        return argument_of(reading, SIGN_LIBSTDCXX_ASSERT, libstdcxx_condition);
    if (reading->has[SIGN_LIBCXX_ASSERT]) {
        /* Its format is "%s" with the whole message, or has the file and the line before the condition. */
        char *condition = argument_of(reading, SIGN_LIBCXX_ASSERT, libstdcxx_condition);
        return condition ? condition : argument_of(reading, SIGN_LIBCXX_ASSERT, 1);
    }
    char *condition = condition_in_message(reading->scene->libc_message);
    return condition ? condition : argument_of(reading, SIGN_ASSERT, 0);
}

/* The function that calls the hook keeps the panic's payload in its frame. */
static char *panic_message(const struct reading *reading)
{
    const struct walked_frame *owner = reading->caller_of[SIGN_RUST_HOOK];
    const frame_vec *frames = &reading->scene->frames;
    if (!owner || owner == &frames->items[frames->count - 1])
        return NULL;
    vec_each(slice, &reading->scene->slices)
        if (slice->slot >= owner->sp && slice->slot < owner[1].sp && !text_ends_with(slice->text, ".rs"))
            return must_copy(slice->text);
    return NULL;
}

static char *python_message(const struct reading *reading)
{
    if (!reading->has[SIGN_PYTHON_WITH_NAME])
        return argument_of(reading, SIGN_PYTHON, 0);
    char *function = argument_of(reading, SIGN_PYTHON_WITH_NAME, 0);
    char *text = argument_of(reading, SIGN_PYTHON_WITH_NAME, 1);
    char *message = NULL;
    if (text)
        message = function ? must_format("%s: %s", function, text) : must_copy(text);
    free(function);
    free(text);
    return message;
}

static char *message_of(const struct reading *reading, enum abort_cause cause)
{
    const struct abort_scene *scene = reading->scene;
    switch (cause) {
    case ABORT_ASSERTION:
        return failed_condition(reading);
    case ABORT_RUST_PANIC:
        return panic_message(reading);
    case ABORT_PYTHON_FATAL:
        return python_message(reading);
    case ABORT_FORTIFY:
    case ABORT_STACK_CHECK:
    case ABORT_LIBC:
        return scene->libc_message ? must_copy(scene->libc_message) : NULL;
    case ABORT_SECOND_OPENMP:
    case ABORT_OPENMP_ERROR:
        return must_format("OMP: Error #%u", scene->openmp_error);
    default:
        return NULL;
    }
}

/* The events. */

static uint32_t keep_text(const struct reading *reading, char *text)
{
    uint32_t id = catalog_add_text(catalog_of(reading), text);
    free(text);
    return id;
}

/* The name is the target's text, so the parsing helper demangles it. Any file will do for that question. */
static char *name_of_type(const struct reading *reading, const char *mangled)
{
    const struct examined_process *process = reading->process;
    char *name = NULL;
    if (process->image.parts.count)
        name = parser_type_name(process->examiner->modules->parser,
                                module_file_source(process->image.parts.items[0].file), mangled);
    return name ? name : must_copy(mangled);
}

static void add_exception(const struct reading *reading, struct event *abort, event_vec *events)
{
    const struct thrown_exception *exception = &reading->scene->exception;
    abort->abort.exception = exception->block;
    abort->abort.message = catalog_add_text(catalog_of(reading), exception->text);
    if (exception->is_text_guessed)
        abort->flags |= ABORT_TEXT_GUESSED;
    uint32_t type = keep_text(reading, name_of_type(reading, exception->mangled_type));
    vec_push(events, (struct event){.type = EVENT_EXCEPTION_TYPE, .note.text = type});
}

/* Returns the name of a module that is linked with the library, as a text; or 0. */
static uint32_t find_user_of(const struct reading *reading, const struct module_file *library)
{
    const char *soname = library->binary->file->soname;
    vec_each(module, &reading->process->image.parts) {
        vec_each(needed, &module->file->binary->file->needed) {
            bool is_by_soname = soname && strcmp(*needed, soname) == 0;
            if (is_by_soname || strcmp(*needed, text_basename(library->path)) == 0)
                return catalog_add_text(catalog_of(reading), module->file->path);
        }
    }
    return 0;
}

static void add_openmp_copy(const struct reading *reading, const struct module_file *copy, event_vec *events)
{
    vec_push(events,
             (struct event){.type = EVENT_OPENMP_COPY,
                            .openmp_copy = {.module = copy->id, .user = find_user_of(reading, copy)}});
}

/* The copy that has refused to start comes first. */
static void add_openmp_copies(const struct reading *reading, event_vec *events)
{
    const struct module_file *refusing = NULL;
    vec_each(frame, &reading->scene->frames)
        if (!refusing && frame->file && frame->file->binary->flags & MODULE_LLVM_OPENMP)
            refusing = frame->file;
    assert(refusing);
    add_openmp_copy(reading, refusing, events);
    vec_each(module, &reading->process->image.parts) {
        bool is_copy = module->file->binary->flags & MODULE_LLVM_OPENMP && !module->is_later_part;
        if (is_copy && module->file != refusing)
            add_openmp_copy(reading, module->file, events);
    }
}

/* A signal from outside may have a handler that aborts, and the code that it has interrupted is innocent.
 * Returns the stack without that code. */
static uint32_t cut_at_signal_frame(struct catalog *catalog, uint32_t stack)
{
    uint32_t signal_frame = stack_find_role(catalog, stack, FRAME_SIGNAL);
    if (!signal_frame)
        return stack;
    u32_vec frames = {0};
    for (; stack != stack_caller(catalog, signal_frame); stack = stack_caller(catalog, stack))
        vec_push(&frames, stack_frame_id(catalog, stack));
    stack = catalog_add_stack(catalog, frames.items, frames.count);
    vec_free(&frames);
    return stack;
}

/* A copy that lies beside the user's library must not pass for the user's code. */
static uint32_t skip_openmp(const struct catalog *catalog, uint32_t whole_stack)
{
    uint32_t stack = stack_skip_runtime(catalog, whole_stack);
    while (stack && is_openmp_library(stack_module_flags(catalog, stack)))
        stack = stack_caller(catalog, stack);
    return stack ? stack : whole_stack;
}

/* A core file may show a thread that has only received the signal. And a handler that raises it only passes
 * on what somebody else has sent. */
static bool is_sender(const struct reading *reading)
{
    return reading->has[SIGN_RAISE] && !stack_find_role(catalog_of(reading), reading->stack, FRAME_SIGNAL);
}

bool abort_needs_cause(const struct event *crash)
{
    assert(crash->type == EVENT_CRASH);
    return crash->crash.signal == SIGABRT && !(crash->flags & (CRASH_FAULT | CRASH_IN_ALLOCATOR));
}

void abort_add_cause(struct examined_process *process, const struct abort_scene *scene,
                     bool has_child_aborted, event_vec *events)
{
    struct event crash = events->items[events->count - 1];
    assert(abort_needs_cause(&crash));
    struct reading reading = {.process = process, .scene = scene};
    read_stack(&reading, crash.stack);

    enum abort_cause cause = classify(&reading);
    struct catalog *catalog = catalog_of(&reading);
    /* A launcher such as `timeout` dies of the same signal as its child, so that its own parent sees that. */
    if (cause == ABORT_RAISED && (has_child_aborted || !is_sender(&reading)))
        return;
    if (cause == ABORT_SECOND_OPENMP || cause == ABORT_OPENMP_ERROR)
        reading.stack = skip_openmp(catalog, reading.stack);
    size_t first_added = --events->count;
    struct event abort = {
        .type = EVENT_ABORT,
        .flags = reading.has[SIGN_THROW] ? ABORT_AT_THROW : 0,
        .stack = cut_at_signal_frame(catalog, reading.stack),
        .abort = {.cause = cause, .message = keep_text(&reading, message_of(&reading, cause))}};
    bool may_be_about_exception =
        abort_is_by_exception(cause) || cause == ABORT_TERMINATE || cause == ABORT_PLAIN;
    if (may_be_about_exception && has_exception(&reading))
        add_exception(&reading, &abort, events);
    if (cause == ABORT_SECOND_OPENMP)
        add_openmp_copies(&reading, events);
    vec_push(events, abort);
    for (size_t i = first_added; i < events->count; i++) {
        events->items[i].pid = crash.pid;
        events->items[i].tid = crash.tid;
    }
    vec_push(events, crash);
}
