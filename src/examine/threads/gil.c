#include "examine/threads/gil.h"

#include "base/rounding.h"
#include "examine/threads/seen_threads.h"

/* The start of CPython's struct _gil_runtime_state. */
struct gil_fields {
    uint64_t interval;
    uint64_t last_holder;
    uint32_t locked, padding;
    uint64_t switch_number;
};

/* The futex is in its condition variable, and in which word of that depends on glibc's version. */
#define FIRST_FUTEX_WORD 64
#define LAST_FUTEX_WORD 72

struct gil gil_read(struct target *memory, uint64_t address)
{
    struct gil_fields fields;
    if (!target_read(memory, address, &fields, sizeof(fields)) || fields.locked != 1 || !fields.last_holder)
        return (struct gil){0};
    return (struct gil){.address = address, .holder = fields.last_holder, .switches = fields.switch_number};
}

struct gil gil_awaited_by(struct target *memory, const struct hw_thread *thread)
{
    const __u64 *registers = thread->registers;
    struct gil gil = {0};
    bool is_in_futex_call = syscall_of(registers) == CALL_FUTEX && !syscall_has_returned(registers);
    if (!is_in_futex_call || !syscall_argument(registers, FUTEX_TIMEOUT))
        return gil;
    uint64_t word = round_down(syscall_argument(registers, FUTEX_WORD), sizeof(uint64_t));
    for (uint64_t offset = FIRST_FUTEX_WORD; offset <= LAST_FUTEX_WORD && !gil.address;
         offset += sizeof(word))
        gil = gil_read(memory, word - offset);
    return gil;
}
