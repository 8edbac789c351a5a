#include "examine/python/python_runtime.h"

#include "arch/processor.h"
#include "target/thread_layout.h"

/* glibc keeps a thread's first 32 pthread_setspecific values in its control block. */
#define SPECIFIC_SIZE 16
#define SPECIFIC_COUNT 32
#define FIRST_MINOR_WITH_LOCALS 15
#define LOCALS_SEARCHED 16384
#define MAX_ATTEMPTS 2000

/* A thread state names its thread, which is how we know it among the values. */
static bool holds_state(struct target *memory, uint32_t version, uint64_t thread_pointer, int32_t slot)
{
    uint64_t state = target_word(memory, thread_pointer + (uint64_t)slot);
    return state &&
           python_state_owner(memory, version, state) == thread_control_block(memory, thread_pointer);
}

static uint32_t find_among_specifics(struct target *memory, uint32_t version, uint64_t thread_pointer)
{
    int32_t block = (int32_t)(thread_control_block(memory, thread_pointer) - thread_pointer);
    for (int32_t i = 0, slot = block + GLIBC_FIRST_SPECIFIC + 8; i < SPECIFIC_COUNT;
         i++, slot += SPECIFIC_SIZE)
        if (holds_state(memory, version, thread_pointer, slot))
            return hw_python_setting(version, slot, slot);
    return 0;
}

/* From 3.15 there are two thread-local variables, of which one is empty while the thread is outside the
 * interpreter. */
static uint32_t find_among_locals(struct target *memory, uint32_t version, uint64_t thread_pointer)
{
    for (int32_t slot = processor->thread_local_step; abs(slot) < LOCALS_SEARCHED;
         slot += processor->thread_local_step) {
        if (!holds_state(memory, version, thread_pointer, slot))
            continue;
        for (int32_t other = slot + processor->thread_local_step; abs(other - slot) < 8 * INT8_MAX;
             other += processor->thread_local_step)
            if (holds_state(memory, version, thread_pointer, other))
                return hw_python_setting(version, slot, other);
        return hw_python_setting(version, slot, slot);
    }
    return 0;
}

static uint32_t find_setting(const struct target *target, const struct binary *interpreter, uint32_t version)
{
    hw_thread_vec threads = target_threads(target);
    uint32_t found = 0;
    for (size_t i = 0; i < threads.count && !found; i++) {
        const struct hw_thread *thread = &threads.items[i];
        struct target memory = target_through(target, thread->tid);
        /* Beyond any other thread's variables lies a stack. */
        if (interpreter->python_minor < FIRST_MINOR_WITH_LOCALS)
            found = find_among_specifics(&memory, version, thread->thread_pointer);
        else if (thread->tid == target->pid)
            found = find_among_locals(&memory, version, thread->thread_pointer);
        target_close(&memory);
    }
    vec_free(&threads);
    return found;
}

uint32_t python_find(struct examined_process *process, const struct target *target)
{
    const struct module_file *interpreter = NULL;
    bool is_musl = false;
    if (hw_python_slot(process->python.setting))
        return process->python.setting;
    vec_each(module, &process->image.parts) {
        is_musl |= module->file->binary->is_musl;
        if (module->file->binary->flags & MODULE_INTERPRETER)
            interpreter = module->file;
    }
    if (!interpreter)
        return 0;
    uint32_t version =
        python_version_of(interpreter->binary->python_minor, interpreter->binary->is_free_threaded);
    if (version >= HW_PYTHON_VERSIONS || is_musl) {
        emit_blind_spot(process->examiner->emitter,
                        "%s has native frames only: Python frames need CPython 3.%d to 3.%d on glibc",
                        interpreter->path, HW_PYTHON_FIRST_MINOR, HW_PYTHON_LAST_MINOR);
        return 0;
    }
    process->python.version = version + 1;
    process->python.setting = find_setting(target, interpreter->binary, version);
    /* A program may carry an interpreter that it never starts. */
    return process->python.setting || ++process->python.attempts > MAX_ATTEMPTS ? process->python.setting
                                                                                : HW_PYTHON_PENDING;
}

uint64_t python_thread_state(const struct examined_process *process, struct target *memory,
                             uint64_t thread_pointer)
{
    if (!process->python.setting)
        return 0;
    uint64_t state = target_word(memory, thread_pointer + (uint64_t)hw_python_slot(process->python.setting));
    return state ? state
                 : target_word(memory,
                               thread_pointer + (uint64_t)hw_python_other_slot(process->python.setting));
}

python_calls python_read_thread(struct examined_process *process, struct target *memory,
                                uint64_t thread_pointer)
{
    struct map known_frames = {0};
    python_calls calls =
        python_read_calls(process->examiner->catalog, memory, python_version(&process->python),
                          python_thread_state(process, memory, thread_pointer), &known_frames);
    map_free(&known_frames);
    return calls;
}
