#include "arch/registers.h"

#include <errno.h>
#include <signal.h>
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

void registers_from_signal_frame(const uint64_t frame[SIGNAL_FRAME_WORDS], uint32_t signal,
                                 __u64 registers[HW_REGISTERS], struct hw_fault *fault)
{
    enum {
        FIRST = 5,
        ERROR = 24,
        TRAP = 25,
        ADDRESS = 27
    };
    enum {
        DIVISION = 0,
        BAD_OPCODE = 6,
        PROTECTION = 13,
        PAGE_FAULT = 14
    };
    static const uint8_t order[] = {HW_R8,  HW_R9, HW_R10, HW_R11, HW_R12, HW_R13, HW_R14, HW_R15, HW_RDI,
                                    HW_RSI, HW_FP, HW_RBX, HW_RDX, HW_RAX, HW_RCX, HW_SP,  HW_IP};
    for (size_t i = 0; i < COUNT_OF(order); i++)
        registers[order[i]] = frame[FIRST + i];
    registers[HW_SYSCALL] = UINT64_MAX;
    *fault = (struct hw_fault){registers[HW_IP], registers[HW_SP], .code = SI_KERNEL};
    if (frame[TRAP] == PAGE_FAULT) {
        fault->signal = signal == SIGBUS ? SIGBUS : SIGSEGV;
        fault->code = frame[ERROR] & 1 ? SEGV_ACCERR : SEGV_MAPERR;
        fault->address = frame[ADDRESS];
        fault->is_write = frame[ERROR] >> 1 & 1;
    } else {
        fault->signal = frame[TRAP] == PROTECTION                     ? SIGSEGV
                        : frame[TRAP] == BAD_OPCODE                   ? SIGILL
                        : frame[TRAP] == DIVISION && signal == SIGFPE ? SIGFPE
                                                                      : 0;
    }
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
