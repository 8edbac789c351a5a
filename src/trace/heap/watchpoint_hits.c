#include "trace/heap/watchpoint_hits.h"

#include <limits.h>

#include "allocators/spare.h"
#include "arch/code.h"
#include "examine/watched_access.h"
#include "trace/processes/crashes.h"

/* Where an allocator may keep a free block's size and links, counted from the block's start. */
#define LINKS_START (-8)
#define LINKS_END 32
/* A string function may round its pointer down to a whole vector and, near the end of a page, to as much as
 * it reads in one round of its loop. */
#define USUAL_ROUNDING 32
#define LARGEST_ROUNDING 256
#define LARGEST_VECTOR 64

enum access {
    ACCESS_NONE, /* or none that can be shown */
    ACCESS_READ,
    ACCESS_WRITE,
};

static bool has_index(const struct pointer_use *use)
{
    return use->index < HW_REGISTERS;
}

/* Whether the registers at the trap still give the address that the instruction has used. */
static bool has_known_address(const struct pointer_use *use)
{
    if (!use->width || use->base >= HW_REGISTERS)
        return false;
    if (processor_has_link_register())
        return true; /* it has not been executed yet */
    register_set used = REGISTER_BIT(use->base);
    if (has_index(use))
        used |= REGISTER_BIT(use->index);
    return !(use->written & used);
}

/* On arm64 the kernel blames the nearest watchpoint for a trap that it cannot place, and qemu 7 trips one for
 * any unaligned store later in its page. */
static bool touches_watchpoint(const struct pointer_use *use, const __u64 *registers,
                               const struct watchpoint *watchpoint)
{
    uint64_t base = registers[use->base] + (uint64_t)use->displacement;
    uint64_t index = has_index(use) ? registers[use->index] : 0;
    /* An index on arm64 may be of 64 bits, or of 32 with or without a sign. */
    const uint64_t indexes[] = {index, (uint32_t)index, (uint64_t)(int64_t)(int32_t)index};
    for (size_t i = 0; i < COUNT_OF(indexes); i++) {
        /* The processor may ignore a pointer's top bits. */
        uint64_t start = (base + indexes[i] * use->scale) % processor->user_addresses;
        if (start < watchpoint->address + watchpoint->length && watchpoint->address < start + use->width)
            return true;
    }
    return false;
}

/* Reads from the file, because the process's own code may have our breakpoints. */
static bool read_code_before(struct tracee *tracee, uint64_t ip, uint8_t code[STORE_CONTEXT_SIZE])
{
    const struct loaded_module *module = image_module_at(&tracee->examined.image, ip - 1);
    if (!module)
        return false;
    uint64_t start = ip - STORE_CONTEXT_SIZE - module->bias;
    return elf_file_read(module->file->binary->file, start, code, STORE_CONTEXT_SIZE) == STORE_CONTEXT_SIZE;
}

/* String functions read whole vectors, and so do some hand-written loops. Other than for a stale string, a
 * read counts only if the program's own code makes it, of at most a word, and the watched byte is not merely
 * the end of what it reads. */
static bool is_deliberate_read(const struct watched_access *access, const struct watchpoint *watchpoint)
{
    uint8_t width = access->instruction.width;
    if (!access->is_decoded || access->runtime_frames || !width || width > WATCHED_WORD)
        return false;
    bool is_before_block = watchpoint->address < watchpoint->block;
    return is_before_block || watchpoint->address % width == 0;
}

/* What the instruction alone shows, whether or not the watched bytes have changed. */
static enum access judge_instruction(struct tracee *tracee, const __u64 *registers,
                                     const struct watched_access *access, const struct watchpoint *watchpoint)
{
    uint8_t code[STORE_CONTEXT_SIZE];
    if (!read_code_before(tracee, registers[processor->ip], code))
        return ACCESS_NONE;
    bool is_store = access->is_decoded && access->instruction.writes_memory;
    bool is_wide_store = !processor_has_link_register() && code_ends_with_wide_store(code, sizeof(code));
    bool is_address_known = access->is_decoded && !is_wide_store && has_known_address(&access->instruction);
    if (is_address_known && !touches_watchpoint(&access->instruction, registers, watchpoint))
        return ACCESS_NONE;
    if (!is_store && !is_wide_store)
        return is_deliberate_read(access, watchpoint) ? ACCESS_READ : ACCESS_NONE;
    if (processor_has_link_register())
        return is_address_known ? ACCESS_WRITE : ACCESS_NONE;
    return code_judge_store(code, registers, watchpoint->address) == STORE_WROTE ? ACCESS_WRITE : ACCESS_NONE;
}

