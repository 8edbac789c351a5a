#include "examine/unwind.h"

#include <string.h>

#include "arch/platform.h"
#include "model/stack.h"
#include "rules.h"

#define MAX_SCAN_WORDS 512

static struct unwind_rule rule_of(const struct unwinder *unwinder, const struct walked_frame *frame)
{
    if (frame->point && !frame->point->has_rule)
        code_point_guess_rule(unwinder->process->examiner->modules, frame->file, frame->offset,
                              frame->is_interrupted);
    return frame->point ? frame->point->rule : FRAME_POINTER_RULE;
}

void unwind_push(struct examined_process *process, frame_vec *frames, uint64_t ip, bool is_certain)
{
    struct walked_frame frame = {.ip = ip, .is_interrupted = !frames->count};
    const struct loaded_module *module = image_module_at(&process->image, ip - 1);
    if (module) {
        frame.file = module->file;
        frame.offset = ip - module->bias;
        frame.point = code_point_at(process->examiner->modules, module->file, frame.offset);
        frame.roles = frame.point->roles;
    }
    if (frames->count) {
        const struct walked_frame *callee = &frames->items[frames->count - 1];
        frame.is_interrupted = callee->roles & FRAME_SIGNAL;
        if (!is_certain && (!callee->point || callee->point->rule.is_guessed || !callee->point->rule.kind))
            frame.roles |= FRAME_GUESSED;
    }
    vec_push(frames, frame);
}

static uint64_t read_return_address(const struct unwinder *unwinder, uint64_t slot)
{
    uint64_t address = target_word(unwinder->memory, slot);
    for (size_t i = 0; i < HW_MAX_PENDING; i++)
        if (unwinder->slots[i].sp == slot && hw_is_trampoline(address))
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
    return rule->base == HW_FP && !unwinder->may_scan && !image_module_at(&unwinder->process->image, address);
}

static uint64_t leave_signal_frame(struct unwinder *unwinder)
{
    uint64_t *registers = unwinder->registers, context = registers[HW_SP];
    for (uint8_t i = 0; i < SAVED_REGISTERS; i++)
        registers[i] = target_word(unwinder->memory, context + signal_frame_offset(i));
    registers[HW_SP] = target_word(unwinder->memory, context + HW_SIGNAL_SP);
    unwinder->known = SAVED_MASK | REGISTER_BIT(HW_SP);
    return target_word(unwinder->memory, context + HW_SIGNAL_IP) + 1;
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
    uint64_t ip = top > registers[HW_SP] && top % 8 == 0
                      ? read_return_address(unwinder, top - HW_RETURN_ADDRESS_BELOW_TOP)
                      : 0;
    if (ip < HW_PAGE ||
        (must_verify && !is_return_address(unwinder, ip) && !may_be_generated(unwinder, rule, ip)))
        return 0;

    if (rule->is_fp_at_fp)
        registers[HW_FP] = target_word(unwinder->memory, registers[HW_FP]);
    unwinder->known &= SAVED_MASK | REGISTER_BIT(HW_SP);
    for (uint8_t i = 0; i < SAVED_REGISTERS; i++)
        if (rule->saved[i] && target_read(unwinder->memory, top + (uint64_t)rule->saved[i], &registers[i],
                                          sizeof(registers[i])))
            unwinder->known |= REGISTER_BIT(i);
    registers[HW_SP] = top;
    return ip;
}

