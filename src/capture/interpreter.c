#include "capture/interpreter.h"

#include <string.h>

#include "base/files.h"
#include "binary/line_table.h"

/* glibc keeps a thread's first 32 pthread_setspecific values in its control block. */
#define FIRST_SPECIFIC 784
#define SPECIFIC_SIZE 16
#define SPECIFIC_COUNT 32
#define MAX_ATTEMPTS 2000
#define MAX_CALLS 1024
#define MAX_NAME 512
#define MAX_LINE_TABLE (1 << 20)
#define OBJECT_LENGTH 16
#define STRING_STATE 32
#define BYTES_DATA 32

/* The offsets that only userspace needs. */
static const struct {
    uint8_t thread_id;
    uint8_t name, file, first_line, line_table, instructions; /* in a code object */
    uint8_t ascii_data, wide_data;
} offsets[HW_PYTHON_VERSIONS] = {
    {176, 112, 104, 40, 120, 0, 48, 72},   {176, 112, 104, 40, 120, 0, 48, 72},
    {152, 128, 112, 72, 136, 184, 48, 72}, {136, 128, 112, 68, 136, 192, 40, 56},
    {152, 128, 112, 68, 136, 200, 40, 56}, {152, 128, 112, 68, 136, 208, 40, 56},
};

struct code {
    uint32_t name, file; /* catalog texts */
    uint32_t first_line;
    uint32_t table_size;
    uint8_t table[];
};

static uint32_t version_of(const struct tracee *tracee)
{
    return tracee->python & 0xff;
}

/* A thread state names its thread, which is how we know it among the values. */
static uint32_t find_slot(const struct capture *capture, const struct tracee *tracee, uint32_t version)
{
    hw_thread_vec threads = kernel_list_threads(capture->kernel, tracee->pid);
    uint32_t found = 0;
    vec_each(thread, &threads) {
        struct target_memory memory = {.tid = thread->tid};
        for (uint32_t i = 0, slot = FIRST_SPECIFIC + 8; i < SPECIFIC_COUNT && !found;
             i++, slot += SPECIFIC_SIZE) {
            uint64_t state = target_word(&memory, thread->thread_pointer + slot);
            if (state && target_word(&memory, state + offsets[version].thread_id) == thread->thread_pointer)
                found = slot;
        }
        target_memory_free(&memory);
    }
    vec_free(&threads);
    return found;
}

static bool bypasses_pymalloc(uint32_t pid)
{
    static const char setting[] = "PYTHONMALLOC=malloc";
    size_t size;
    char *environment = proc_read(pid, "environ", &size);
    bool is_set = environment && memmem(environment, size, setting, strlen(setting));
    free(environment);
    return is_set;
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
    uint32_t version = interpreter->binary->python_minor - HW_PYTHON_FIRST_MINOR;
    if (version >= HW_PYTHON_VERSIONS || is_musl) {
        capture_blind_spot(
            capture,
            "%s has native frames only: Python frames need CPython 3.9 to 3.14, with the GIL, on glibc",
            interpreter->path);
        return 0;
    }
    uint32_t slot = find_slot(capture, tracee, version);
    tracee->python = slot ? hw_python_setting(version, slot) : 0;
    if (slot && tracee->is_traced && !bypasses_pymalloc(tracee->pid))
        capture_blind_spot(
            capture, "Python's small objects are pooled by pymalloc, unseen; PYTHONMALLOC=malloc lifts that");
    /* A program may carry an interpreter that it never starts. */
    return slot || ++tracee->python_attempts > MAX_ATTEMPTS ? tracee->python : HW_PYTHON_PENDING;
}

static size_t encode_utf8(uint32_t point, char *out)
{
    size_t length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i; i--, point >>= 6)
        out[i] = (char)(0x80 | (point & 0x3f));
    out[0] = (char)(length == 1 ? point : 0xf00 >> length | point);
    return length;
}

