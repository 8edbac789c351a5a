#include "trace/heap/guard.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>

#include "arch/code.h"
#include "arch/platform.h"
#include "examine/watched_access.h"
#include "model/origin.h"
#include "probe/perf_event.h"
#include "trace/processes/crashes.h"

/* The ranks of watchpoints. Most overflows start at the end, and most uses of a freed object at its first
 * field. */
enum {
    LIKELIEST,
    LIKELY,
    LESS_LIKELY,
};

void guard_consider_stack(struct tracer *tracer, const struct hw_record *record, uint32_t stack)
{
    uint64_t chosen = tracer->options.guard_block.stack;
    if ((chosen && block_choice_stack(tracer->catalog, stack) != chosen) ||
        !stack_matches(tracer->catalog, stack, tracer->options.guard))
        return;
    map_put(&tracer->guard.stacks, stack + 1ULL)->value = true;
    kernel_guard(tracer->kernel, record->stack_hash);
}

/* Returns the link, which keeps the watchpoint alive. A finding that names a block is about a write. */
static int watch(const struct tracer *tracer, uint32_t tid, const struct watchpoint *watchpoint)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_BREAKPOINT,
                                   .bp_type =
                                       tracer->options.guard_block.stack ? HW_BREAKPOINT_W : HW_BREAKPOINT_RW,
                                   .bp_addr = watchpoint->address,
                                   .bp_len = watchpoint->length,
                                   .sample_period = 1,
                                   .exclude_kernel = true,
                                   .inherit = true,
                                   .inherit_thread = true,
                                   .remove_on_exec = true};
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = attr.bp_addr);
    int event = perf_event_open(attr, tid);
    int link =
        event < 0 ? -1 : bpf_link_create(tracer->kernel->write_program, event, BPF_PERF_EVENT, &options);
    file_close(event);
    return link;
}

/* Of equal ones the oldest gives way, as a block is most often misused soon after it is made or freed. */
static bool make_room(struct tracer *tracer, watchpoint_vec *watchpoints, const struct watchpoint *wanted,
                      uint32_t stack)
{
    struct watchpoint *least = watchpoints->items;
    if (watchpoints->count < ARCH_DEBUG_REGISTERS)
        return true;
    vec_each(other, watchpoints)
        if (other->rank > least->rank || (other->rank == least->rank && other->turn < least->turn))
            least = other;
    if (least->rank == LIKELIEST && wanted->rank == LIKELIEST)
        emit_blind_spot(
            &tracer->emitter,
            "some blocks from %s went unwatched: the processor can watch four at a time; narrow --guard",
            stack_culprit(tracer->catalog, stack));
    if (least->rank < wanted->rank || (least->rank == wanted->rank && least->block == wanted->block))
        return false;
    watchpoint_release(least);
    vec_remove(watchpoints, least);
    return true;
}

static void arm(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record, uint32_t stack,
                int64_t offset, uint8_t length, uint8_t rank)
{
    struct watchpoint watchpoint = {
        record->block.address,   record->block.address + (uint64_t)offset, length, rank,
        record->type == HW_FREE, .turn = ++tracer->guard.last_turn};
    if (!record->ticket || watchpoint.address % length ||
        !make_room(tracer, &tracee->watchpoints, &watchpoint, stack))
        return;
    struct target memory = tracee_target(tracer, tracee, record->tid);
    hw_thread_vec threads = target_threads(&memory);
    int error = tracer->guard.has_watchpoints ? errno : ENODEV;
    watchpoint.last_value = target_word(&memory, watchpoint.address & ~7ULL);
    target_close(&memory);
    vec_each(thread, &threads) {
        int link = error ? -1 : watch(tracer, thread->tid, &watchpoint);
        if (link >= 0)
            vec_push(&watchpoint.links, link);
        else if (!error && errno != ESRCH)
            error = errno;
    }
    vec_free(&threads);
    if (!error) {
        vec_push(&tracee->watchpoints, watchpoint);
        return;
    }
    watchpoint_release(&watchpoint);
    if (error == ENOSPC)
        emit_blind_spot(&tracer->emitter,
                        "some blocks went unwatched: something else uses the processor's watchpoints");
    else
        emit_blind_spot(&tracer->emitter,
                        "--guard watches nothing: this machine has no hardware watchpoints for us (%s)",
                        strerror(error));
}

