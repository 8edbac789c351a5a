#include "target/thread_layout.h"

/* The sizes that are tried for glibc's control block on arm64. */
#define SMALLEST_SIZE_TRIED 1536
#define LARGEST_SIZE_TRIED 2560
#define SIZE_STEP 16

#define DTV_FIRST_MODULE 16           /* the offset of the pointer to the first module's variables */
#define FIRST_VARIABLES_DISTANCE 4096 /* at most, from the thread pointer */

static bool control_block_starts_at_pointer(void)
{
    return processor->thread_local_step < 0;
}

static bool is_glibc_control_block(struct target *memory, uint64_t address)
{
    return target_word(memory, address + GLIBC_MARK_AT) == GLIBC_MARK;
}

/* musl's starts with a pointer to itself. */
static bool is_musl_control_block(struct target *memory, uint64_t address)
{
    return target_word(memory, address) == address;
}

uint64_t thread_control_block(struct target *memory, uint64_t thread_pointer)
{
    if (control_block_starts_at_pointer() || !thread_pointer)
        return thread_pointer;
    for (uint64_t size = SMALLEST_SIZE_TRIED; size <= LARGEST_SIZE_TRIED; size += SIZE_STEP)
        if (is_glibc_control_block(memory, thread_pointer - size))
            return thread_pointer - size;
    if (is_musl_control_block(memory, thread_pointer - MUSL_CONTROL_BLOCK_SIZE))
        return thread_pointer - MUSL_CONTROL_BLOCK_SIZE;
    return thread_pointer;
}

/* On arm64 the word at the thread pointer leads to the DTV, whose first module leads back to just above that
 * word. */
static bool may_be_thread_pointer(struct target *memory, uint64_t address)
{
    uint64_t dtv = target_word(memory, address);
    if (!dtv)
        return false;
    uint64_t variables = target_word(memory, dtv + DTV_FIRST_MODULE);
    return variables > address && variables - address <= FIRST_VARIABLES_DISTANCE;
}

uint64_t thread_pointer_from_robust_list(struct target *memory, uint64_t list)
{
    uint64_t block = list - GLIBC_ROBUST_LIST;
    if (!is_glibc_control_block(memory, block))
        return 0;
    if (control_block_starts_at_pointer())
        return block;
    for (uint64_t size = SMALLEST_SIZE_TRIED; size <= LARGEST_SIZE_TRIED; size += SIZE_STEP)
        if (may_be_thread_pointer(memory, block + size))
            return block + size;
    return 0;
}
