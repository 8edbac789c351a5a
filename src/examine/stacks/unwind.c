#include "examine/stacks/unwind.h"

#include <string.h>

#include "arch/processor.h"
#include "model/stack.h"
#include "rules.h"

#define MAX_SCAN_WORDS 512
#define LOCATED_FRAMES 1024

struct located_frame {
    struct walked_frame frame;
    uint64_t image_version;
};

static struct unwind_rule rule_of(const struct unwinder *unwinder, const struct walked_frame *frame)
{
    if (frame->point && !frame->point->has_rule)
        code_point_guess_rule(unwinder->process->examiner->modules, frame->file, frame->offset,
                              frame->is_interrupted);
    return frame->point ? frame->point->rule : frame_pointer_rule();
}

static struct walked_frame frame_in(struct examiner *examiner, const struct loaded_module *module,
                                    uint64_t ip)
{
    if (!module)
        return (struct walked_frame){.ip = ip};
    struct code_point *point = code_point_at(examiner->modules, module->file, ip - module->bias);
    return (struct walked_frame){.ip = ip,
                                 .offset = ip - module->bias,
                                 .file = module->file,
                                 .point = point,
                                 .roles = point->roles,
                                 .has_table_rule = point->rule.kind && !point->rule.is_guessed,
                                 .has_tail_call_loop = module->file->binary->has_tail_call_loop,
                                 .id = point->frame,
                                 .roles_of_id = point->roles};
}

/* Most frames of a new stack were in one of the last few. */
static inline const struct walked_frame *locate(struct examined_process *process, uint64_t ip)
{
    struct examiner *examiner = process->examiner;
    if (!examiner->located)
        examiner->located = must_alloc(LOCATED_FRAMES * sizeof(*examiner->located));
    struct located_frame *known = &examiner->located[hash_word(ip) % LOCATED_FRAMES];
    if (known->frame.ip != ip || !known->image_version || known->image_version != process->image.version)
        *known = (struct located_frame){frame_in(examiner, image_module_at(&process->image, ip - 1), ip),
                                        process->image.version};
    return &known->frame;
}

static bool has_exact_rule(const struct walked_frame *frame)
{
    return frame->has_table_rule ||
           (frame->point && frame->point->rule.kind && !frame->point->rule.is_guessed);
}

void unwind_fill(struct examined_process *process, struct walked_frame *frames, size_t index, uint64_t ip,
                 bool is_certain)
{
    struct walked_frame *frame = &frames[index];
    *frame = *locate(process, ip);
    if (ip == process->signal_return)
        frame->roles |= FRAME_SIGNAL;
    if (!index || frame[-1].roles & FRAME_SIGNAL)
        frame->is_interrupted = true;
    if (index && !is_certain && !has_exact_rule(frame - 1))
        frame->roles |= FRAME_GUESSED;
}

void unwind_push(struct examined_process *process, frame_vec *frames, uint64_t ip, bool is_certain)
{
    vec_reserve(frames, frames->count + 1);
    unwind_fill(process, frames->items, frames->count++, ip, is_certain);
}

/* `top` is that of the frame that returns there. */
static uint64_t true_return_address(const struct unwinder *unwinder, uint64_t address, uint64_t top)
{
    address &= processor->code_address_mask;
    for (size_t i = 0; i < HW_MAX_PENDING; i++)
        if (unwinder->slots[i].sp + processor->call_pushes == top && hw_is_trampoline(address))
            return unwinder->slots[i].address;
    return address;
}

static bool is_return_address(const struct unwinder *unwinder, uint64_t address)
{
    const struct loaded_module *module = image_module_at(&unwinder->process->image, address);
    return module && code_point_is_return_address(unwinder->process->examiner->modules, module->file,
                                                  address - module->bias);
}

