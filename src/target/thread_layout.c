#include "target/thread_layout.h"

#define LEAST_GLIBC_CONTROL_BLOCK 1536
#define LARGEST_GLIBC_CONTROL_BLOCK 2560
#define ALIGNMENT 16
#define FIRST_VARIABLES_REACH 4096

uint64_t thread_control_block(struct target *memory, uint64_t thread_pointer)
{
    if (processor->thread_local_step < 0 || !thread_pointer)
        return thread_pointer;
    for (uint64_t size = LEAST_GLIBC_CONTROL_BLOCK; size <= LARGEST_GLIBC_CONTROL_BLOCK; size += ALIGNMENT)
        if (target_word(memory, thread_pointer - size + GLIBC_MARK_AT) == GLIBC_MARK)
            return thread_pointer - size;
    uint64_t of_musl = thread_pointer - MUSL_CONTROL_BLOCK_SIZE;
    return target_word(memory, of_musl) == of_musl ? of_musl : thread_pointer;
}

uint64_t thread_pointer_from_robust_list(struct target *memory, uint64_t list)
{
    uint64_t block = list - GLIBC_ROBUST_LIST;
    if (target_word(memory, block + GLIBC_MARK_AT) != GLIBC_MARK)
        return 0;
    if (processor->thread_local_step < 0)
        return block;
    /* It points at a table of each module's variables, of which the first lie just behind it. */
    for (uint64_t at = block + LEAST_GLIBC_CONTROL_BLOCK; at <= block + LARGEST_GLIBC_CONTROL_BLOCK;
         at += ALIGNMENT) {
        uint64_t table = target_word(memory, at);
        if (table && target_word(memory, table + 16) - at - 1 < FIRST_VARIABLES_REACH)
            return at;
    }
    return 0;
}