/* `word` is the aligned word around the watchpoint, as it was at the trap. */
static bool have_watched_bytes_changed(const struct watchpoint *watchpoint, uint64_t word)
{
    if (processor_has_link_register())
        return false; /* the write is still to come */
    uint64_t changed_bits = watchpoint->last_value ^ word;
    if (watchpoint->length == WATCHED_WORD)
        return changed_bits != 0;
    unsigned shift = watchpoint->address % WATCHED_WORD * CHAR_BIT;
    return (uint8_t)(changed_bits >> shift) != 0;
}

static bool is_spare_byte_of_live_block(const struct tracer *tracer, const struct tracee *tracee,
                                        const struct watchpoint *watchpoint)
{
    const struct space *space = tracee_space(tracer, tracee);
    const struct block *block = space ? ledger_find(&space->heap.ledger, watchpoint->block) : NULL;
    if (!block || block->is_freed || block->is_partial || watchpoint->is_in_freed_block)
        return false;
    const struct allocator_kind *allocator = allocator_kind_of(tracer->catalog, block->allocator);
    uint64_t behind_end = watchpoint->address - (watchpoint->block + block->size);
    return behind_end < hw_sure_spare_bytes(allocator->traits.spare_rule, block->size);
}

/* malloc_trim and the like tidy the links of free blocks, and are not always known as the allocator's
 * code. A live block has no links, so a write by sprintf into its spare bytes is none of those. */
static bool may_be_allocators_access(const struct tracer *tracer, const struct tracee *tracee,
                                     const struct watched_access *access, const struct watchpoint *watchpoint)
{
    int64_t offset = (int64_t)(watchpoint->address - watchpoint->block);
    bool is_among_links = offset >= LINKS_START && offset < LINKS_END &&
                          !is_spare_byte_of_live_block(tracer, tracee, watchpoint);
    bool is_deep_in_runtime = access->runtime_frames > 1;
    return access->is_allocators || (is_deep_in_runtime && is_among_links);
}

/* By the ledger. The byte may belong to another block by now. */
static bool is_forbidden_byte(const struct tracer *tracer, const struct tracee *tracee,
                              const struct watchpoint *watchpoint)
{
    const struct space *space = tracee_space(tracer, tracee);
    const struct block *block = space ? ledger_find(&space->heap.ledger, watchpoint->block) : NULL;
    if (!block)
        return false;
    const struct allocator_kind *allocator = allocator_kind_of(tracer->catalog, block->allocator);
    return heap_is_stray_access(&space->heap, (struct located_block){watchpoint->block, block},
                                watchpoint->address, allocator->traits.has_boundary_tags);
}

static enum access judge_access(struct tracee *tracee, const struct hw_record *record,
                                const struct watched_access *access, const struct watchpoint *watchpoint,
                                bool has_changed)
{
    enum access kind = judge_instruction(tracee, record_crash(record)->registers, access, watchpoint);
    /* Another thread may have made the change, so a load is never taken for a write. */
    bool is_load = access->is_decoded && access->instruction.width && !access->instruction.writes_memory;
    if (kind == ACCESS_NONE && has_changed && !is_load)
        return ACCESS_WRITE;
    return kind;
}

/* The address of a load by the runtime that can only be the next bytes of a string or a buffer, or 0.
 *
 * String functions read ahead, but at a displacement from their pointer, which itself moves on only while the
 * string does. An allocator reads whole words, so those do not count. */
