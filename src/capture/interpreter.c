#include "capture/interpreter.h"

#include <string.h>

#include "base/files.h"

/* glibc keeps a thread's first 32 pthread_setspecific values in its control block. */
#define FIRST_SPECIFIC 784
#define SPECIFIC_SIZE 16
#define SPECIFIC_COUNT 32
#define FIRST_MINOR_WITH_LOCALS 15
#define LOCALS_SEARCHED 16384
#define MAX_ATTEMPTS 2000

static uint32_t version_of(const struct tracee *tracee)
{
    return tracee->python & 0xff;
}

/* A thread state names its thread, which is how we know it among the values. */
static bool holds_state(struct target_memory *memory, uint32_t version, uint64_t thread_pointer, int32_t slot)
{
    uint64_t state = target_word(memory, thread_pointer + (uint64_t)slot);
    return state && python_state_owner(memory, version, state) == thread_pointer;
}

static uint32_t find_among_specifics(struct target_memory *memory, uint32_t version, uint64_t thread_pointer)
{
    for (int32_t i = 0, slot = FIRST_SPECIFIC + 8; i < SPECIFIC_COUNT; i++, slot += SPECIFIC_SIZE)
        if (holds_state(memory, version, thread_pointer, slot))
            return hw_python_setting(version, slot, slot);
    return 0;
}

/* From 3.15 there are two thread-local variables, of which one is empty while the thread is outside the
 * interpreter. */
static uint32_t find_among_locals(struct target_memory *memory, uint32_t version, uint64_t thread_pointer)
{
    for (int32_t slot = -8; slot > -LOCALS_SEARCHED; slot -= 8) {
        if (!holds_state(memory, version, thread_pointer, slot))
            continue;
        for (int32_t other = slot - 8; other > slot - 8 * INT8_MAX; other -= 8)
            if (holds_state(memory, version, thread_pointer, other))
                return hw_python_setting(version, slot, other);
        return hw_python_setting(version, slot, slot);
    }
    return 0;
}

static uint32_t find_setting(const struct capture *capture, const struct tracee *tracee,
                             const struct binary *interpreter, uint32_t version)
{
    hw_thread_vec threads = kernel_list_threads(capture->kernel, tracee->pid);
    uint32_t found = 0;
    for (size_t i = 0; i < threads.count && !found; i++) {
        const struct hw_thread *thread = &threads.items[i];
        struct target_memory memory = {.tid = thread->tid};
        /* Below any other thread's variables lies its stack. */
        if (interpreter->python_minor < FIRST_MINOR_WITH_LOCALS)
            found = find_among_specifics(&memory, version, thread->thread_pointer);
        else if (thread->tid == tracee->pid)
            found = find_among_locals(&memory, version, thread->thread_pointer);
        target_memory_free(&memory);
    }
    vec_free(&threads);
    return found;
}

static bool has_setting(uint32_t pid, const char *setting)
{
    size_t size;
    char *environment = proc_read(pid, "environ", &size);
    bool is_set = environment && memmem(environment, size, setting, strlen(setting));
    free(environment);
    return is_set;
}

static void note_pools(struct capture *capture, const struct tracee *tracee, const struct binary *interpreter)
{
    if (interpreter->is_free_threaded)
        capture_blind_spot(capture,
                           "Python's objects are in a mimalloc that is built into the interpreter, unseen");
    else if (has_setting(tracee->pid, "PYTHONMALLOC=mimalloc"))
        capture_blind_spot(
            capture, "Python's objects are in its built-in mimalloc, unseen; PYTHONMALLOC=malloc lifts that");
    else if (!has_setting(tracee->pid, "PYTHONMALLOC=malloc"))
        capture_blind_spot(
            capture, "Python's small objects are pooled by pymalloc, unseen; PYTHONMALLOC=malloc lifts that");
}

