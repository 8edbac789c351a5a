/* musl's slots. */
#include "examine/heap_walker.h"

/* musl keeps a zero byte behind every block. */
static bool check_block(struct heap_exam *exam, uint64_t address, const struct block *block)
{
    uint8_t marker;
    if (target_read(exam->memory, address + block->size, &marker, 1) && marker) {
        exam->damaged = address + block->size;
        exam->culprit = address;
    }
    return exam->damaged;
}

const struct heap_walker musl_walker = {"musl", check_block};
