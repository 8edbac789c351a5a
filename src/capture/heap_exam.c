#include "capture/heap_exam.h"

#include <string.h>

#include "base/text.h"

/* glibc puts a size word with three flags before each block. */
#define HEADER 8
#define PREVIOUS_IN_USE 1
#define MMAPPED 2
#define MIN_CHUNK 32
#define MAX_CHUNK (1ULL << 44)
/* A remainder too small to be a chunk stays with the block, as does an aligned block's. */
#define MAX_SLACK 48
#define SHOWN_BYTES 16
#define TIME_LIMIT (2 * SECOND)

struct exam {
    const struct catalog *catalog;
    const struct ledger *ledger;
    struct target_memory *memory;
    uint64_t deadline;
    uint64_t focus; /* the block in the held thread's hands: no other thread changes its header */
    uint64_t damaged;
    uint64_t culprit;
};

static bool is_from(const struct exam *exam, const struct block *block, const char *allocator)
{
    return block && !block->is_partial &&
           !strcmp(catalog_allocator_name(exam->catalog, block->allocator), allocator);
}

static uint64_t least_chunk(const struct block *block)
{
    return MAX((block->size + HEADER + 15ULL) & ~15ULL, MIN_CHUNK);
}

static bool is_possible(const struct exam *exam, uint64_t address, uint64_t header)
{
    uint64_t size = header & ~7ULL;
    uint8_t last;
    bool ends_in_memory =
        !exam->memory->tid || !size || target_read(exam->memory, address - 2 * HEADER + size - 1, &last, 1);
    return size % 16 == 0 && size < MAX_CHUNK && ends_in_memory;
}

/* A block that was freed, or is being freed by a thread that still runs, may have merged with the next. */
static bool is_header_damaged(const struct exam *exam, uint64_t address, const struct block *block)
{
    uint64_t header;
    if (!target_read(exam->memory, address - HEADER, &header, sizeof(header)))
        return false;
    uint64_t size = header & ~7ULL;
    if (header & MMAPPED)
        return size < block->size || size >= MAX_CHUNK || (address + size) % HW_PAGE > 2 * HEADER;
    if (!is_possible(exam, address, header))
        return true;
    if (address == exam->focus)
        return size < least_chunk(block) || (size > least_chunk(block) + MAX_SLACK && !block->is_freed);
    return size < (block->is_freed ? MIN_CHUNK : least_chunk(block));
}

static bool ends_at(const struct exam *exam, struct located_block found, uint64_t address)
{
    if (!is_from(exam, found.block, "glibc"))
        return false;
    if (is_header_damaged(exam, found.address, found.block))
        return address - found.address - least_chunk(found.block) <= 16;
    uint64_t header = target_word(exam->memory, found.address - HEADER);
    return found.address + (header ? header & ~7ULL : least_chunk(found.block)) == address;
}

/* The ledger also has the blocks that used to lie here, so a live one goes first. */
static struct located_block find_neighbour(const struct exam *exam, uint64_t address)
{
    struct located_block found = ledger_find_before(exam->ledger, address, true);
    if (!found.block)
        found = ledger_find_container(exam->ledger, address - MAX_SLACK - MIN_CHUNK);
    if (ends_at(exam, found, address))
        return found;
    uint64_t floor = found.address;
    for (found.address = address;
         (found = ledger_find_before(exam->ledger, found.address, false)).block && found.address > floor;)
        if (ends_at(exam, found, address))
            return found;
    return (struct located_block){0};
}

/* An overflow may run over several blocks. It began in the last one whose own header is whole. */
static void blame_before(struct exam *exam, uint64_t address)
{
    struct located_block before;
    while ((before = find_neighbour(exam, address)).block &&
           is_header_damaged(exam, before.address, before.block))
        address = before.address;
    exam->damaged = address - HEADER;
    exam->culprit = before.address;
}

/* After a fault there are only copies, which may have a block's end and not its header. It has one of two
 * sizes. */
static bool examine_end_alone(struct exam *exam, uint64_t address, const struct block *block)
{
    uint64_t next = address + least_chunk(block);
    if (block->is_freed || is_possible(exam, next, target_word(exam->memory, next - HEADER)) ||
        is_possible(exam, next + 16, target_word(exam->memory, next + 16 - HEADER)))
        return false;
    exam->damaged = next - HEADER;
    exam->culprit = address;
    return true;
}

