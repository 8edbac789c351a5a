/* The description of arm64, and its hooks other than the decoder. code.h and registers.h say what each hook
 * promises. */
#include "arch/arm64.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>

#define BLR ARM64_ENCODING(0xfefff000, 0xd63f0000) /* with or without authentication */
#define MOV_SIGRETURN_TO_X8 0xd2801168             /* mov x8, #SYS_rt_sigreturn */
#define YIELD 0xd503203f
#define WFE 0xd503205f
#define ISB 0xd5033fdf
#define BRK_OF_DEBUGGER 0xd4200000 /* brk #0 */
#define BRK_OF_UPROBE 0xd42000a0   /* brk #5 */

#define ADDRESS_BITS 48

static const uint8_t dwarf_order[] = {0,  1,  2,  3,  4,  5,  6,  7,        8,          9,       10,
                                      11, 12, 13, 14, 15, 16, 17, 18,       19,         20,      21,
                                      22, 23, 24, 25, 26, 27, 28, ARM64_FP, ARM64_LINK, ARM64_SP};

static uint32_t last_instruction(const uint8_t before[CODE_CONTEXT_SIZE])
{
    return arm64_word(before + CODE_CONTEXT_SIZE - ARM64_INSTRUCTION_SIZE);
}

static bool ends_with_call(const uint8_t before[CODE_CONTEXT_SIZE])
{
    uint32_t word = last_instruction(before);
    return arm64_matches(word, ARM64_BL) || arm64_matches(word, BLR);
}

static void call_before(const uint8_t before[CODE_CONTEXT_SIZE], uint64_t return_address, uint64_t *target,
                        uint64_t *slot)
{
    uint32_t word = last_instruction(before);
    *target = 0;
    *slot = 0; /* No single instruction calls through memory. */
    if (arm64_matches(word, ARM64_BL))
        *target = arm64_jump_target(word, return_address - ARM64_INSTRUCTION_SIZE);
}

static void find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                           bool with_jumps, u64_vec *found)
{
    size_t first_aligned = -address % ARM64_INSTRUCTION_SIZE;
    for (size_t at = first_aligned; at + ARM64_INSTRUCTION_SIZE <= size; at += ARM64_INSTRUCTION_SIZE) {
        uint32_t word = arm64_word(bytes + at);
        bool is_wanted = arm64_matches(word, ARM64_BL) || (with_jumps && arm64_matches(word, ARM64_B));
        if (is_wanted && arm64_jump_target(word, address + at) == target)
            vec_push(found, address + at + ARM64_INSTRUCTION_SIZE);
    }
}

static bool is_signal_return(const uint8_t *bytes, size_t size)
{
    if (size < 2 * ARM64_INSTRUCTION_SIZE)
        return false;
    return arm64_word(bytes) == MOV_SIGRETURN_TO_X8 &&
           arm64_word(bytes + ARM64_INSTRUCTION_SIZE) == ARM64_SVC;
}

static bool has_spin_hint(const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at + ARM64_INSTRUCTION_SIZE <= size; at += ARM64_INSTRUCTION_SIZE) {
        uint32_t word = arm64_word(bytes + at);
        if (word == YIELD || word == WFE || word == ISB)
            return true;
    }
    return false;
}

static bool is_breakpoint(uint32_t first_bytes)
{
    return first_bytes == BRK_OF_DEBUGGER || first_bytes == BRK_OF_UPROBE;
}

/* The words of a signal frame. It starts with the siginfo and the head of a ucontext. After the general
 * registers come records, each with a header that has its kind and its size: first one with the vector
 * registers, and then, if the thread has had a fault, one with its syndrome (the register ESR). */
enum {
    FRAME_FAULT_ADDRESS = 38,
    FRAME_REGISTERS = 39,
    FRAME_SYNDROME_HEADER = 140,
    FRAME_SYNDROME = 141,
    FRAME_WORDS
};
_Static_assert(FRAME_WORDS <= MOST_SIGNAL_FRAME_WORDS, "callers must have room for a frame");

#define SYNDROME_HEADER (16ULL << 32 | 0x45535201) /* its size, and the kernel's ESR_MAGIC */
#define SYNDROME_CLASS ARM64_BITS(31, 26)
#define SYNDROME_IS_WRITE ARM64_BIT(6)
#define SYNDROME_FAULT_TYPE ARM64_BITS(5, 2)

enum exception_class {
    CLASS_UNDEFINED_INSTRUCTION = 0,
    CLASS_INSTRUCTION_ABORT = 0x20,
    CLASS_MISALIGNED_PC = 0x22,
    CLASS_DATA_ABORT = 0x24,
};

/* The types of fault up to this one mean that nothing is mapped at the address. */
#define FAULT_TYPE_TRANSLATION 1

static void from_signal_frame(const uint64_t *frame, uint32_t signal, __u64 registers[HW_REGISTERS],
                              struct hw_fault *fault)
{
    for (size_t i = 0; i <= ARM64_PC; i++)
        registers[i] = frame[FRAME_REGISTERS + i];
    *fault = (struct hw_fault){.ip = registers[ARM64_PC], .sp = registers[ARM64_SP], .code = SI_KERNEL};
    if (frame[FRAME_SYNDROME_HEADER] != SYNDROME_HEADER)
        return;