/* A chain of frame pointers may lead on into a compiler's output, which we cannot check. */
static bool may_be_generated(const struct unwinder *unwinder, const struct unwind_rule *rule,
                             uint64_t address)
{
    return rule->base == processor->fp && !unwinder->may_scan &&
           !image_module_at(&unwinder->process->image, address);
}

static uint64_t leave_signal_frame(struct unwinder *unwinder)
{
    uint64_t words[MOST_SIGNAL_FRAME_WORDS];
    __u64 registers[HW_REGISTERS] = {0};
    if (!target_read(unwinder->memory, unwinder->registers[processor->sp], words,
                     8UL * processor->signal_frame_words))
        return 0;
    registers_from_signal_frame(words, 0, registers, &(struct hw_fault){0});
    memcpy(unwinder->registers, registers, sizeof(registers));
    unwinder->known = ALL_REGISTERS;
    return registers[processor->ip] + 1;
}

/* Where a handler returns to code that is in no file. */
static bool is_at_signal_frame(const struct unwinder *unwinder, const struct walked_frame *frame)
{
    return processor_has_link() && !frame->file && !frame->is_interrupted &&
           target_word(unwinder->memory, unwinder->registers[processor->sp] + SIGNAL_FRAME_MARK_AT) ==
               SIGNAL_FRAME_MARK;
}

/* They mostly lie in one chunk. */
static void restore_registers(struct unwinder *unwinder, const struct unwind_rule *rule, uint64_t top)
{
    const uint8_t *chunk = NULL;
    uint64_t start = 0;
    for (uint8_t i = 0; i < processor->saved; i++) {
        uint64_t address = top + (uint64_t)rule->saved[i];
        if (!rule->saved[i] || address % 8)
            continue;
        if (address - start >= HW_CHUNK)
            chunk = target_chunk(unwinder->memory, start = address - address % HW_CHUNK);
        if (chunk) {
            memcpy(&unwinder->registers[processor->first_saved + i], chunk + (address - start), 8);
            unwinder->known |= REGISTER_BIT(processor->first_saved + i);
        }
    }
}

/* Returns the caller's address, or 0 with the registers as they were. */
static uint64_t leave_frame(struct unwinder *unwinder, const struct unwind_rule *rule, bool must_verify)
{
    uint64_t *registers = unwinder->registers;
    if (rule->kind != UNWIND_FRAME || !(unwinder->known & REGISTER_BIT(rule->base)))
        return 0;
    uint64_t top = registers[rule->base] + (uint64_t)rule->offset;
    if (rule->is_indirect)
        top = target_word(unwinder->memory, top) + (uint64_t)rule->addend;
    /* Such a frame's pointer is to where it saved its caller's. */
    if (unwinder->is_sp_too_low && rule->base == processor->sp && rule_saved_fp(rule) &&
        registers[processor->fp] >= registers[processor->sp])
        top = registers[processor->fp] - (uint64_t)rule_saved_fp(rule);
    uint64_t slot = top + (uint64_t)rule->return_at, ip = 0;
    if (slot >= registers[processor->sp] && top >= slot && top % 8 == 0)
        ip = rule->return_at ? target_word(unwinder->memory, slot)
             : processor_has_link() && unwinder->known & REGISTER_BIT(processor->link)
                 ? registers[processor->link]
                 : 0;
    ip = true_return_address(unwinder, ip, top);
    if (ip < HW_PAGE ||
        (must_verify && !is_return_address(unwinder, ip) && !may_be_generated(unwinder, rule, ip)))
        return 0;

    if (rule->is_fp_at_fp)
        registers[processor->fp] = target_word(unwinder->memory, registers[processor->fp]);
    unwinder->known &= SAVED_MASK | REGISTER_BIT(processor->sp);
    restore_registers(unwinder, rule, top);
    registers[processor->sp] = top;
    unwinder->is_sp_too_low = processor_has_link() && rule->is_guessed && rule->base == processor->fp;
    return ip;
}

