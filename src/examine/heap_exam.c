#include "examine/heap_exam.h"

#include "base/text.h"
#include "examine/heap_walker.h"

#define SHOWN_BYTES 16
#define TIME_LIMIT (2 * SECOND)
#define GLIBC_MMAPPED 2

static const struct heap_walker *const walkers[] = {&glibc_walker, &musl_walker};

static bool check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    for (size_t i = 0; i < COUNT_OF(walkers); i++)
        if (heap_exam_is_from(exam, block, walkers[i]->allocator))
            return walkers[i]->check_block(exam, address, block);
    return false;
}

static bool check_next(void *context, uint64_t address, const struct block *block)
{
    struct heap_exam *exam = context;
    return block->is_freed || (!check_block(exam, address, block) && clock_now() < exam->deadline);
}

static struct event describe(struct catalog *catalog, const struct heap_exam *exam)
{
    uint8_t bytes[SHOWN_BYTES];
    size_t size = 0;
    while (size < sizeof(bytes) && target_read(exam->memory, exam->damaged + size, &bytes[size], 1))
        size++;
    char *hex = text_hex(bytes, size);
    struct event event = {.type = EVENT_DAMAGE,
                          .damage = {exam->damaged, exam->culprit, catalog_add_text(catalog, hex)}};
    free(hex);
    return event;
}

static struct heap_exam begin_exam(const struct catalog *catalog, const struct space *space,
                                   struct target *memory, uint64_t focus)
{
    return (struct heap_exam){.catalog = catalog,
                              .ledger = &space->heap.ledger,
                              .memory = memory,
                              .deadline = clock_now() + TIME_LIMIT,
                              .focus = focus};
}

bool heap_examine_at_free(struct catalog *catalog, const struct space *space, struct target *memory,
                          uint64_t pointer, bool is_layout_proven, struct event *damage)
{
    struct heap_exam exam = begin_exam(catalog, space, memory, pointer);
    const struct block *block = ledger_find(exam.ledger, pointer);
    if (space->is_heap_broken || !heap_exam_is_from(&exam, block, "glibc") || block->is_freed ||
        block->is_unsure || !check_block(&exam, pointer, block))
        return false;
    /* Before the allocator has objected, a layout is believed only if it has held for some other block. */
    uint64_t header = target_word(memory, pointer - sizeof(header));
    bool is_mapped = header & GLIBC_MMAPPED && (header & ~7ULL) - block->size < 2 * HW_PAGE;
    if (is_mapped || !(exam.culprit || is_layout_proven))
        return false;
    *damage = describe(catalog, &exam);
    damage->flags = DAMAGE_AT_FREE;
    /* If the pause has timed out, the free has gone ahead, and what we read means nothing. */
    return target_is_still(memory);
}

bool heap_examine_at_crash(struct catalog *catalog, const struct space *space, struct target *memory,
                           uint64_t pointer, struct event *damage)
{
    struct heap_exam exam = begin_exam(catalog, space, memory, pointer);
    if (space->is_heap_broken)
        return false;
    if (!check_block(&exam, pointer, ledger_find(exam.ledger, pointer)))
        ledger_visit_in_order(exam.ledger, check_next, &exam);
    if (exam.damaged)
        *damage = describe(catalog, &exam);
    return exam.damaged;
}