uint32_t interpreter_setting(struct capture *capture, struct tracee *tracee)
{
    const struct module_file *interpreter = NULL;
    bool is_musl = false;
    if (hw_python_slot(tracee->python))
        return tracee->python;
    vec_each(module, &tracee->loaded) {
        is_musl |= module->file->binary->is_musl;
        if (module->file->binary->flags & MODULE_INTERPRETER)
            interpreter = module->file;
    }
    if (!interpreter)
        return 0;
    uint32_t version =
        python_version_of(interpreter->binary->python_minor, interpreter->binary->is_free_threaded);
    if (version >= HW_PYTHON_VERSIONS || is_musl) {
        capture_blind_spot(capture,
                           "%s has native frames only: Python frames need CPython 3.%d to 3.%d on glibc",
                           interpreter->path, HW_PYTHON_FIRST_MINOR, HW_PYTHON_LAST_MINOR);
        return 0;
    }
    tracee->python = find_setting(capture, tracee, interpreter->binary, version);
    if (tracee->python && tracee->is_traced)
        note_pools(capture, tracee, interpreter->binary);
    /* A program may carry an interpreter that it never starts. */
    return tracee->python || ++tracee->python_attempts > MAX_ATTEMPTS ? tracee->python : HW_PYTHON_PENDING;
}

uint64_t interpreter_thread_state(const struct tracee *tracee, struct target_memory *memory,
                                  uint64_t thread_pointer)
{
    if (!tracee->python)
        return 0;
    uint64_t state = target_word(memory, thread_pointer + (uint64_t)hw_python_slot(tracee->python));
    return state ? state
                 : target_word(memory, thread_pointer + (uint64_t)hw_python_other_slot(tracee->python));
}

python_calls interpreter_read_calls(struct capture *capture, struct tracee *tracee,
                                    struct target_memory *memory, uint64_t thread_pointer)
{
    return python_read_calls(capture->catalog, memory, version_of(tracee),
                             interpreter_thread_state(tracee, memory, thread_pointer));
}

/* A child that has crashed is gone by now, but its parent has the same code at the same addresses. */
static struct python_code *fetch_code(struct capture *capture, const struct tracee *tracee, uint32_t tid,
                                      uint64_t object)
{
    const struct process *process = model_find_process(capture->model, tracee->pid);
    const uint32_t sources[] = {tid, tracee->is_forked && process ? process->parent : 0};
    struct python_code *code = NULL;
    for (size_t i = 0; i < COUNT_OF(sources) && !code; i++) {
        struct target_memory memory = {.tid = sources[i]};
        code = python_read_code(capture->catalog, &memory, version_of(tracee), object);
        target_memory_free(&memory);
    }
    return code;
}

static uint32_t cached_frame(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                             const struct hw_python_frame *frame)
{
    struct layout *layout = tracee_layout(tracee, record->layout);
    uint64_t identity = hash_combine(frame->code, frame->globals);
    struct map_entry *known = map_put(&layout->python_frames, hash_combine(identity, frame->position) | 1);
    if (known->value)
        return (uint32_t)known->value;
    struct map_entry *code = map_put(&layout->python_code, identity | 1);
    if (!code->pointer)
        code->pointer = fetch_code(capture, tracee, record->tid, frame->code);
    struct hw_python_frame original = *frame;
    struct target_memory memory = {.tid = record->tid};
    python_find_original(&memory, version_of(tracee), &original);
    target_memory_free(&memory);
    known->value =
        code->pointer ? python_frame_in(capture->catalog, version_of(tracee), code->pointer, &original) : 0;
    return (uint32_t)known->value;
}

void interpreter_keep_calls(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    const struct hw_python_frame *frames = (const struct hw_python_frame *)(record + 1);
    python_calls *calls = must_alloc(sizeof(*calls));
    *calls = interpreter_take_calls(tracee, record->tid);
    calls->count = 0;
    for (size_t i = 0; tracee->python && i < (size - sizeof(*record)) / sizeof(*frames); i++)
        vec_push(calls,
                 (struct python_call){frames[i].code ? cached_frame(capture, tracee, record, &frames[i]) : 0,
                                      frames[i].is_entry});
    map_put(&tracee->python_calls, record->tid)->pointer = calls;
}

python_calls interpreter_take_calls(struct tracee *tracee, uint32_t tid)
{
    python_calls *kept = map_get_pointer(&tracee->python_calls, tid),
                 calls = kept ? *kept : (python_calls){0};
    map_remove(&tracee->python_calls, tid);
    free(kept);
    return calls;
}

void interpreter_forget_calls(struct tracee *tracee)
{
    map_each(entry, &tracee->python_calls)
        vec_free((python_calls *)entry->pointer);
    map_free_with_values(&tracee->python_calls);
}