static bool examine_glibc_block(struct exam *exam, uint64_t address, const struct block *block)
{
    if (!exam->memory->tid && !target_word(exam->memory, address - HEADER))
        return examine_end_alone(exam, address, block);
    if (is_header_damaged(exam, address, block)) {
        blame_before(exam, address);
        return true;
    }
    uint64_t header = target_word(exam->memory, address - HEADER), next = address + (header & ~7ULL),
             next_header;
    if (!header || header & MMAPPED ||
        !target_read(exam->memory, next - HEADER, &next_header, sizeof(next_header)))
        return false;
    /* Once the free has begun, glibc itself may have marked the block as unused. */
    if (!is_possible(exam, next, next_header) || next_header & MMAPPED ||
        (!(next_header & PREVIOUS_IN_USE) && (!block->is_freed || !next_header))) {
        exam->damaged = next - HEADER;
        exam->culprit = address;
    }
    return exam->damaged;
}

/* musl keeps a zero byte behind every block. */
static bool examine_musl_block(struct exam *exam, uint64_t address, const struct block *block)
{
    uint8_t marker;
    if (target_read(exam->memory, address + block->size, &marker, 1) && marker) {
        exam->damaged = address + block->size;
        exam->culprit = address;
    }
    return exam->damaged;
}

static bool examine_block(struct exam *exam, uint64_t address, const struct block *block)
{
    return is_from(exam, block, "glibc")
               ? examine_glibc_block(exam, address, block)
               : is_from(exam, block, "musl") && examine_musl_block(exam, address, block);
}

static bool examine_next(void *context, uint64_t address, const struct block *block)
{
    struct exam *exam = context;
    return block->is_freed || (!examine_block(exam, address, block) && clock_now() < exam->deadline);
}

static void emit_damage(struct capture *capture, const struct hw_record *record, const struct exam *exam,
                        struct event event)
{
    uint8_t bytes[SHOWN_BYTES];
    size_t size = 0;
    while (size < sizeof(bytes) && target_read(exam->memory, exam->damaged + size, &bytes[size], 1))
        size++;
    char *hex = text_hex(bytes, size);
    event.type = EVENT_DAMAGE;
    event.pid = record->pid;
    event.tid = record->tid;
    event.address = exam->damaged;
    event.extra = exam->culprit;
    event.text = catalog_add_text(capture->catalog, hex);
    free(hex);
    /* A finding may have to wait for symbols, and the thread must not. */
    capture_answer(capture, record, 0);
    capture_emit(capture, event);
}

static bool begin_exam(struct exam *exam, const struct capture *capture, uint32_t pid,
                       struct target_memory *memory, uint64_t focus)
{
    const struct process *process = model_find_process(capture->model, pid);
    if (!process || process->space->is_heap_broken)
        return false;
    *exam = (struct exam){
        capture->catalog, &process->space->heap.ledger, memory, clock_now() + TIME_LIMIT, focus, 0, 0};
    return true;
}

/* Before the allocator has objected, a layout is believed only if it has held for some other block. */
static bool is_layout_proven(const struct exam *exam, const struct tracee *tracee, const struct block *block)
{
    uint64_t header = target_word(exam->memory, exam->focus - HEADER);
    bool is_mapped = header & MMAPPED && (header & ~7ULL) - block->size < 2 * HW_PAGE;
    return !is_mapped && (exam->culprit || tracee->has_shown_chunk_layout);
}

void examine_at_free(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                     uint32_t stack)
{
    struct target_memory memory = {.tid = record->tid};
    struct exam exam;
    tracee_read_hooks(capture, tracee, record->tid);
    if (tracee->has_unknown_hooks || !begin_exam(&exam, capture, record->pid, &memory, record->address))
        return;
    const struct block *block = ledger_find(exam.ledger, record->address);
    /* If the hold has timed out, the free has gone ahead, and what we read means nothing. */
    if (is_from(&exam, block, "glibc") && !block->is_freed && !block->is_unsure &&
        examine_block(&exam, record->address, block) && is_layout_proven(&exam, tracee, block) &&
        kernel_is_holding(capture->kernel, record))
        emit_damage(capture, record, &exam, (struct event){.flags = DAMAGE_AT_FREE, .stack = stack});
    target_memory_free(&memory);
}

void examine_at_death(struct capture *capture, const struct hw_record *record, struct target_memory *memory,
                      uint64_t pointer)
{
    struct exam exam;
    if (!begin_exam(&exam, capture, record->pid, memory, pointer))
        return;
    if (!examine_block(&exam, pointer, ledger_find(exam.ledger, pointer)))
        ledger_visit_in_order(exam.ledger, examine_next, &exam);
    if (exam.damaged)
        emit_damage(capture, record, &exam, (struct event){0});
}