static bool has_headers(const struct tracer *tracer, uint32_t allocator)
{
    return allocator_kind_of(tracer->catalog, allocator)->traits.header_size > 0;
}

void guard_note_allocation(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           const struct event *allocation)
{
    const struct block_choice *choice = &tracer->options.guard_block;
    int64_t size = (int64_t)allocation->heap.size;
    watchpoints_remove_within(&tracee->watchpoints, record->block.address, allocation->heap.size);
    if (!map_get(&tracer->guard.stacks, allocation->stack + 1ULL))
        return;
    tracer->guard.blocks++;
    if (choice->stack && (choice->size != allocation->heap.size ||
                          (choice->ordinal && choice->ordinal != tracer->guard.blocks)))
        return;
    tracer->guard.watched++;
    bool is_inside = choice->offset >= 0 && choice->offset < size;
    if (!choice->stack || is_inside)
        kernel_guard(tracer->kernel, hw_block_key(tracee->pid, record->block.address));
    if (choice->stack && !is_inside)
        arm(tracer, tracee, record, allocation->stack,
            choice->offset < 0 ? choice->offset & ~7LL : choice->offset, choice->offset < 0 ? 8 : 1,
            LIKELIEST);
    if (!choice->stack || choice->offset > size)
        arm(tracer, tracee, record, allocation->stack, size, 1, choice->stack ? LIKELY : LIKELIEST);
    if (!choice->stack && has_headers(tracer, allocation->heap.allocator))
        arm(tracer, tracee, record, allocation->stack, -1, 1, LESS_LIKELY);
}

void guard_note_free(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    const struct block_choice *choice = &tracer->options.guard_block;
    const struct space *space = tracer_heap(tracer, tracee->pid).space;
    const struct block *block =
        space && record->ticket ? ledger_find(&space->heap.ledger, record->block.address) : NULL;
    watchpoints_remove(&tracee->watchpoints, record->block.address);
    if (!block || block->is_freed || !map_get(&tracer->guard.stacks, block->stack + 1ULL))
        return;
    int64_t words = (int64_t)block->size / 8;
    if (choice->stack) {
        bool has_word = choice->offset / 8 < words;
        if (choice->offset >= 0 && (uint64_t)choice->offset < block->size)
            arm(tracer, tracee, record, block->stack, has_word ? choice->offset & ~7LL : choice->offset,
                has_word ? 8 : 1, LIKELIEST);
        return;
    }
    arm(tracer, tracee, record, block->stack, 0, words ? 8 : 1, LIKELIEST);
    /* Counters and flags often come last, behind a buffer. */
    const int64_t others[] = {1, words - 1, 2};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i] < words && (i != 1 || others[i] > 2))
            arm(tracer, tracee, record, block->stack, 8 * others[i], 8, i < 2 ? LIKELY : LESS_LIKELY);
}

enum access {
    ACCESS_NONE,
    ACCESS_READ,
    ACCESS_WRITE,
};

/* x86-64 traps behind the instruction, which may have changed the registers of its address. */
static bool has_known_address(const struct pointer_use *use)
{
    if (!use->width || use->base >= HW_REGISTERS)
        return false;
    register_set used = REGISTER_BIT(use->base) | (use->index < HW_REGISTERS ? REGISTER_BIT(use->index) : 0);
    return processor_has_link() || !(use->written & used);
}

/* On arm64 the kernel blames the nearest watchpoint for a trap that it cannot place, and qemu 7 trips one for
 * any unaligned store later in its page. An index on arm64 may be of 64 bits or of 32. */
static bool reaches(const struct pointer_use *use, const __u64 *registers,
                    const struct watchpoint *watchpoint)
{
    uint64_t index = use->index < HW_REGISTERS ? registers[use->index] : 0;
    const uint64_t indexes[] = {index, (uint32_t)index, (uint64_t)(int64_t)(int32_t)index};
    for (size_t i = 0; i < COUNT_OF(indexes); i++) {
        uint64_t start = (registers[use->base] + (uint64_t)use->displacement + indexes[i] * use->scale) %
                         processor->user_addresses;
        if (start < watchpoint->address + watchpoint->length && watchpoint->address < start + use->width)
            return true;
    }
    return false;
}

/* For an access that has changed nothing. String functions read whole vectors, and so do some hand-written
 * loops. */