static uint64_t find_start_of_string_read(struct tracee *tracee, const __u64 *registers,
                                          const struct watched_access *access)
{
    uint8_t code[STORE_CONTEXT_SIZE];
    if (access->is_allocators || !access->runtime_frames ||
        !read_code_before(tracee, registers[processor->ip], code))
        return 0;
    uint8_t base =
        processor_has_link_register() ? HW_NO_REGISTER : code_base_of_wide_load(code, sizeof(code));
    if (base != HW_NO_REGISTER)
        return registers[base];
    const struct pointer_use *use = &access->instruction;
    if (!access->is_decoded || use->writes_memory || !has_known_address(use))
        return 0;
    bool is_at_pointer = !has_index(use) && !use->displacement;
    return is_at_pointer && use->width != WATCHED_WORD ? registers[use->base] : 0;
}

/* Whether a pointer that belongs to another block may have led to a read from `start`. That can be the end of
 * the block below, with a length of zero, or a pointer into the block above that has been rounded down. */
static bool may_be_for_neighbour(const struct heap *heap, struct located_block freed, uint64_t start,
                                 uint64_t stride)
{
    if (ledger_is_live_at(&heap->ledger, start - 1))
        return true;
    bool is_near_end_of_page = start % HW_PAGE >= HW_PAGE - LARGEST_ROUNDING;
    uint64_t alignment = start & -start;
    uint64_t end = start + MIN(alignment, is_near_end_of_page ? LARGEST_ROUNDING : USUAL_ROUNDING);
    for (uint64_t at = freed.address + stride; at < end; at++)
        if (!heap->is_complete || ledger_is_live_at(&heap->ledger, at))
            return true;
    return false;
}

/* Whether libc has been given a pointer into the freed block that the watchpoint is in. */
static bool is_read_of_stale_string(const struct tracer *tracer, struct tracee *tracee,
                                    const __u64 *registers, const struct watched_access *access,
                                    const struct watchpoint *watchpoint)
{
    if (!watchpoint->is_in_freed_block || !is_forbidden_byte(tracer, tracee, watchpoint))
        return false;
    uint64_t start = find_start_of_string_read(tracee, registers, access);
    bool covers_watchpoint =
        start < watchpoint->address + watchpoint->length && watchpoint->address < start + LARGEST_VECTOR;
    if (start < watchpoint->block || !covers_watchpoint)
        return false;
    const struct heap *heap = &tracee_space(tracer, tracee)->heap;
    struct located_block freed = {watchpoint->block, ledger_find(&heap->ledger, watchpoint->block)};
    uint64_t stride =
        allocator_block_stride(allocator_kind_of(tracer->catalog, freed.block->allocator), freed.block->size);
    return freed.block->is_freed && !may_be_for_neighbour(heap, freed, start, stride);
}

bool watchpoint_hit_report(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size, struct watchpoint *watchpoint)
{
    struct target memory = crash_record_target(tracer, record, size);
    python_calls calls = stack_cache_calls(&tracee->stacks, record->tid);
    struct watched_access access =
        watched_access_examine(&tracee->examined, &memory, record_crash(record), calls);
    bool has_changed = have_watched_bytes_changed(watchpoint, record->watch.word);
    watchpoint->last_value = record->watch.word;
    enum access kind = ACCESS_NONE;
    if (is_read_of_stale_string(tracer, tracee, record_crash(record)->registers, &access, watchpoint))
        kind = ACCESS_READ;
    else if (!may_be_allocators_access(tracer, tracee, &access, watchpoint) &&
             is_forbidden_byte(tracer, tracee, watchpoint))
        kind = judge_access(tracee, record, &access, watchpoint, has_changed);
    if (kind == ACCESS_NONE)
        return false;
    emit(&tracer->emitter, (struct event){.type = EVENT_STRAY_WRITE,
                                          .flags = kind == ACCESS_READ ? STRAY_READ : 0,
                                          .pid = record->pid,
                                          .tid = record->tid,
                                          .stack = access.stack,
                                          .stray_write.address = watchpoint->address,
                                          .stray_write.block = watchpoint->block});
    return true;
}
