/* Where calls, system calls, signals and core files keep the registers. */
#pragma once

#include "arch/processor.h"

typedef uint64_t register_set;

#define REGISTER_BIT(number) ((register_set)1 << (number))
#define ALL_REGISTERS (REGISTER_BIT(HW_REGISTERS) - 1)
#define GENERAL_REGISTERS (REGISTER_BIT(processor->general_registers) - 1)
#define SAVED_MASK ((REGISTER_BIT(processor->saved) - 1) << processor->first_saved)

static inline bool register_is_saved(uint8_t number)
{
    return (uint8_t)(number - processor->first_saved) < processor->saved;
}

uint8_t register_from_dwarf(uint64_t number);
int register_to_dwarf(uint8_t number);

/* The one by which the thread last entered the kernel. */
enum system_call syscall_of(const __u64 registers[HW_REGISTERS]);
/* Whether that has its result. */
bool syscall_has_returned(const __u64 registers[HW_REGISTERS]);

static inline uint64_t syscall_argument(const __u64 registers[HW_REGISTERS], unsigned index)
{
    return registers[processor->syscall_arguments[index]];
}

/* Makes them those of a thread that is inside the call with this number; -1 is none. */
void registers_in_syscall(__u64 registers[HW_REGISTERS], int64_t number,
                          const uint64_t arguments[ARGUMENT_REGISTERS]);

/* Takes the interrupted registers from a signal frame. `fault` gets the thread's latest fault as of then,
 * which may be an old one. `signal` is the one that it has died of. */
static inline void registers_from_signal_frame(const uint64_t *frame, uint32_t signal,
                                               __u64 registers[HW_REGISTERS], struct hw_fault *fault)
{
    processor->from_signal_frame(frame, signal, registers, fault);
    registers[processor->syscall] = UINT64_MAX;
}

/* On arm64 a handler returns to code in no file, so its frame is known by the word at this offset. */
#define SIGNAL_FRAME_MARK_AT 592
#define SIGNAL_FRAME_MARK 0x21046508001ULL

/* A core shows a thread on its way out of the system call that the dump interrupted. Makes the registers as
 * they were inside it, and returns whether there was one. The instruction pointer is in the middle of
 * `around`. */
static inline bool registers_resume_waiting(__u64 registers[HW_REGISTERS],
                                            const uint8_t around[CODE_CONTEXT_SIZE])
{
    return processor->resume_waiting(registers, around);
}