static uint64_t scan(struct unwinder *unwinder)
{
    for (uint64_t slot = unwinder->registers[processor->sp] & ~7ULL, words = 0; words < MAX_SCAN_WORDS;
         slot += 8, words++) {
        uint64_t ip = true_return_address(unwinder, target_word(unwinder->memory, slot), slot + 8);
        if (is_return_address(unwinder, ip)) {
            unwinder->registers[processor->sp] = slot + 8;
            unwinder->known &= SAVED_MASK | REGISTER_BIT(processor->sp);
            /* On arm64 the caller's frame pointer is mostly saved beside it. */
            if ((unwinder->is_sp_too_low = processor_has_link()))
                unwinder->registers[processor->fp] = target_word(unwinder->memory, slot - 8);
            return ip;
        }
    }
    return 0;
}

/* libc's outermost functions never return, and musl has no tables to say that they are the last. */
static bool is_thread_start(const frame_vec *frames)
{
    const struct walked_frame *last = &frames->items[frames->count - 1];
    if (!last->file || !last->file->binary->is_musl || !frame_is_runtime(last))
        return false;
    return frames->count > 1 && !frame_is_runtime(last - 1);
}

static void note_cut_stack(const struct examined_process *process, struct module_file *file)
{
    if (!file || file->has_cut_stacks)
        return;
    file->has_cut_stacks = true;
    emit_blind_spot(process->examiner->emitter,
                    "some stacks are cut short in %s, which lacks unwind information", file->path);
}

void unwind_on(struct unwinder *unwinder, frame_vec *frames)
{
    while (frames->count < unwinder->limit) {
        struct walked_frame *frame = &frames->items[frames->count - 1];
        struct unwind_rule rule = rule_of(unwinder, frame);
        if (is_at_signal_frame(unwinder, frame)) {
            rule = (struct unwind_rule){.kind = UNWIND_SIGNAL};
            frame->roles |= FRAME_SIGNAL;
            unwinder->process->signal_return = frame->ip;
        }
        frame->sp = unwinder->registers[processor->sp];
        uint8_t once = frame->roles & FRAME_ONCE
                           ? binary_once_register_at(frame->file->binary, frame->offset - 1)
                           : HW_NO_REGISTER;
        if (once != HW_NO_REGISTER && unwinder->known & REGISTER_BIT(once))
            frame->once = unwinder->registers[once];

        bool must_verify = rule.is_guessed && (frame->point || (unwinder->may_scan && frames->count == 1));
        uint64_t ip = rule.kind == UNWIND_SIGNAL ? leave_signal_frame(unwinder)
                                                 : leave_frame(unwinder, &rule, must_verify);
        /* /proc shows neither a thread's frame pointer nor its link register. */
        bool lacks_base = unwinder->may_scan && rule.kind == UNWIND_FRAME &&
                          (!unwinder->registers[rule.base] || !rule.return_at);
        bool is_lost = ip < HW_PAGE && (rule.kind == UNWIND_UNKNOWN || must_verify || lacks_base);
        if (unwinder->take_rule)
            unwinder->take_rule(unwinder->rule_context, frame, is_lost ? &(struct unwind_rule){0} : &rule);
        if (is_lost && !is_thread_start(frames)) {
            ip = unwinder->may_scan ? scan(unwinder) : 0;
            /* A thread that we do not pause may have moved on, and then any frame is noise. */
            if (!ip && !unwinder->may_scan && !frame_is_runtime(frame))
                note_cut_stack(unwinder->process, frame->file);
        }
        if (ip < HW_PAGE)
            return;
        unwind_push(unwinder->process, frames, ip, false);
    }
}

frame_vec unwind_thread(struct examined_process *process, struct target *memory,
                        const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots)
{
    struct unwinder unwinder = {
        process, memory, slots, .may_scan = true, .limit = WHOLE_STACK, .known = ALL_REGISTERS};
    frame_vec frames = {0};
    memcpy(unwinder.registers, registers, sizeof(unwinder.registers));
    /* A system call may be the last instruction that a row of the tables covers. */
    bool is_in_syscall = syscall_of(registers) != CALL_NONE;
    unwind_push(process, &frames,
                registers[processor->ip] + 1 - (is_in_syscall ? processor->syscall_size : 0), true);
    unwind_on(&unwinder, &frames);
    return frames;
}

