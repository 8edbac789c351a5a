/* The processor that the target runs on. That is our own, unless a core file says otherwise. */
#pragma once

#include <linux/types.h>

#include "arch.h"
#include "base/memory.h"
#include "records.h"

#define ARGUMENT_REGISTERS 6
#define MOST_SAVED_REGISTERS 11
#define MOST_SIGNAL_FRAME_WORDS 142
#define STACK_ALIGNMENT 16
#define CODE_CONTEXT_SIZE 8

/* The system calls that a wait is told by. */
enum system_call {
    CALL_NONE,
    CALL_OTHER,
    CALL_READ,
    CALL_READV,
    CALL_RECVFROM,
    CALL_RECVMSG,
    CALL_WRITE,
    CALL_WRITEV,
    CALL_SENDTO,
    CALL_SENDMSG,
    CALL_ACCEPT,
    CALL_ACCEPT4,
    CALL_CONNECT,
    CALL_POLL,
    CALL_PPOLL,
    CALL_SELECT,
    CALL_PSELECT,
    CALL_EPOLL_WAIT,
    CALL_EPOLL_PWAIT,
    CALL_EPOLL_PWAIT2,
    CALL_FUTEX,
    CALL_NANOSLEEP,
    CALL_CLOCK_NANOSLEEP,
    CALL_RESTART,
    CALL_WAIT4,
    CALL_WAITID,
    CALL_PAUSE,
    CALL_SIGSUSPEND,
    CALL_SIGTIMEDWAIT,
    CALL_FLOCK,
    CALL_FCNTL,
    CALL_CLONE,
    CALL_YIELD,
    SYSTEM_CALLS,
};

/* A table's entry for a call. It is 0 for one that the processor lacks. */
#define CALL_NUMBER(number) ((number) + 1)

struct instruction;

struct processor {
    const char *name;
    uint16_t elf_machine;
    uint32_t slot_relocations[2]; /* those that fill a slot with a symbol's address */
    uint64_t user_addresses;
    uint64_t code_address_mask; /* leaves out a return address's signature */

    /* Registers, by their index in struct pt_regs. */
    uint8_t ip, sp, fp, result, syscall;
    uint8_t link;               /* HW_NO_REGISTER where a call pushes its return address */
    uint8_t general_registers;  /* the first so many */
    uint8_t first_saved, saved; /* those that a call preserves lie in a row */
    uint8_t arguments[ARGUMENT_REGISTERS], syscall_arguments[ARGUMENT_REGISTERS];
    const uint8_t *by_dwarf_number;
    uint8_t dwarf_numbers, dwarf_return_address;
    uint8_t registers_in_core;      /* words in NT_PRSTATUS */
    uint8_t thread_pointer_in_core; /* among those; or 0, and it is in NT_ARM_TLS */

    uint8_t call_pushes, direct_call_size, syscall_size;
    uint8_t red_zone; /* below the stack pointer, and in use */
    uint16_t system_calls[SYSTEM_CALLS];
    uint16_t signal_frame_words;

    /* The thread pointer stands between a thread's control block and its variables. */
    int32_t thread_local_step;
    uint16_t glibc_thread_id; /* where in its control block; later fields lie alike */

    /* Each as the function in code.h, instruction.h or registers.h that has its name. */
    bool (*decode)(const uint8_t *bytes, size_t size, struct instruction *out);
    bool (*ends_with_call)(const uint8_t before[CODE_CONTEXT_SIZE]);
    void (*call_before)(const uint8_t before[CODE_CONTEXT_SIZE], uint64_t return_address, uint64_t *target,
                        uint64_t *slot);
    void (*find_transfers)(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                           bool with_jumps, u64_vec *found);
    bool (*is_signal_return)(const uint8_t *bytes, size_t size);
    bool (*has_spin_hint)(const uint8_t *bytes, size_t size);
    bool (*is_breakpoint)(uint32_t first_bytes);
    void (*from_signal_frame)(const uint64_t *frame, uint32_t signal, __u64 registers[HW_REGISTERS],
                              struct hw_fault *fault);
    bool (*resume_waiting)(__u64 registers[HW_REGISTERS], const uint8_t around[CODE_CONTEXT_SIZE]);
};

extern const struct processor x86_64_processor, arm64_processor;
extern const struct processor *processor;

/* Before any file of the target is opened. Returns false for one that we do not know. */
bool processor_choose(uint16_t elf_machine);

static inline bool processor_has_link(void)
{
    return processor->link != HW_NO_REGISTER;
}

/* arm64 ignores the top byte of a pointer, and leaves it out of a fault's address. */
static inline uint64_t untagged(uint64_t address)
{
    return processor_has_link() ? address << 8 >> 8 : address;
}

/* Of the target's kernel. */
uint64_t page_size(void);
/* For a core file. What is no page size is ignored. */
void page_size_choose(uint64_t size);
