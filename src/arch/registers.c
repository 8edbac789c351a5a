#include "arch/registers.h"

#include <errno.h>
#include <string.h>
#include <sys/procfs.h>
#include <sys/user.h>

#include "base/memory.h"

const uint8_t argument_registers[ARGUMENT_REGISTERS] = {HW_RDI, HW_RSI, HW_RDX, HW_RCX, HW_R8, HW_R9};

static const uint8_t dwarf_order[] = {HW_RAX, HW_RDX, HW_RCX, HW_RBX, HW_RSI, HW_RDI, HW_FP,  HW_SP, HW_R8,
                                      HW_R9,  HW_R10, HW_R11, HW_R12, HW_R13, HW_R14, HW_R15, HW_IP};

uint8_t register_from_dwarf(uint64_t number)
{
    return number < COUNT_OF(dwarf_order) ? dwarf_order[number] : HW_NO_REGISTER;
}

int register_to_dwarf(uint8_t number)
{
    return (int)((const uint8_t *)memchr(dwarf_order, number, sizeof(dwarf_order)) - dwarf_order);
}

uint64_t syscall_argument(const __u64 registers[HW_REGISTERS], unsigned index)
{
    static const uint8_t order[] = {HW_RDI, HW_RSI, HW_RDX, HW_R10, HW_R8, HW_R9};
    return registers[order[index]];
}

uint64_t signal_frame_offset(uint8_t number)
{
    enum {
        R12 = 72,
        RBX = 128
    };
    return number == HW_FP ? HW_SIGNAL_FP : number == HW_RBX ? RBX : R12 + 8U * (HW_R12 - number);
}

bool registers_resume_waiting(__u64 registers[HW_REGISTERS])
{
    enum {
        FIRST_RESTART_CODE = 512,
        LAST_RESTART_CODE = 516
    };
    int64_t error = -(int64_t)registers[HW_RESULT];
    if ((int64_t)registers[HW_SYSCALL] < 0 ||
        (error != EINTR && (error < FIRST_RESTART_CODE || error > LAST_RESTART_CODE)))
        return false;
    registers[HW_RESULT] = (uint64_t)-ENOSYS;
    return true;
}

bool registers_from_core(const void *note, size_t size, struct core_thread *thread)
{
    struct elf_prstatus status;
    struct user_regs_struct saved;
    if (size < sizeof(status))
        return false;
    memcpy(&status, note, sizeof(status));
    memcpy(&saved, status.pr_reg, sizeof(saved));
    *thread = (struct core_thread){(uint32_t)status.pr_pid, (uint32_t)status.pr_cursig,
                                   .thread_pointer = saved.fs_base};
    memcpy(thread->registers, &saved, sizeof(thread->registers));
    return true;
}
