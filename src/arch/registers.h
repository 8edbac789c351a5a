/* The processor's registers (enum hw_register), and where calls, system calls, signals and core files keep
 * them. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arch.h"
#include "records.h"

typedef uint64_t register_set;

#define REGISTER_BIT(number) ((register_set)1 << (number))
#define ALL_REGISTERS (REGISTER_BIT(HW_REGISTERS) - 1)
#define GENERAL_REGISTERS (REGISTER_BIT(HW_GENERAL_REGISTERS) - 1)

#define SYSCALL_SIZE 2
#define ARGUMENT_REGISTERS 6
#define SAVED_REGISTERS 6
#define SAVED_MASK (REGISTER_BIT(SAVED_REGISTERS) - 1)

extern const uint8_t argument_registers[ARGUMENT_REGISTERS];

/* The registers that a call preserves are the first of enum hw_register. */
static inline bool register_is_saved(uint8_t number)
{
    return number < SAVED_REGISTERS;
}

uint8_t register_from_dwarf(uint64_t number);
int register_to_dwarf(uint8_t number);

uint64_t syscall_argument(const __u64 registers[HW_REGISTERS], unsigned index);
/* Where, from its start, a signal frame keeps one of the registers that a call preserves. */
uint64_t signal_frame_offset(uint8_t number);

#define SIGNAL_FRAME_WORDS 28
/* Takes the interrupted registers from a signal frame. `fault` gets the thread's latest fault as of then,
 * which may be an old one. `signal` is the one that it has died of. */
void registers_from_signal_frame(const uint64_t frame[SIGNAL_FRAME_WORDS], uint32_t signal,
                                 __u64 registers[HW_REGISTERS], struct hw_fault *fault);

struct core_thread {
    uint32_t tid, signal;
    __u64 registers[HW_REGISTERS];
    uint64_t thread_pointer;
};

/* A core shows a thread on its way out of the system call that the dump interrupted. Makes the registers as
 * they were inside it, and returns whether there was one. */
bool registers_resume_waiting(__u64 registers[HW_REGISTERS]);
/* From an NT_PRSTATUS note. */
bool registers_from_core(const void *note, size_t size, struct core_thread *thread);
