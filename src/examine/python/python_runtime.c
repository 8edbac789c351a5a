#include "examine/python/python_runtime.h"

#include "arch/processor.h"
#include "target/thread_layout.h"

/* Before 3.15 the state is a value of pthread_setspecific(). glibc keeps a thread's first 32 of those in its
 * control block, each as a sequence number and then the value. */
#define SPECIFIC_COUNT 32
#define SPECIFIC_SIZE 16
#define SPECIFIC_VALUE 8

/* From 3.15 it is in thread-local variables. */
#define FIRST_MINOR_WITH_VARIABLES 15
#define VARIABLE_BYTES_SEARCHED 16384
/* A setting has one signed byte for the words from the first slot to the second. */
#define FARTHEST_OTHER_SLOT (8 * INT8_MAX)

/* A program may carry an interpreter that it never starts, so the search is given up after so many tries. */
#define MAX_ATTEMPTS 2000

/* The thread whose storage is being searched. */
struct slot_search {
    struct target *memory;
    uint32_t version;
    uint64_t thread_pointer, control_block;
};

static bool has_own_state_at(const struct slot_search *search, int32_t slot)
{
    uint64_t state = target_word(search->memory, search->thread_pointer + (uint64_t)slot);
    return state && python_state_owner(search->memory, search->version, state) == search->control_block;
}

/* The find_ functions return a setting, or 0. */

static uint32_t find_among_specifics(const struct slot_search *search)
{
    int32_t first = (int32_t)(search->control_block - search->thread_pointer) + GLIBC_FIRST_SPECIFIC;
    for (int32_t i = 0; i < SPECIFIC_COUNT; i++) {
        int32_t slot = first + i * SPECIFIC_SIZE + SPECIFIC_VALUE;
        if (has_own_state_at(search, slot))
            return hw_python_setting(search->version, slot, slot);
    }
    return 0;
}

/* Two variables have the state, and one of them is empty while the thread is outside the interpreter. We
 * cannot tell which, so both are kept. Returns the second, or the first again if there is none. */
static int32_t other_slot_after(const struct slot_search *search, int32_t slot)
{
    int32_t step = processor->thread_local_step;
    for (int32_t other = slot + step; abs(other - slot) < FARTHEST_OTHER_SLOT; other += step)
        if (has_own_state_at(search, other))
            return other;
    return slot;
}

static uint32_t find_among_variables(const struct slot_search *search)
{
    int32_t step = processor->thread_local_step;
    for (int32_t slot = step; abs(slot) < VARIABLE_BYTES_SEARCHED; slot += step)
        if (has_own_state_at(search, slot))
            return hw_python_setting(search->version, slot, other_slot_after(search, slot));
    return 0;
}

static uint32_t find_in_thread(const struct target *target, const struct hw_thread *thread, uint32_t minor,
                               uint32_t version)
{
    bool uses_variables = minor >= FIRST_MINOR_WITH_VARIABLES;
    /* The variables of any thread but the first lie beside its stack, where the search could run into a
     * passing copy of the pointer. */
    if (uses_variables && thread->tid != target->pid)
        return 0;
    struct target memory = target_through(target, thread->tid);
    struct slot_search search = {.memory = &memory,
                                 .version = version,
                                 .thread_pointer = thread->thread_pointer,
                                 .control_block = thread_control_block(&memory, thread->thread_pointer)};
    uint32_t setting = uses_variables ? find_among_variables(&search) : find_among_specifics(&search);
    target_close(&memory);
    return setting;
}

static uint32_t find_in_any_thread(const struct target *target, uint32_t minor, uint32_t version)
{
    hw_thread_vec threads = target_threads(target);
    uint32_t setting = 0;
    for (size_t i = 0; i < threads.count && !setting; i++)
        setting = find_in_thread(target, &threads.items[i], minor, version);
    vec_free(&threads);
    return setting;
}

/* Returns the last module that has one, or NULL. */
static const struct module_file *interpreter_of(const struct image *image)
{
    const struct module_file *interpreter = NULL;
    vec_each(module, &image->parts)
        if (module->file->binary->flags & MODULE_INTERPRETER)
            interpreter = module->file;
    return interpreter;
}

static bool uses_musl(const struct image *image)
{
    vec_each(module, &image->parts)
        if (module->file->binary->is_musl)
            return true;
    return false;
}

uint32_t python_find(struct examined_process *process, const struct target *target)
{
    struct python_runtime *runtime = &process->python;
    if (hw_python_slot(runtime->setting))
        return runtime->setting;
    const struct module_file *interpreter = interpreter_of(&process->image);
    if (!interpreter)
        return 0;
    uint32_t minor = interpreter->binary->python_minor;
    uint32_t version = python_version_of(minor, interpreter->binary->is_free_threaded);
    if (version >= HW_PYTHON_VERSIONS || uses_musl(&process->image)) {
        emit_blind_spot(process->examiner->emitter,
                        "%s has native frames only: Python frames need CPython 3.%d to 3.%d on glibc",
                        interpreter->path, HW_PYTHON_FIRST_MINOR, HW_PYTHON_LAST_MINOR);
        return 0;
    }
    runtime->version = version + 1;
    runtime->setting = find_in_any_thread(target, minor, version);
    if (runtime->setting)
        return runtime->setting;
    runtime->attempts++;
    return runtime->attempts > MAX_ATTEMPTS ? 0 : HW_PYTHON_PENDING;
}

void python_find_in_thread(struct examined_process *process, const struct target *target,
                           const struct hw_thread *thread)
{
    struct python_runtime *runtime = &process->python;
    const struct module_file *interpreter = interpreter_of(&process->image);
    if (hw_python_slot(runtime->setting) || !interpreter || uses_musl(&process->image))
        return;
    uint32_t minor = interpreter->binary->python_minor;
    uint32_t version = python_version_of(minor, interpreter->binary->is_free_threaded);
    if (version < HW_PYTHON_VERSIONS)
        runtime->setting = find_in_thread(target, thread, minor, version);
}

uint64_t python_thread_state(const struct examined_process *process, struct target *memory,
                             uint64_t thread_pointer)
{
    uint32_t setting = process->python.setting;
    if (!setting)
        return 0;
    uint64_t state = target_word(memory, thread_pointer + (uint64_t)hw_python_slot(setting));
    if (state)
        return state;
    return target_word(memory, thread_pointer + (uint64_t)hw_python_other_slot(setting));
}

python_calls python_read_thread(struct examined_process *process, struct target *memory,
                                uint64_t thread_pointer)
{
    struct map known_frames = {0};
    uint64_t state = python_thread_state(process, memory, thread_pointer);
    python_calls calls = python_read_calls(process->examiner->catalog, memory,
                                           python_version(&process->python), state, &known_frames);
    map_free(&known_frames);
    return calls;
}
