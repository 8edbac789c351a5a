#include "examine/deaths/thread_sightings.h"

#include "examine/threads/seen_threads.h"
#include "target/copied.h"

#define WORD_SIZE sizeof(uint64_t)
#define MAX_SIGHTINGS 512
/* A search of a stack asks the parser many questions, and the dying thread may be waiting. */
#define MAX_SEARCHED_THREADS 16
#define SEARCHED_BYTES (2ULL * HW_DEEPER_CHUNKS * HW_CHUNK)
/* Values are read from so much of a stack, from its innermost frame on. */
#define HELD_STACK_BYTES 16384

/* Whether every frame follows from the one before by the unwind tables, up to the start of the thread or the
 * end of a copy. */
static bool is_whole_chain(const frame_vec *frames, struct target *memory)
{
    vec_each(frame, frames)
        if (!frame->file || frame->roles & FRAME_GUESSED)
            return false;
    const struct walked_frame *last = &frames->items[frames->count - 1];
    bool is_at_end_of_copy = !target_chunk(memory, (last->sp / HW_CHUNK + 1) * HW_CHUNK);
    return frames->count > 1 && (last->point->rule.kind == UNWIND_END || is_at_end_of_copy);
}

/* Unwinds from a return address on the stack. A function that keeps a frame pointer has saved its caller's
 * just below that. */
static frame_vec unwind_from_slot(struct examined_process *process, struct target *memory,
                                  const struct hw_thread *thread, uint64_t slot)
{
    struct unwinder unwinder = {.process = process,
                                .memory = memory,
                                .slots = thread->slots,
                                .may_scan = true,
                                .limit = WHOLE_STACK,
                                .known = REGISTER_BIT(processor->sp) | REGISTER_BIT(processor->fp),
                                .is_sp_too_low = processor_has_link_register()};
    unwinder.registers[processor->sp] = slot + WORD_SIZE;
    unwinder.registers[processor->fp] = target_word(memory, slot - WORD_SIZE);
    frame_vec frames = {0};
    unwind_push(process, &frames, target_word(memory, slot) & processor->code_address_mask,
                /*is_certain=*/true);
    frames.items[0].is_interrupted = false;
    unwind_on(&unwinder, &frames);
    return frames;
}

static bool holds_return_address(struct examined_process *process, struct target *memory, uint64_t slot)
{
    uint64_t address = target_word(memory, slot) & processor->code_address_mask;
    const struct loaded_module *module = image_module_at(&process->image, address);
    return module &&
           code_point_is_return_address(process->examiner->modules, module->file, address - module->bias);
}

/* Returns no frames if the stack has no whole chain. */
static frame_vec search_stack(struct examined_process *process, struct target *memory,
                              const struct hw_thread *thread)
{
    uint64_t lowest = thread->registers[processor->sp] / WORD_SIZE * WORD_SIZE - SEARCHED_BYTES / 2;
    for (uint64_t offset = 0; offset < SEARCHED_BYTES; offset += WORD_SIZE) {
        if (!holds_return_address(process, memory, lowest + offset))
            continue;
        frame_vec frames = unwind_from_slot(process, memory, thread, lowest + offset);
        if (is_whole_chain(&frames, memory)) {
            /* Below the last known stack pointer there may be frames of calls that have long returned. */
            vec_each(frame, &frames)
                if (frame == frames.items || frame->sp < thread->registers[processor->sp])
                    frame->roles |= FRAME_GUESSED;
            return frames;
        }
        vec_free(&frames);
    }
    return (frame_vec){0};
}

struct sighting sighting_of(struct target *memory, uint32_t tid, const __u64 registers[HW_REGISTERS],
                            frame_vec frames, uint32_t stack)
{
    struct sighting sighting = {.tid = tid, .frames = frames, .stack = stack};
    for (size_t i = 0; i < processor->general_registers; i++)
        vec_push(&sighting.held, (struct held_value){.value = registers[i]});
    uint64_t innermost = frames.items[0].sp / WORD_SIZE * WORD_SIZE;
    uint64_t size = MIN(frames.items[frames.count - 1].sp - innermost, HELD_STACK_BYTES);
    for (uint64_t slot = innermost; slot < innermost + size; slot += WORD_SIZE)
        vec_push(&sighting.held, (struct held_value){target_word(memory, slot), slot});
    return sighting;
}

void sighting_drop_numbers(struct sighting *sighting, struct target *memory)
{
    size_t kept = 0;
    vec_each(held, &sighting->held)
        if (held->value > UINT32_MAX || target_chunk(memory, held->value / HW_CHUNK * HW_CHUNK))
            sighting->held.items[kept++] = *held;
    sighting->held.count = kept;
}

void sighting_free(struct sighting *sighting)
{
    vec_free(&sighting->frames);
    vec_free(&sighting->held);
}

struct thread_reader {
    struct examined_process *process;
    struct target *memory;
    size_t searches;
    sighting_vec sightings;
};

/* Returns no frames for a running thread whose place cannot be told. */
static frame_vec find_frames(struct thread_reader *reader, struct target *stack,
                             const struct hw_thread *thread)
{
    frame_vec frames = unwind_thread(reader->process, stack, thread->registers, thread->slots);
    if (thread_is_asleep(thread) || is_whole_chain(&frames, stack))
        return frames;
    vec_free(&frames);
    if (reader->searches++ >= MAX_SEARCHED_THREADS)
        return frames;
    return search_stack(reader->process, stack, thread);
}

/* The thread's native frames come from `stack`, which may be an earlier copy than the rest of the memory. */
static void add_sighting(struct thread_reader *reader, struct target *stack, const struct hw_thread *thread)
{
    frame_vec frames = find_frames(reader, stack, thread);
    if (!frames.count)
        return;
    python_find_in_thread(reader->process, reader->memory, thread);
    python_calls calls = python_read_thread(reader->process, reader->memory, thread->thread_pointer);
    uint32_t merged = frames_to_stack(reader->process->examiner, &frames, calls);
    vec_free(&calls);
    struct sighting sighting = sighting_of(stack, thread->tid, thread->registers, frames, merged);
    sighting.is_asleep = thread_is_asleep(thread);
    vec_push(&reader->sightings, sighting);
}

static void add_copied_threads(struct thread_reader *reader, const copied_thread_vec *copies)
{
    vec_each(copy, copies) {
        struct target stack = copied_target(copy->stack.items, copy->stack.count, NULL);
        add_sighting(reader, &stack, &copy->thread);
        target_close(&stack);
    }
}

static void add_listed_threads(struct thread_reader *reader, uint32_t dying)
{
    hw_thread_vec threads = target_threads(reader->memory);
    for (size_t i = 0; i < MIN(threads.count, MAX_SIGHTINGS); i++)
        if (threads.items[i].tid != dying)
            add_sighting(reader, reader->memory, &threads.items[i]);
    vec_free(&threads);
}

sighting_vec sightings_take(struct examined_process *process, struct target *memory, uint32_t dying,
                            const copied_thread_vec *copies)
{
    struct thread_reader reader = {.process = process, .memory = memory};
    /* BPF is not told what is found of Python here, so a process that survives must be searched again. */
    struct python_runtime known = process->python;
    if (copies)
        add_copied_threads(&reader, copies);
    else
        add_listed_threads(&reader, dying);
    process->python = known;
    return reader.sightings;
}

void sightings_free(sighting_vec *sightings)
{
    vec_each(sighting, sightings)
        sighting_free(sighting);
    vec_free(sightings);
}
