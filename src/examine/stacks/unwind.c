#include "examine/stacks/unwind.h"

#include <string.h>

#include "arch/processor.h"
#include "model/stack.h"
#include "rules.h"

#define WORD_SIZE sizeof(uint64_t)
#define MAX_SCAN_WORDS 512  /* how far above the stack pointer a scan looks */
#define LOCATED_FRAMES 1024 /* the entries in the cache of frames */

/* From an address to a frame. */

/* An entry of the examiner's cache of frames, which is indexed by a hash of the address. */
struct located_frame {
    struct walked_frame frame;
    uint64_t image_version;
};

/* `module` is NULL for generated code. */
static struct walked_frame make_frame(struct examiner *examiner, const struct loaded_module *module,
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

/* Most frames of a new stack were in one of the last few, so they are cached. The result is good until the
 * next call. */
static inline const struct walked_frame *locate_frame(struct examined_process *process, uint64_t ip)
{
    struct examiner *examiner = process->examiner;
    if (!examiner->located)
        examiner->located = must_alloc(LOCATED_FRAMES * sizeof(*examiner->located));
    struct located_frame *cached = &examiner->located[hash_word(ip) % LOCATED_FRAMES];
    bool is_current = cached->image_version && cached->image_version == process->image.version;
    if (cached->frame.ip != ip || !is_current) {
        cached->frame = make_frame(examiner, image_module_at(&process->image, ip - 1), ip);
        cached->image_version = process->image.version;
    }
    return &cached->frame;
}

static bool has_exact_rule(const struct walked_frame *frame)
{
    if (frame->has_table_rule)
        return true;
    /* The point may have got its rule since the frame was cached. */
    return frame->point && frame->point->rule.kind && !frame->point->rule.is_guessed;
}

void unwind_fill(struct examined_process *process, struct walked_frame *frames, size_t index, uint64_t ip,
                 bool is_certain)
{
    struct walked_frame *frame = &frames[index];
    *frame = *locate_frame(process, ip);
    if (ip == process->signal_return)
        frame->roles |= FRAME_SIGNAL;
    if (index == 0) {
        frame->is_interrupted = true;
        return;
    }
    const struct walked_frame *callee = &frames[index - 1];
    if (callee->roles & FRAME_SIGNAL)
        frame->is_interrupted = true;
    if (!is_certain && !has_exact_rule(callee))
        frame->roles |= FRAME_GUESSED;
}

void unwind_push(struct examined_process *process, frame_vec *frames, uint64_t ip, bool is_certain)
{
    vec_reserve(frames, frames->count + 1);
    unwind_fill(process, frames->items, frames->count++, ip, is_certain);
}

/* From a frame to its caller. The leave_ functions and the scan return the caller's `ip`, and give the
 * unwinder the caller's registers. If they fail they return 0, and change nothing. */

/* No code lies in the first page. */
static bool may_be_code(uint64_t address)
{
    return address >= HW_PAGE;
}

static bool knows_register(const struct unwinder *unwinder, uint8_t index)
{
    return unwinder->known & REGISTER_BIT(index);
}

/* A call preserves only the stack pointer and the callee-saved registers. */
static void forget_scratch_registers(struct unwinder *unwinder)
{
    unwinder->known &= SAVED_MASK | REGISTER_BIT(processor->sp);
}

/* Undoes what pointer authentication or a return probe has done to the return address of the frame that has
 * this top. */
static uint64_t true_return_address(const struct unwinder *unwinder, uint64_t stored, uint64_t top)
{
    uint64_t address = stored & processor->code_address_mask;
    if (!hw_is_trampoline(address))
        return address;
    for (size_t i = 0; i < HW_MAX_PENDING; i++)
        if (unwinder->slots[i].sp + processor->call_pushes == top)
            return unwinder->slots[i].address;
    return address;
}

/* Whether the address is in a module, and just behind a call there. */
static bool is_return_address(const struct unwinder *unwinder, uint64_t address)
{
    const struct loaded_module *module = image_module_at(&unwinder->process->image, address);
    return module && code_point_is_return_address(unwinder->process->examiner->modules, module->file,
                                                  address - module->bias);
}

/* Checks the address that a guessed rule has given. */
static bool is_believable_caller(const struct unwinder *unwinder, const struct unwind_rule *rule,
                                 uint64_t address)
{
    if (is_return_address(unwinder, address))
        return true;
    /* A chain of frame pointers may lead into a JIT compiler's code, which we cannot check. That is accepted
     * only if there is no scan to fall back on. */
    return rule->base == processor->fp && !unwinder->may_scan &&
           !image_module_at(&unwinder->process->image, address);
}

static uint64_t leave_signal_frame(struct unwinder *unwinder)
{
    uint64_t words[MOST_SIGNAL_FRAME_WORDS];
    size_t size = processor->signal_frame_words * WORD_SIZE;
    if (!target_read(unwinder->memory, unwinder->registers[processor->sp], words, size))
        return 0;
    __u64 registers[HW_REGISTERS] = {0};
    struct hw_fault unused_fault = {0};
    registers_from_signal_frame(words, /*signal=*/0, registers, &unused_fault);
    memcpy(unwinder->registers, registers, sizeof(registers));
    unwinder->known = ALL_REGISTERS;
    /* The `ip` of an interrupted frame is one past the start of its instruction: see struct walked_frame. */
    return registers[processor->ip] + 1;
}

/* The saved registers mostly lie in one chunk, so this looks a chunk up only when it needs another. */
static void restore_saved_registers(struct unwinder *unwinder, const struct unwind_rule *rule, uint64_t top)
{
    const uint8_t *chunk = NULL;
    uint64_t chunk_start = 0;
    for (uint8_t i = 0; i < processor->saved_count; i++) {
        uint64_t address = top + (uint64_t)rule->saved[i];
        if (!rule->saved[i] || address % WORD_SIZE != 0)
            continue;
        if (address - chunk_start >= HW_CHUNK) {
            chunk_start = address - address % HW_CHUNK;
            chunk = target_chunk(unwinder->memory, chunk_start);
        }
        if (chunk) {
            memcpy(&unwinder->registers[processor->first_saved + i], chunk + (address - chunk_start),
                   WORD_SIZE);
            unwinder->known |= REGISTER_BIT(processor->first_saved + i);
        }
    }
}

static uint64_t find_frame_top(const struct unwinder *unwinder, const struct unwind_rule *rule)
{
    const uint64_t *registers = unwinder->registers;
    /* If the stack pointer cannot be trusted, the frame pointer serves. In a frame that saves its caller's
     * frame pointer, it points at where that is saved. */
    bool needs_exact_sp = unwinder->is_sp_too_low && rule->base == processor->sp;
    if (needs_exact_sp && rule_saved_fp(rule) && registers[processor->fp] >= registers[processor->sp])
        return registers[processor->fp] - (uint64_t)rule_saved_fp(rule);
    uint64_t address = registers[rule->base] + (uint64_t)rule->offset;
    return rule->is_indirect ? target_word(unwinder->memory, address) + (uint64_t)rule->addend : address;
}

/* Returns the address as it is stored, before true_return_address(). Returns 0 if the rule gives a place
 * where it cannot be. */
static uint64_t read_return_address(const struct unwinder *unwinder, const struct unwind_rule *rule,
                                    uint64_t top)
{
    uint64_t slot = top + (uint64_t)rule->return_at;
    bool is_in_frame = slot >= unwinder->registers[processor->sp] && slot <= top;
    if (!is_in_frame || top % WORD_SIZE != 0)
        return 0;
    if (rule->return_at)
        return target_word(unwinder->memory, slot);
    if (processor_has_link_register() && knows_register(unwinder, processor->link))
        return unwinder->registers[processor->link];
    return 0;
}

static uint64_t leave_frame(struct unwinder *unwinder, const struct unwind_rule *rule, bool must_verify)
{
    if (rule->kind != UNWIND_FRAME || !knows_register(unwinder, rule->base))
        return 0;
    uint64_t top = find_frame_top(unwinder, rule);
    uint64_t ip = true_return_address(unwinder, read_return_address(unwinder, rule, top), top);
    if (!may_be_code(ip) || (must_verify && !is_believable_caller(unwinder, rule, ip)))
        return 0;

    uint64_t *registers = unwinder->registers;
    if (rule->is_fp_at_fp)
        registers[processor->fp] = target_word(unwinder->memory, registers[processor->fp]);
    forget_scratch_registers(unwinder);
    restore_saved_registers(unwinder, rule, top);
    registers[processor->sp] = top;
    unwinder->is_sp_too_low =
        processor_has_link_register() && rule->is_guessed && rule->base == processor->fp;
    return ip;
}

/* Takes the first word above the stack pointer that looks like a return address. */
static uint64_t scan_for_caller(struct unwinder *unwinder)
{
    uint64_t sp = unwinder->registers[processor->sp];
    uint64_t first_slot = sp - sp % WORD_SIZE;
    for (uint64_t i = 0; i < MAX_SCAN_WORDS; i++) {
        uint64_t slot = first_slot + i * WORD_SIZE;
        uint64_t top = slot + WORD_SIZE;
        uint64_t ip = true_return_address(unwinder, target_word(unwinder->memory, slot), top);
        if (!is_return_address(unwinder, ip))
            continue;
        unwinder->registers[processor->sp] = top;
        forget_scratch_registers(unwinder);
        /* On arm64 more of the frame may lie above the return address, and the caller's frame pointer is
         * mostly saved just below it. */
        unwinder->is_sp_too_low = processor_has_link_register();
        if (processor_has_link_register())
            unwinder->registers[processor->fp] = target_word(unwinder->memory, slot - WORD_SIZE);
        return ip;
    }
    return 0;
}

/* The walk. */

static struct unwind_rule rule_of(const struct unwinder *unwinder, const struct walked_frame *frame)
{
    if (!frame->point)
        return frame_pointer_rule();
    if (!frame->point->has_rule)
        code_point_guess_rule(unwinder->process->examiner->modules, frame->file, frame->offset,
                              frame->is_interrupted);
    return frame->point->rule;
}

/* On arm64 a signal handler returns to code that is in no file, and so has no rule that says what it is. */
static bool is_at_unmarked_signal_frame(const struct unwinder *unwinder, const struct walked_frame *frame)
{
    if (!processor_has_link_register() || frame->file || frame->is_interrupted)
        return false;
    uint64_t mark = target_word(unwinder->memory, unwinder->registers[processor->sp] + SIGNAL_FRAME_MARK_AT);
    return mark == SIGNAL_FRAME_MARK;
}

/* A once function keeps the address of its once word in a register, which is known only during the walk. */
static void note_once_word(const struct unwinder *unwinder, struct walked_frame *frame)
{
    if (!(frame->roles & FRAME_ONCE))
        return;
    uint8_t index = binary_once_register_at(frame->file->binary, frame->offset - 1);
    if (index != HW_NO_REGISTER && knows_register(unwinder, index))
        frame->once = unwinder->registers[index];
}

/* Whether the walk has just gone from the program's code into musl's. That is taken for the start of the
 * thread, since musl has no tables to say that a frame is the last. */
static bool is_at_musl_thread_start(const frame_vec *frames)
{
    const struct walked_frame *last = &frames->items[frames->count - 1];
    if (!last->file || !last->file->binary->is_musl || !frame_is_runtime(last))
        return false;
    return frames->count > 1 && !frame_is_runtime(last - 1);
}

/* Tells the user, once for each file, that stacks end early in it. */
static void note_cut_stack(const struct examined_process *process, struct module_file *file)
{
    if (!file || file->has_cut_stacks)
        return;
    file->has_cut_stacks = true;
    emit_blind_spot(process->examiner->emitter,
                    "some stacks are cut short in %s, which lacks unwind information", file->path);
}

/* For a last frame that no rule could leave. Returns its caller's address, or 0. */
static uint64_t leave_without_rule(struct unwinder *unwinder, const frame_vec *frames)
{
    const struct walked_frame *frame = &frames->items[frames->count - 1];
    if (is_at_musl_thread_start(frames))
        return 0;
    /* A stack that may be scanned can be a running thread's, which changes as we read it. A failure there is
     * no sign that the file lacks unwind information, so it is not reported. */
    if (unwinder->may_scan)
        return scan_for_caller(unwinder);
    if (!frame_is_runtime(frame))
        note_cut_stack(unwinder->process, frame->file);
    return 0;
}

/* Whether the rule needs the frame pointer or the link register, which /proc does not show of a thread. A
 * register that it does not show is 0. Walks that start from /proc always have `may_scan`. */
static bool may_need_missing_register(const struct unwinder *unwinder, const struct unwind_rule *rule)
{
    if (!unwinder->may_scan || rule->kind != UNWIND_FRAME)
        return false;
    return unwinder->registers[rule->base] == 0 || !rule->return_at;
}

/* Go runs C on the thread's own stack, and leaves the frame pointer at the caller's frame on the goroutine's.
 * A copy of the first stack lacks the second, so the rule is passed on even if it leads nowhere here. */
static uint64_t leave_switched_stack(struct unwinder *unwinder, struct walked_frame *frame)
{
    struct unwind_rule rule = frame_pointer_rule();
    frame->sp = unwinder->registers[processor->sp];
    if (unwinder->take_rule)
        unwinder->take_rule(unwinder->rule_context, frame, &rule);
    unwinder->registers[processor->sp] = unwinder->registers[processor->fp];
    return leave_frame(unwinder, &rule, /*must_verify=*/true);
}

/* Completes the last frame, and returns its caller's address. At the end of the stack, the result fails
 * may_be_code(). */
static uint64_t step_to_caller(struct unwinder *unwinder, frame_vec *frames)
{
    struct walked_frame *frame = &frames->items[frames->count - 1];
    if (frame_has_switched_stacks(frame))
        return leave_switched_stack(unwinder, frame);
    struct unwind_rule rule = rule_of(unwinder, frame);
    if (is_at_unmarked_signal_frame(unwinder, frame)) {
        rule = (struct unwind_rule){.kind = UNWIND_SIGNAL};
        frame->roles |= FRAME_SIGNAL;
        unwinder->process->signal_return = frame->ip;
    }
    frame->sp = unwinder->registers[processor->sp];
    note_once_word(unwinder, frame);

    /* Generated code is trusted to have a frame pointer. But a thread that was caught at an arbitrary moment
     * may not have set that up yet in its innermost frame. */
    bool may_be_in_prologue = unwinder->may_scan && frames->count == 1;
    bool must_verify = rule.is_guessed && (frame->point || may_be_in_prologue);
    uint64_t ip =
        rule.kind == UNWIND_SIGNAL ? leave_signal_frame(unwinder) : leave_frame(unwinder, &rule, must_verify);

    /* If a rule that we trust gives no caller, the stack has ended. */
    bool is_lost = !may_be_code(ip) &&
                   (rule.kind == UNWIND_UNKNOWN || must_verify || may_need_missing_register(unwinder, &rule));
    if (is_lost)
        rule = (struct unwind_rule){.kind = UNWIND_UNKNOWN};
    if (unwinder->take_rule)
        unwinder->take_rule(unwinder->rule_context, frame, &rule);
    return is_lost ? leave_without_rule(unwinder, frames) : ip;
}

void unwind_on(struct unwinder *unwinder, frame_vec *frames)
{
    assert(frames->count > 0);
    while (frames->count < unwinder->limit) {
        uint64_t ip = step_to_caller(unwinder, frames);
        if (!may_be_code(ip))
            return;
        unwind_push(unwinder->process, frames, ip, /*is_certain=*/false);
    }
}

static struct unwinder unwinder_for_thread(struct examined_process *process, struct target *memory,
                                           const __u64 registers[HW_REGISTERS],
                                           const struct hw_return_slot *slots)
{
    struct unwinder unwinder = {.process = process,
                                .memory = memory,
                                .slots = slots,
                                .may_scan = true,
                                .limit = WHOLE_STACK,
                                .known = ALL_REGISTERS};
    memcpy(unwinder.registers, registers, sizeof(unwinder.registers));
    return unwinder;
}

frame_vec unwind_thread(struct examined_process *process, struct target *memory,
                        const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots)
{
    struct unwinder unwinder = unwinder_for_thread(process, memory, registers, slots);
    uint64_t instruction = registers[processor->ip];
    /* In a system call the register points at the next instruction, which the tables may not cover. */
    if (syscall_of(registers) != CALL_NONE)
        instruction -= processor->syscall_size;
    frame_vec frames = {0};
    unwind_push(process, &frames, instruction + 1, /*is_certain=*/true);
    unwind_on(&unwinder, &frames);
    return frames;
}

frame_vec unwind_after_wild_jump(struct examined_process *process, struct target *memory,
                                 const __u64 registers[HW_REGISTERS], const struct hw_return_slot *slots)
{
    struct unwinder unwinder = unwinder_for_thread(process, memory, registers, slots);
    uint64_t destination = registers[processor->ip];
    const struct loaded_module *module = image_module_at(&process->image, destination);
    if (!module)
        module = image_unloaded_at(&process->image, destination);
    struct walked_frame first = make_frame(process->examiner, module, destination + 1);
    first.sp = registers[processor->sp];
    first.is_interrupted = true;
    frame_vec frames = {0};
    vec_push(&frames, first);

    /* If the jump was a call, the thread is as at the first instruction of a function. */
    struct unwind_rule as_if_called = frameless_rule();
    uint64_t caller = leave_frame(&unwinder, &as_if_called, /*must_verify=*/true);
    if (!caller && first.point) {
        /* It has returned into a library that is gone, or the library went while the thread was in it. The
         * library's own rules still describe the frame. */
        unwind_on(&unwinder, &frames);
        return frames;
    }
    if (!caller)
        caller = scan_for_caller(&unwinder);
    if (caller) {
        bool is_direct_caller = unwinder.registers[processor->sp] == first.sp + processor->call_pushes;
        unwind_push(process, &frames, caller, is_direct_caller);
        unwind_on(&unwinder, &frames);
    }
    return frames;
}

/* From frames to a stack of the catalog. */

uint32_t frame_id(const struct examiner *examiner, const struct walked_frame *frame)
{
    if (frame->id && frame->roles == frame->roles_of_id)
        return frame->id;
    if (!frame->file)
        return catalog_add_frame(examiner->catalog, 0, frame->ip, frame->roles);
    return catalog_add_frame(examiner->catalog, frame->file->id, frame->offset, frame->roles);
}

/* Whether the frame stands for one call of the interpreter's loop. An interpreter that is built with tail
 * calls has no one function for that. There the outermost of each run of its frames is the *stand-in*. A run
 * of one frame has no room for both the loop and an opcode. It is a call of the C API, such as _Py_Dealloc().
 */
static bool is_interpreter_loop(const frame_vec *frames, size_t index)
{
    const struct walked_frame *frame = &frames->items[index];
    if (!frame->has_tail_call_loop)
        return frame->roles & FRAME_EVAL;
    bool is_outermost = index + 1 == frames->count || frames->items[index + 1].file != frame->file;
    return is_outermost && index > 0 && frames->items[index - 1].file == frame->file;
}

/* Returns the index of the outermost stand-in whose run has more than one frame, or else the count. */
static size_t find_outermost_stand_in(const frame_vec *frames)
{
    for (size_t i = frames->count; i-- > 1;)
        if (frames->items[i].has_tail_call_loop && frames->items[i - 1].file == frames->items[i].file)
            return i;
    return frames->count;
}

struct stack_merge {
    uint32_t *ids; /* with room for all frames of both kinds */
    size_t count;
    python_calls calls;
    size_t next_call;
};

/* Appends the next Python frames, up to and including an entry frame, or else all that are left. */
static void take_python_calls(struct stack_merge *merge, bool stops_at_entry)
{
    while (merge->next_call < merge->calls.count) {
        struct python_call call = merge->calls.items[merge->next_call++];
        if (call.frame)
            merge->ids[merge->count++] = call.frame;
        if (call.is_entry && stops_at_entry)
            return;
    }
}

/* One call of the interpreter's loop runs the Python frames up to the next entry frame (see python.h). They
 * go just before that call:
 *
 *     native    malloc  LOOP  sort  LOOP  main
 *     Python    c  b(entry)  a(entry)
 *     merged    malloc  c  b  LOOP  sort  a  LOOP  main
 *
 * A stand-in may stand for several calls, so the outermost gets all that are left. */
uint32_t frames_to_stack(struct examiner *examiner, const frame_vec *frames, python_calls calls)
{
    vec_reserve(&examiner->frame_ids, frames->count + calls.count);
    struct stack_merge merge = {.ids = examiner->frame_ids.items, .calls = calls};
    size_t outermost = calls.count ? find_outermost_stand_in(frames) : frames->count;
    for (size_t i = 0; i < frames->count; i++) {
        if (is_interpreter_loop(frames, i))
            take_python_calls(&merge, i < outermost);
        merge.ids[merge.count++] = frame_id(examiner, &frames->items[i]);
    }
    /* Some are left if the native stack was cut short. */
    take_python_calls(&merge, /*stops_at_entry=*/false);
    assert(merge.count <= frames->count + calls.count);
    return catalog_add_stack(examiner->catalog, merge.ids, merge.count);
}

bool frame_has_switched_stacks(const struct walked_frame *frame)
{
    return frame->roles & FRAME_STACK_SWITCH && !frame->is_interrupted;
}

bool frame_is_runtime(const struct walked_frame *frame)
{
    return is_runtime_code(frame->file ? frame->file->binary->flags : 0, frame->roles);
}

bool frame_is_allocator(const struct walked_frame *frame)
{
    bool is_in_allocator_library = frame->file && frame->file->binary->flags & MODULE_ALLOCATOR;
    return frame->roles & FRAME_ALLOCATOR || is_in_allocator_library;
}