static uint32_t read_string(struct catalog *catalog, struct target_memory *memory, uint32_t version,
                            uint64_t object)
{
    enum {
        IS_COMPACT = 1 << 5,
        IS_ASCII = 1 << 6
    };
    uint32_t state = target_u32(memory, object + STRING_STATE), width = state >> 2 & 7;
    uint64_t length = target_word(memory, object + OBJECT_LENGTH);
    uint64_t data = object + (state & IS_ASCII ? offsets[version].ascii_data : offsets[version].wide_data);
    char text[4 * MAX_NAME + 1], *out = text;
    if (!(state & IS_COMPACT) || (width != 1 && width != 2 && width != 4))
        return 0;
    for (uint32_t i = 0, point = 0;
         i < MIN(length, MAX_NAME) && target_read(memory, data + (uint64_t)i * width, &point, width); i++)
        out += encode_utf8(point, out);
    *out = 0;
    return catalog_add_text(catalog, text);
}

/* From malloc; NULL if there is no code object there. */
static struct code *read_code(struct catalog *catalog, struct target_memory *memory, uint32_t version,
                              uint64_t object)
{
    uint32_t name =
        read_string(catalog, memory, version, target_word(memory, object + offsets[version].name));
    uint32_t file =
        read_string(catalog, memory, version, target_word(memory, object + offsets[version].file));
    uint64_t table = target_word(memory, object + offsets[version].line_table),
             size = target_word(memory, table + OBJECT_LENGTH);
    if (!name || !file || size > MAX_LINE_TABLE)
        return NULL;
    struct code *code = must_alloc(sizeof(*code) + size);
    *code =
        (struct code){name, file, target_u32(memory, object + offsets[version].first_line), (uint32_t)size};
    target_read(memory, table + BYTES_DATA, code->table, size);
    return code;
}

static uint32_t frame_in(struct catalog *catalog, uint32_t version, const struct code *code,
                         const struct hw_python_frame *frame)
{
    unsigned minor = version + HW_PYTHON_FIRST_MINOR;
    int64_t offset = minor >= 11
                         ? (int32_t)(frame->position - (uint32_t)frame->code - offsets[version].instructions)
                         : (int32_t)frame->position * (minor == 10 ? 2L : 1L);
    uint32_t line = line_table_lookup(minor, code->table, code->table_size, code->first_line, offset);
    return catalog_add_python_frame(catalog, catalog_text(catalog, code->name),
                                    catalog_text(catalog, code->file), line);
}

uint64_t interpreter_thread_state(const struct tracee *tracee, struct target_memory *memory,
                                  uint64_t thread_pointer)
{
    return tracee->python ? target_word(memory, thread_pointer + hw_python_slot(tracee->python)) : 0;
}

python_calls interpreter_read_calls(struct capture *capture, struct tracee *tracee,
                                    struct target_memory *memory, uint64_t thread_pointer)
{
    const struct hw_python_layout *layout = &hw_python_layouts[version_of(tracee)];
    python_calls calls = {0};
    uint64_t state = interpreter_thread_state(tracee, memory, thread_pointer), bytes[16];
    uint64_t address = state ? target_word(memory, state + layout->current_frame) : 0;
    if (layout->in_cframe)
        address = target_word(memory, address + layout->in_cframe - 1);
    while (calls.count < MAX_CALLS && target_read(memory, address, bytes, HW_PYTHON_FRAME_SIZE)) {
        struct hw_python_frame frame;
        address = hw_python_decode(layout, (const uint8_t *)bytes, &frame);
        struct code *code =
            frame.code ? read_code(capture->catalog, memory, version_of(tracee), frame.code) : NULL;
        vec_push(&calls,
                 (struct python_call){code ? frame_in(capture->catalog, version_of(tracee), code, &frame) : 0,
                                      frame.is_entry});
        free(code);
    }
    return calls;
}

/* A child that has crashed is gone by now, but its parent has the same code at the same addresses. */
static struct code *fetch_code(struct capture *capture, const struct tracee *tracee, uint32_t tid,
                               uint64_t object)
{
    const struct process *process = model_find_process(capture->model, tracee->pid);
    const uint32_t sources[] = {tid, tracee->is_forked && process ? process->parent : 0};
    struct code *code = NULL;
    for (size_t i = 0; i < COUNT_OF(sources) && !code; i++) {
        struct target_memory memory = {.tid = sources[i]};
        code = read_code(capture->catalog, &memory, version_of(tracee), object);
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
    return (uint32_t)(known->value =
                          code->pointer ? frame_in(capture->catalog, version_of(tracee), code->pointer, frame)
                                        : 0);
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
