#include "examine/aborts/scene.h"

#include "arch/processor.h"
#include "examine/aborts/texts.h"
#include "examine/stacks/allocator_frames.h"
#include "exceptions.h"

#define WORD_SIZE sizeof(uint64_t)
#define LARGEST_MESSAGE_MAPPING 65536

/* OpenMP passes its message by value: a kind and a number of 32 bits each, the text, and its length. */
#define OPENMP_KIND_OF_MESSAGE 4
#define HIGHEST_OPENMP_ERROR 999
#define SHORTEST_OPENMP_MESSAGE 8

/* The thread's registers, and then the top of its stack. */
static u64_vec collect_words(struct target *memory, const struct hw_crash *state)
{
    u64_vec words = {0};
    for (uint8_t i = 0; i < processor->general_registers; i++)
        vec_push(&words, state->registers[i]);
    for (uint64_t i = 0; i < HW_ABORT_STACK_WORDS; i++)
        vec_push(&words, target_word(memory, state->registers[processor->sp] + i * WORD_SIZE));
    return words;
}

/* glibc keeps the message in a mapping of its own, behind that mapping's size. */
static char *read_message_mapping(struct image *image, struct target *memory, uint64_t mapping)
{
    if (!mapping || mapping % HW_PAGE != 0)
        return NULL;
    uint32_t size = target_u32(memory, mapping);
    if (!size || size % HW_PAGE != 0 || size > LARGEST_MESSAGE_MAPPING)
        return NULL;
    return abort_text_at(image, memory, mapping + sizeof(size));
}

/* A partial copy lacks the variable, but the function that has set it has mostly left the value behind. */
static char *read_libc_message(struct image *image, struct target *memory, const u64_vec *words)
{
    uint64_t variable = image_variable(image, VARIABLE_ABORT_MESSAGE);
    char *message = read_message_mapping(image, memory, target_word(memory, variable));
    if (variable && memory->is_whole)
        return message;
    for (size_t i = 0; i < words->count && !message; i++)
        message = read_message_mapping(image, memory, words->items[i]);
    return message;
}

static void collect_slices(struct image *image, struct target *memory, uint64_t sp, struct abort_scene *scene)
{
    for (uint64_t slot = sp; slot < sp + HW_ABORT_STACK_WORDS * WORD_SIZE; slot += WORD_SIZE) {
        uint64_t length = target_word(memory, slot + WORD_SIZE);
        char *text = abort_text_of_length(image, memory, target_word(memory, slot), length);
        if (text)
            vec_push(&scene->slices, (struct text_on_stack){slot, text});
    }
}

static bool is_in_llvm_openmp(const struct walked_frame *frame)
{
    return frame->file && frame->file->binary->flags & MODULE_LLVM_OPENMP;
}

/* The text has been freed by now, but the argument that had it is still in the runtime's frames. */
static uint32_t find_openmp_error(struct target *memory, const frame_vec *frames)
{
    size_t first = frames_count_runtime(frames);
    size_t end = first;
    while (end + 1 < frames->count && is_in_llvm_openmp(&frames->items[end]))
        end++;
    if (end == first)
        return 0;
    uint64_t bottom = frames->items[first].sp;
    uint64_t top = MIN(frames->items[end].sp, bottom + HW_ABORT_STACK_WORDS * WORD_SIZE);
    for (uint64_t slot = bottom; slot < top; slot += WORD_SIZE) {
        uint32_t kind = target_u32(memory, slot);
        uint32_t number = target_u32(memory, slot + sizeof(kind));
        uint32_t length = target_u32(memory, slot + 2 * WORD_SIZE);
        bool has_text = target_word(memory, slot + WORD_SIZE) >= HW_PAGE &&
                        length >= SHORTEST_OPENMP_MESSAGE && length <= LONGEST_ABORT_TEXT;
        if (kind == OPENMP_KIND_OF_MESSAGE && has_text && number && number <= HIGHEST_OPENMP_ERROR)
            return number;
    }
    return 0;
}

struct abort_scene abort_scene_read(struct examined_process *process, struct target *memory,
                                    const struct hw_crash *state)
{
    struct abort_scene scene = {.frames = unwind_thread(process, memory, state->registers, state->slots)};
    u64_vec words = collect_words(memory, state);
    scene.libc_message = read_libc_message(&process->image, memory, &words);
    collect_slices(&process->image, memory, state->registers[processor->sp], &scene);
    scene.openmp_error = find_openmp_error(memory, &scene.frames);
    scene.exception = exception_find(process, memory, &scene.frames, state->thread_pointer, &words);
    vec_free(&words);
    return scene;
}

void abort_scene_free(struct abort_scene *scene)
{
    vec_free(&scene->frames);
    free(scene->libc_message);
    exception_free(&scene->exception);
    vec_each(slice, &scene->slices)
        free(slice->text);
    vec_free(&scene->slices);
}
