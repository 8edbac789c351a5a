#include "arch/registers.h"

#include <errno.h>
#include <string.h>

uint8_t register_from_dwarf(uint64_t number)
{
    return number < processor->dwarf_numbers ? processor->by_dwarf_number[number] : HW_NO_REGISTER;
}

int register_to_dwarf(uint8_t number)
{
    const uint8_t *order = processor->by_dwarf_number;
    return (int)((const uint8_t *)memchr(order, number, processor->dwarf_numbers) - order);
}

enum system_call syscall_of(const __u64 registers[HW_REGISTERS])
{
    int32_t number = (int32_t)registers[processor->syscall];
    for (enum system_call call = CALL_OTHER + 1; number >= 0 && call < SYSTEM_CALLS; call++)
        if (processor->system_calls[call] == CALL_NUMBER((int64_t)number))
            return call;
    return number < 0 ? CALL_NONE : CALL_OTHER;
}

/* Until then arm64 leaves the first argument there. */
static uint64_t result_so_far(const __u64 registers[HW_REGISTERS])
{
    return processor->result == processor->arguments[0] ? syscall_argument(registers, 0) : (uint64_t)-ENOSYS;
}

bool syscall_has_returned(const __u64 registers[HW_REGISTERS])
{
    return registers[processor->result] != result_so_far(registers);
}

void registers_in_syscall(__u64 registers[HW_REGISTERS], int64_t number,
                          const uint64_t arguments[ARGUMENT_REGISTERS])
{
    for (size_t i = 0; i < ARGUMENT_REGISTERS; i++)
        registers[processor->syscall_arguments[i]] = arguments[i];
    registers[processor->syscall] = (uint64_t)number;
    registers[processor->result] = result_so_far(registers);
}
