/* The processor that the target runs on: x86-64 or arm64. That is our own, unless a core file says
 * otherwise, so both are always built in.
 *
 * Each is described by a constant `struct processor`, and the global `processor` points at the one in force.
 * A register is named by its index in that processor's struct pt_regs. Code outside src/arch gets those
 * indices from the description, and so works for both. */
#pragma once

#include <linux/types.h>

#include "arch.h"
#include "base/memory.h"
#include "records.h"

#define ARGUMENT_REGISTERS 6
#define MOST_SAVED_REGISTERS 11
#define MOST_SIGNAL_FRAME_WORDS 142
#define STACK_ALIGNMENT 16
/* How many bytes of code it takes to recognize a call or a system call. */
#define CODE_CONTEXT_SIZE 8

/* The system calls that show what a thread is waiting for. Each processor has its own numbers for them. */
enum system_call {
    CALL_NONE,  /* the thread is not in a system call */
    CALL_OTHER, /* it is in one that is not listed here */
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
    CALL_CLONE3,
    CALL_FORK,
    CALL_YIELD,
    SYSTEM_CALLS,
};

/* Makes an entry of `system_calls`. It adds one, so that a call which the processor lacks can be left 0. */
#define CALL_NUMBER(number) ((number) + 1)

struct instruction;

struct processor {
    const char *name;
    uint16_t elf_machine;
    uint32_t slot_relocations[2]; /* the types that fill a slot of the GOT with a symbol's address */
    uint64_t user_addresses;      /* every address of user memory is below this */
    uint64_t code_address_mask;   /* strips the signature that pointer authentication adds to an address */

    /* Registers with a role. */
    uint8_t ip, sp, fp;
    uint8_t result;  /* of a function or a system call */
    uint8_t syscall; /* the number of the system call that the thread is in, or -1 */
    uint8_t link;    /* gets a call's return address; HW_NO_REGISTER where the call pushes that instead */
    uint8_t general_registers; /* how many there are, from index 0 on */
    /* A function must preserve `saved_count` registers for its caller, from index `first_saved` on. */
    uint8_t first_saved, saved_count;
    uint8_t arguments[ARGUMENT_REGISTERS];
    uint8_t syscall_arguments[ARGUMENT_REGISTERS];

    /* DWARF numbers the registers in its own way. */
    const uint8_t *by_dwarf_number;
    uint8_t dwarf_numbers;        /* the length of that table */
    uint8_t dwarf_return_address; /* the number under which unwind tables have the return address */

    /* A core file has a thread's registers in a note of type NT_PRSTATUS. */
    uint8_t registers_in_core;      /* how many */
    uint8_t thread_pointer_in_core; /* its index among them; 0 if it has a note of its own, NT_ARM_TLS */

    /* Sizes in bytes. */
    uint8_t call_pushes;                    /* what a call puts on the stack */
    uint8_t direct_call_size, syscall_size; /* of those instructions */
    uint8_t red_zone;                       /* what a function may use below the stack pointer */

    uint32_t breakpoint;        /* the instruction that the kernel writes for a uprobe */
    uint8_t breakpoint_size;    /* in bytes; all instructions start at a multiple of it */
    uint8_t breakpoint_advance; /* how far past a breakpoint the thread stands when it gets SIGTRAP */

    uint16_t system_calls[SYSTEM_CALLS]; /* see CALL_NUMBER() */
    uint16_t signal_frame_words;         /* how many registers_from_signal_frame() needs */

    /* The step from the thread pointer to a thread's variables, one word at a time. It is negative where
     * they lie below it. The control block is on the other side: target/thread_layout.h has a drawing. */
    int32_t thread_local_step;
    uint16_t glibc_thread_id; /* the offset of the thread's id in glibc's control block */

    /* Call these through their wrappers in instruction.h, code.h and registers.h, which describe them. */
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

/* Switches to the processor of a core file. Call it before any of the target's binaries is opened. Returns
 * false, and changes nothing, for a processor that we do not know. */
bool processor_choose(uint16_t elf_machine);

/* Whether a call leaves its return address in a register, as on arm64, and not on the stack. */
static inline bool processor_has_link_register(void)
{
    return processor->link != HW_NO_REGISTER;
}

/* Returns the address as a fault would report it. arm64 ignores the top byte of a pointer, so a program may
 * keep a tag there. */
static inline uint64_t untagged(uint64_t address)
{
    const uint64_t tag_bits = 0xffULL << 56;
    return processor == &arm64_processor ? address & ~tag_bits : address;
}

/* Returns the size of a page in the target's kernel, which is a multiple of HW_PAGE. */
uint64_t page_size(void);
/* Sets it from a core file. A size that no kernel has is ignored. */
void page_size_choose(uint64_t size);