    uint32_t syndrome = (uint32_t)frame[FRAME_SYNDROME];
    uint32_t class = arm64_get(syndrome, SYNDROME_CLASS);
    switch (class) {
    case CLASS_DATA_ABORT:
    case CLASS_INSTRUCTION_ABORT:
        fault->signal = signal == SIGBUS ? SIGBUS : SIGSEGV;
        fault->address = frame[FRAME_FAULT_ADDRESS];
        fault->is_write = class == CLASS_DATA_ABORT && arm64_get(syndrome, SYNDROME_IS_WRITE);
        break;
    case CLASS_MISALIGNED_PC:
        fault->signal = SIGBUS;
        fault->address = fault->ip;
        break;
    case CLASS_UNDEFINED_INSTRUCTION:
        fault->signal = SIGILL;
        return;
    default:
        return;
    }
    bool is_unmapped = arm64_get(syndrome, SYNDROME_FAULT_TYPE) <= FAULT_TYPE_TRANSLATION;
    fault->code = is_unmapped ? SEGV_MAPERR : SEGV_ACCERR;
}

/* A core has no record of the system call, so the code must tell. The kernel has already set most calls up
 * to start again, by moving the thread back onto its svc. The others have returned EINTR, which has
 * overwritten their first argument. */
static bool resume_waiting(__u64 registers[HW_REGISTERS], const uint8_t around[CODE_CONTEXT_SIZE])
{
    bool is_after_syscall = arm64_word(around) == ARM64_SVC;
    bool will_restart = arm64_word(around + ARM64_INSTRUCTION_SIZE) == ARM64_SVC;
    bool was_interrupted = is_after_syscall && registers[ARM64_X0] == (uint64_t)-EINTR;
    if (will_restart)
        registers[ARM64_PC] += ARM64_INSTRUCTION_SIZE;
    registers[ARM64_ORIGINAL_X0] = registers[ARM64_X0];
    registers[ARM64_SYSCALL] = will_restart || is_after_syscall ? registers[ARM64_X8] : UINT64_MAX;
    return will_restart || was_interrupted;
}

const struct processor arm64_processor = {
    .name = "arm64",
    .elf_machine = EM_AARCH64,
    .slot_relocations = {R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT},
    .user_addresses = 1ULL << ADDRESS_BITS,
    .code_address_mask = (1ULL << ADDRESS_BITS) - 1,
    .ip = ARM64_PC,
    .sp = ARM64_SP,
    .fp = ARM64_FP,
    .result = ARM64_X0,
    .syscall = ARM64_SYSCALL,
    .link = ARM64_LINK,
    .general_registers = ARM64_LINK + 1,
    .first_saved = ARM64_X19,
    .saved_count = ARM64_FP - ARM64_X19 + 1,
    .arguments = {0, 1, 2, 3, 4, 5},
    .syscall_arguments = {ARM64_ORIGINAL_X0, 1, 2, 3, 4, 5},
    .by_dwarf_number = dwarf_order,
    .dwarf_numbers = COUNT_OF(dwarf_order),
    .dwarf_return_address = ARM64_LINK,
    .registers_in_core = ARM64_STATE + 1,
    .direct_call_size = ARM64_INSTRUCTION_SIZE,
    .syscall_size = ARM64_INSTRUCTION_SIZE,
    .system_calls = {[CALL_READ] = CALL_NUMBER(63),
                     [CALL_READV] = CALL_NUMBER(65),
                     [CALL_RECVFROM] = CALL_NUMBER(207),
                     [CALL_RECVMSG] = CALL_NUMBER(212),
                     [CALL_WRITE] = CALL_NUMBER(64),
                     [CALL_WRITEV] = CALL_NUMBER(66),
                     [CALL_SENDTO] = CALL_NUMBER(206),
                     [CALL_SENDMSG] = CALL_NUMBER(211),
                     [CALL_ACCEPT] = CALL_NUMBER(202),
                     [CALL_ACCEPT4] = CALL_NUMBER(242),
                     [CALL_CONNECT] = CALL_NUMBER(203),
                     [CALL_PPOLL] = CALL_NUMBER(73),
                     [CALL_EPOLL_PWAIT] = CALL_NUMBER(22),
                     [CALL_EPOLL_PWAIT2] = CALL_NUMBER(441),
                     [CALL_FUTEX] = CALL_NUMBER(98),
                     [CALL_NANOSLEEP] = CALL_NUMBER(101),
                     [CALL_CLOCK_NANOSLEEP] = CALL_NUMBER(115),
                     [CALL_WAIT4] = CALL_NUMBER(260),
                     [CALL_WAITID] = CALL_NUMBER(95),
                     [CALL_FLOCK] = CALL_NUMBER(32),
                     [CALL_FCNTL] = CALL_NUMBER(25),
                     [CALL_CLONE] = CALL_NUMBER(220),
                     [CALL_CLONE3] = CALL_NUMBER(435),
                     [CALL_PSELECT] = CALL_NUMBER(72),
                     [CALL_RESTART] = CALL_NUMBER(128),
                     [CALL_SIGSUSPEND] = CALL_NUMBER(133),
                     [CALL_SIGTIMEDWAIT] = CALL_NUMBER(137),
                     [CALL_YIELD] = CALL_NUMBER(124)},
    .signal_frame_words = FRAME_WORDS,
    .thread_local_step = 8,
    .glibc_thread_id = 208,
    .decode = arm64_decode,
    .ends_with_call = ends_with_call,
    .call_before = call_before,
    .find_transfers = find_transfers,
    .is_signal_return = is_signal_return,
    .has_spin_hint = has_spin_hint,
    .breakpoint = 0xd42000a0,
    .breakpoint_size = 4,
    .is_breakpoint = is_breakpoint,
    .from_signal_frame = from_signal_frame,
    .resume_waiting = resume_waiting,
};