static enum access judge_instruction(struct tracee *tracee, const struct hw_record *record,
                                     const struct watched_access *access, const struct watchpoint *watchpoint)
{
    const __u64 *registers = record_crash(record)->registers;
    const struct loaded_module *module =
        image_module_at(&tracee->examined.image, registers[processor->ip] - 1);
    uint8_t before[STORE_CONTEXT_SIZE], width = access->instruction.width;
    if (!module ||
        elf_file_read(module->file->binary->file, registers[processor->ip] - sizeof(before) - module->bias,
                      before, sizeof(before)) < sizeof(before))
        return ACCESS_NONE;
    bool is_store = access->is_decoded && access->instruction.writes_memory;
    bool is_wide_store = !processor_has_link() && code_ends_with_wide_store(before, sizeof(before));
    bool is_placed = access->is_decoded && !is_wide_store && has_known_address(&access->instruction);
    if (is_placed && !reaches(&access->instruction, registers, watchpoint))
        return ACCESS_NONE;
    if (processor_has_link() && is_store)
        return is_placed ? ACCESS_WRITE : ACCESS_NONE;
    if (is_wide_store || is_store)
        return code_judge_store(before, registers, watchpoint->address) == STORE_WROTE ? ACCESS_WRITE
                                                                                       : ACCESS_NONE;
    bool starts_there =
        width && width <= 8 && (watchpoint->address % width == 0 || watchpoint->address < watchpoint->block);
    return access->is_decoded && !access->runtime_frames && starts_there ? ACCESS_READ : ACCESS_NONE;
}

static void judge_access(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         const struct watched_access *access, struct watchpoint *watchpoint)
{
    const struct space *space = tracer_heap(tracer, tracee->pid).space;
    struct located_block guarded = {watchpoint->block,
                                    space ? ledger_find(&space->heap.ledger, watchpoint->block) : NULL};
    uint64_t mask = watchpoint->length == 8 ? ~0ULL : 0xffULL << watchpoint->address % 8 * 8;
    /* arm64 traps before the write. */
    bool has_changed = !processor_has_link() && (watchpoint->last_value ^ record->watch.word) & mask;
    watchpoint->last_value = record->watch.word;
    /* malloc_trim and its kin tidy the links of free blocks, and are not always known as the allocator. */
    bool may_be_tidying = access->runtime_frames > 1 && watchpoint->address - watchpoint->block + 8 < 40;
    if (access->is_allocators || may_be_tidying || !guarded.block)
        return;
    const struct allocator_kind *allocator = allocator_kind_of(tracer->catalog, guarded.block->allocator);
    if (!heap_is_stray_access(&space->heap, guarded, watchpoint->address,
                              allocator->traits.has_boundary_tags))
        return;
    /* Another thread may have changed it since, so a read stays a read. */
    enum access kind = judge_instruction(tracee, record, access, watchpoint);
    if (kind == ACCESS_NONE && has_changed &&
        !(access->is_decoded && access->instruction.width && !access->instruction.writes_memory))
        kind = ACCESS_WRITE;
    if (kind == ACCESS_NONE)
        return;
    emit(&tracer->emitter, (struct event){.type = EVENT_STRAY_WRITE,
                                          .flags = kind == ACCESS_READ ? STRAY_READ : 0,
                                          .pid = record->pid,
                                          .tid = record->tid,
                                          .stack = access->stack,
                                          .stray_write.address = watchpoint->address,
                                          .stray_write.block = watchpoint->block});
    /* Each hit copies a stack, and one has said it all. */
    watchpoints_remove(&tracee->watchpoints, watchpoint->block);
}

void guard_handle_access(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    python_calls calls = stack_cache_calls(&tracee->stacks, record->tid);
    vec_each(watchpoint, &tracee->watchpoints) {
        if (watchpoint->address != record->watch.address)
            continue;
        struct target memory = crash_record_target(tracer, record, size);
        struct watched_access access =
            watched_access_examine(&tracee->examined, &memory, record_crash(record), calls);
        judge_access(tracer, tracee, record, &access, watchpoint);
        return;
    }
}

void guard_note_outcome(struct tracer *tracer)
{
    if (!tracer->options.guard || tracer->guard.watched)
        return;
    if (tracer->options.guard_block.stack)
        emit_blind_spot(&tracer->emitter, "--guard-block matched no block, so nothing was watched; run the "
                                          "same build on the same input, or give only --guard");
    else
        emit_blind_spot(
            &tracer->emitter,
            "--guard '%s' matched no allocation's function, module or file:line, so nothing was watched",
            tracer->options.guard);
}