static uint64_t scan(struct unwinder *unwinder)
{
    for (uint64_t slot = unwinder->registers[HW_SP] & ~7ULL, words = 0; words < MAX_SCAN_WORDS;
         slot += 8, words++) {
        uint64_t ip = read_return_address(unwinder, slot);
        if (is_return_address(unwinder, ip)) {
            unwinder->registers[HW_SP] = slot + HW_RETURN_ADDRESS_BELOW_TOP;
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
        frame->sp = unwinder->registers[HW_SP];
        uint8_t once = frame->roles & FRAME_ONCE
                           ? binary_once_register_at(frame->file->binary, frame->offset - 1)
                           : HW_NO_REGISTER;
        if (once != HW_NO_REGISTER && unwinder->known & REGISTER_BIT(once))
            frame->once = unwinder->registers[once];

        bool must_verify = rule.is_guessed && (frame->point || (unwinder->may_scan && frames->count == 1));
        uint64_t ip = rule.kind == UNWIND_SIGNAL ? leave_signal_frame(unwinder)
                                                 : leave_frame(unwinder, &rule, must_verify);
        bool is_lost = ip < HW_PAGE && (rule.kind == UNWIND_UNKNOWN || must_verify);
        if (unwinder->take_rule)
            unwinder->take_rule(unwinder->rule_context, frame->ip,
                                is_lost ? &(struct unwind_rule){0} : &rule);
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
    bool is_in_syscall = (int64_t)registers[HW_SYSCALL] >= 0;
    unwind_push(process, &frames, registers[HW_IP] + 1 - (is_in_syscall ? SYSCALL_SIZE : 0), true);
    unwind_on(&unwinder, &frames);
    return frames;
}

frame_vec unwind_after_wild_jump(struct examined_process *process, struct target *memory,
                                 const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots)
{
    struct unwinder unwinder = {
        process, memory, slots, .may_scan = true, .limit = WHOLE_STACK, .known = ALL_REGISTERS};
    const struct loaded_module *module = image_module_at(&process->image, registers[HW_IP]);
    struct walked_frame first = {.ip = registers[HW_IP] + 1, .sp = registers[HW_SP], .is_interrupted = true};
    module = module ? module : image_unloaded_at(&process->image, registers[HW_IP]);
    if (module) {
        first.file = module->file;
        first.offset = first.ip - module->bias;
        first.point = code_point_at(process->examiner->modules, first.file, first.offset);
        first.roles = first.point->roles;
    }
    frame_vec frames = {0};
    vec_push(&frames, first);
    memcpy(unwinder.registers, registers, sizeof(unwinder.registers));
    uint64_t caller = leave_frame(&unwinder, &FRAMELESS_RULE, true);
    /* Then it was a return, or the library went while the thread was in it. */
    if (!caller && first.point)
        unwind_on(&unwinder, &frames);
    else if (caller || (caller = scan(&unwinder))) {
        unwind_push(process, &frames, caller, unwinder.registers[HW_SP] == first.sp + HW_CALL_PUSHES);
        unwind_on(&unwinder, &frames);
    }
    return frames;
}

static uint32_t frame_id(const struct examiner *examiner, const struct walked_frame *frame)
{
    if (frame->point && frame->roles == frame->point->roles)
        return frame->point->frame;
    return catalog_add_frame(examiner->catalog, frame->file ? frame->file->id : 0,
                             frame->file ? frame->offset : frame->ip, frame->roles);
}

/* Where the loop cannot be told from the rest of the interpreter, the last of each row of its frames stands
 * in. */
static bool runs_python(const frame_vec *frames, size_t i)
{
    const struct module_file *file = frames->items[i].file;
    if (!file || !file->binary->has_tail_call_loop)
        return frames->items[i].roles & FRAME_EVAL;
    return i + 1 == frames->count || frames->items[i + 1].file != file;
}

static size_t find_outermost_stand_in(const frame_vec *frames)
{
    for (size_t i = frames->count; i-- > 1;)
        if (frames->items[i].file && frames->items[i].file->binary->has_tail_call_loop &&
            frames->items[i - 1].file == frames->items[i].file)
            return i;
    return frames->count;
}

/* Each call of the interpreter's loop runs the Python frames up to the next that is an entry. */
uint32_t frames_to_stack(struct examiner *examiner, const frame_vec *frames, python_calls calls)
{
    u32_vec ids = {0};
    size_t next = 0, outermost = calls.count ? find_outermost_stand_in(frames) : frames->count;
    vec_reserve(&ids, frames->count + calls.count);
    for (size_t i = 0; i <= frames->count; i++) {
        bool is_past_end = i == frames->count, is_done = !is_past_end && !runs_python(frames, i);
        for (; !is_done && next < calls.count; next++) {
            is_done = calls.items[next].is_entry && i < outermost;
            if (calls.items[next].frame)
                vec_push(&ids, calls.items[next].frame);
        }
        if (!is_past_end)
            vec_push(&ids, frame_id(examiner, &frames->items[i]));
    }

    /* A new stack mostly shares its outer frames with the one before, and those need no lookup. */
    u32_vec *path = &examiner->last_path;
    size_t shared = 0;
    while (shared < MIN(path->count, ids.count) &&
           stack_frame_id(examiner->catalog, path->items[shared]) == ids.items[ids.count - 1 - shared])
        shared++;
    uint32_t stack = shared ? path->items[shared - 1] : 0;
    for (path->count = shared; path->count < ids.count;)
        vec_push(path,
                 stack = catalog_add_call(examiner->catalog, stack, ids.items[ids.count - 1 - path->count]));
    vec_free(&ids);
    vec_free(&calls);
    return stack;
}

bool frame_is_runtime(const struct walked_frame *frame)
{
    return is_runtime_code(frame->file ? frame->file->binary->flags : 0, frame->roles);
}

bool frame_is_allocator(const struct walked_frame *frame)
{
    return frame->roles & FRAME_ALLOCATOR || (frame->file && frame->file->binary->flags & MODULE_ALLOCATOR);
}