frame_vec unwind_after_wild_jump(struct examined_process *process, struct target *memory,
                                 const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots)
{
    struct unwinder unwinder = {
        process, memory, slots, .may_scan = true, .limit = WHOLE_STACK, .known = ALL_REGISTERS};
    const struct loaded_module *module = image_module_at(&process->image, registers[processor->ip]);
    module = module ? module : image_unloaded_at(&process->image, registers[processor->ip]);
    struct walked_frame first = frame_in(process->examiner, module, registers[processor->ip] + 1);
    first.sp = registers[processor->sp];
    first.is_interrupted = true;
    frame_vec frames = {0};
    vec_push(&frames, first);
    memcpy(unwinder.registers, registers, sizeof(unwinder.registers));
    struct unwind_rule as_if_called = frameless_rule();
    uint64_t caller = leave_frame(&unwinder, &as_if_called, true);
    /* Then it was a return, or the library went while the thread was in it. */
    if (!caller && first.point)
        unwind_on(&unwinder, &frames);
    else if (caller || (caller = scan(&unwinder))) {
        unwind_push(process, &frames, caller,
                    unwinder.registers[processor->sp] == first.sp + processor->call_pushes);
        unwind_on(&unwinder, &frames);
    }
    return frames;
}

uint32_t frame_id(const struct examiner *examiner, const struct walked_frame *frame)
{
    if (frame->id && frame->roles == frame->roles_of_id)
        return frame->id;
    return catalog_add_frame(examiner->catalog, frame->file ? frame->file->id : 0,
                             frame->file ? frame->offset : frame->ip, frame->roles);
}

/* Where the loop cannot be told from the rest of the interpreter, the last of each row of its frames stands
 * in. */
static bool runs_python(const frame_vec *frames, size_t i)
{
    const struct walked_frame *frame = &frames->items[i];
    if (!frame->has_tail_call_loop)
        return frame->roles & FRAME_EVAL;
    return i + 1 == frames->count || frame[1].file != frame->file;
}

static size_t find_outermost_stand_in(const frame_vec *frames)
{
    for (size_t i = frames->count; i-- > 1;)
        if (frames->items[i].has_tail_call_loop && frames->items[i - 1].file == frames->items[i].file)
            return i;
    return frames->count;
}

/* Each call of the interpreter's loop runs the Python frames up to the next that is an entry. */
uint32_t frames_to_stack(struct examiner *examiner, const frame_vec *frames, python_calls calls)
{
    size_t count = 0, next = 0, outermost = calls.count ? find_outermost_stand_in(frames) : frames->count;
    vec_reserve(&examiner->frame_ids, frames->count + calls.count);
    uint32_t *ids = examiner->frame_ids.items;
    for (size_t i = 0; i <= frames->count; i++) {
        bool is_past_end = i == frames->count, is_done = !is_past_end && !runs_python(frames, i);
        for (; !is_done && next < calls.count; next++) {
            is_done = calls.items[next].is_entry && i < outermost;
            if (calls.items[next].frame)
                ids[count++] = calls.items[next].frame;
        }
        if (!is_past_end)
            ids[count++] = frame_id(examiner, &frames->items[i]);
    }
    return catalog_add_stack(examiner->catalog, ids, count);
}

bool frame_is_runtime(const struct walked_frame *frame)
{
    return is_runtime_code(frame->file ? frame->file->binary->flags : 0, frame->roles);
}

bool frame_is_allocator(const struct walked_frame *frame)
{
    return frame->roles & FRAME_ALLOCATOR || (frame->file && frame->file->binary->flags & MODULE_ALLOCATOR);
}
