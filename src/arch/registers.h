/* A thread's registers, and where system calls, signal frames, core files and DWARF keep them.
 *
 * They are passed as an array in the order of the kernel's struct pt_regs, and a register's *number* is its
 * index there. The caller owns the array. */
#pragma once

#include <assert.h>

#include "arch/processor.h"

/* Has a bit for each register. */
typedef uint64_t register_set;
_Static_assert(HW_REGISTERS < 64, "a set must have room for every register");

#define REGISTER_BIT(number) ((register_set)1 << (number))
#define ALL_REGISTERS (REGISTER_BIT(HW_REGISTERS) - 1)
#define GENERAL_REGISTERS (REGISTER_BIT(processor->general_registers) - 1)
#define SAVED_MASK ((REGISTER_BIT(processor->saved_count) - 1) << processor->first_saved)

/* Whether a function must preserve this register for its caller. SAVED_MASK is the set of those. */
static inline bool register_is_saved(uint8_t number)
{
    return number >= processor->first_saved && number < processor->first_saved + processor->saved_count;
}

/* Returns HW_NO_REGISTER for one that we do not follow, such as a vector register. */
uint8_t register_from_dwarf(uint64_t number);
/* The register must be one that DWARF has a number for. */
int register_to_dwarf(uint8_t number);

/* Returns the system call by which the thread last entered the kernel. */
enum system_call syscall_of(const __u64 registers[HW_REGISTERS]);
/* Whether that call has its result, so that the thread is on its way out of the kernel. */
bool syscall_has_returned(const __u64 registers[HW_REGISTERS]);

/* Returns an argument of that call. The first has index 0. */
static inline uint64_t syscall_argument(const __u64 registers[HW_REGISTERS], unsigned index)
{
    assert(index < ARGUMENT_REGISTERS);
    return registers[processor->syscall_arguments[index]];
}

/* Fills in the registers as for a thread that is inside the system call with this number, or in none
 * for -1. */
void registers_in_syscall(__u64 registers[HW_REGISTERS], int64_t number,
                          const uint64_t arguments[ARGUMENT_REGISTERS]);

/* Takes the registers of the interrupted code from a signal frame, which must have `signal_frame_words`.
 * `fault` gets the thread's latest fault at that moment, which may be older than the signal. `signal` is the
 * one that the process has died of, and decides where the frame alone is ambiguous. */
static inline void registers_from_signal_frame(const uint64_t *frame, uint32_t signal,
                                               __u64 registers[HW_REGISTERS], struct hw_fault *fault)
{
    processor->from_signal_frame(frame, signal, registers, fault);
    registers[processor->syscall] = UINT64_MAX;
}

/* On arm64 a signal handler returns to code that is in no file. So its frame is recognized by a word at a
 * fixed offset: the size and the magic number of the record that has the vector registers. */
#define SIGNAL_FRAME_MARK_AT 592
#define SIGNAL_FRAME_MARK 0x21046508001ULL

/* A core shows a waiting thread on its way out of its system call, because the dump has interrupted that.
 * This puts the registers back as they were inside the call, and returns whether the thread was waiting.
 * `around` is the code on both sides of the instruction pointer, half before it and half after. */
static inline bool registers_resume_waiting(__u64 registers[HW_REGISTERS],
                                            const uint8_t around[CODE_CONTEXT_SIZE])
{
    return processor->resume_waiting(registers, around);
}
