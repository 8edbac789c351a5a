#include "arch/registers.h"

#include <errno.h>
#include <string.h>

uint8_t register_from_dwarf(uint64_t number)
{
    return number < processor->dwarf_numbers ? processor->by_dwarf_number[number] : HW_NO_REGISTER;
}

int register_to_dwarf(uint8_t number)
{
    const uint8_t *entry = memchr(processor->by_dwarf_number, number, processor->dwarf_numbers);
    assert(entry);
    return (int)(entry - processor->by_dwarf_number);
}

enum system_call syscall_of(const __u64 registers[HW_REGISTERS])
{
    int32_t number = (int32_t)registers[processor->syscall];
    if (number < 0)
        return CALL_NONE;
    for (enum system_call call = CALL_OTHER + 1; call < SYSTEM_CALLS; call++)
        if (processor->system_calls[call] == CALL_NUMBER((int64_t)number))
            return call;
    return CALL_OTHER;
}

/* Returns what the result's register holds while a system call is under way. On arm64 the first argument
 * came in that register and is still there. On x86-64 the kernel has put -ENOSYS there. */
static uint64_t placeholder_for_result(const __u64 registers[HW_REGISTERS])
{
    if (processor->result == processor->arguments[0])
        return syscall_argument(registers, 0);
    return (uint64_t)-ENOSYS;
}

bool syscall_has_returned(const __u64 registers[HW_REGISTERS])
{
    return registers[processor->result] != placeholder_for_result(registers);
}

void registers_in_syscall(__u64 registers[HW_REGISTERS], int64_t number,
                          const uint64_t arguments[ARGUMENT_REGISTERS])
{
    for (size_t i = 0; i < ARGUMENT_REGISTERS; i++)
        registers[processor->syscall_arguments[i]] = arguments[i];
    registers[processor->syscall] = (uint64_t)number;
    registers[processor->result] = placeholder_for_result(registers);
}
