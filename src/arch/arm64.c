#include "arch/arm64.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>

#define X8 8

static const uint8_t dwarf_order[] = {0,  1,  2,  3,  4,  5,  6,  7,        8,          9,       10,
                                      11, 12, 13, 14, 15, 16, 17, 18,       19,         20,      21,
                                      22, 23, 24, 25, 26, 27, 28, ARM64_FP, ARM64_LINK, ARM64_SP};

/* blr, with or without authentication. */
static bool ends_with_call(const uint8_t before[CODE_CONTEXT_SIZE])
{
    uint32_t word = arm64_word(before + 4);
    return (word & ARM64_OPCODE_MASK) == ARM64_BL || (word & 0xfefff000) == 0xd63f0000;
}

static void call_before(const uint8_t before[CODE_CONTEXT_SIZE], uint64_t return_address, uint64_t *target,
                        uint64_t *slot)
{
    uint32_t word = arm64_word(before + 4);
    *target = (word & ARM64_OPCODE_MASK) == ARM64_BL ? arm64_jump_target(word, return_address - 4) : 0;
    *slot = 0;
}

static void find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                           bool with_jumps, u64_vec *found)
{
    for (size_t at = -address % 4; at + 4 <= size; at += 4) {
        uint32_t word = arm64_word(bytes + at), opcode = word & ARM64_OPCODE_MASK;
        if ((opcode == ARM64_BL || (with_jumps && opcode == ARM64_B)) &&
            arm64_jump_target(word, address + at) == target)
            vec_push(found, address + at + 4);
    }
}

static bool is_signal_return(const uint8_t *bytes, size_t size)
{
    const uint32_t sigreturn_into_x8 = 0xd2801168;
    return size >= 8 && arm64_word(bytes) == sigreturn_into_x8 && arm64_word(bytes + 4) == ARM64_SVC;
}

static bool has_spin_hint(const uint8_t *bytes, size_t size)
{
    const uint32_t yield = 0xd503203f, wfe = 0xd503205f, isb = 0xd5033fdf;
    for (size_t at = 0; at + 4 <= size; at += 4) {
        uint32_t word = arm64_word(bytes + at);
        if (word == yield || word == wfe || word == isb)
            return true;
    }
    return false;
}

/* A debugger's, or the kernel's own for a probe. */
static bool is_breakpoint(uint32_t first_bytes)
{
    return first_bytes == 0xd4200000 || first_bytes == 0xd42000a0;
}

/* The signal's information comes first. A record with the fault's syndrome follows the vector registers. */
static void from_signal_frame(const uint64_t *frame, uint32_t signal, __u64 registers[HW_REGISTERS],
                              struct hw_fault *fault)
{
    enum {
        ADDRESS = 38,
        FIRST = 39,
        SYNDROME_MARK = 140,
        SYNDROME = 141,
    };
    enum {
        UNDEFINED = 0,
        INSTRUCTION_ABORT = 0x20,
        ODD_ADDRESS = 0x22,
        DATA_ABORT = 0x24,
        NO_TRANSLATION = 4,
        IS_WRITE = 0x40,
    };
    for (size_t i = 0; i <= ARM64_PC; i++)
        registers[i] = frame[FIRST + i];
    *fault = (struct hw_fault){registers[ARM64_PC], registers[ARM64_SP], .code = SI_KERNEL};
    uint64_t syndrome = frame[SYNDROME], class = syndrome >> 26 & 63;
    if (frame[SYNDROME_MARK] != 0x1045535201)
        return;
    if (class == DATA_ABORT || class == INSTRUCTION_ABORT || class == ODD_ADDRESS) {
        fault->signal = signal == SIGBUS || class == ODD_ADDRESS ? SIGBUS : SIGSEGV;
        fault->code = (syndrome & 0x3c) <= NO_TRANSLATION ? SEGV_MAPERR : SEGV_ACCERR;
        fault->address = class == ODD_ADDRESS ? fault->ip : frame[ADDRESS];
        fault->is_write = class == DATA_ABORT && syndrome & IS_WRITE;
    } else if (class == UNDEFINED) {
        fault->signal = SIGILL;
    }
}

/* The kernel has already set most calls up to start again. Of the others the first argument is gone. */
static bool resume_waiting(__u64 registers[HW_REGISTERS], const uint8_t around[CODE_CONTEXT_SIZE])
{
    bool restarts = arm64_word(around + 4) == ARM64_SVC,
         is_waiting = restarts || (arm64_word(around) == ARM64_SVC && registers[0] == (uint64_t)-EINTR);
    registers[ARM64_PC] += restarts ? 4 : 0;
    registers[ARM64_ORIGINAL_X0] = registers[0];
    registers[ARM64_SYSCALL] = is_waiting || arm64_word(around) == ARM64_SVC ? registers[X8] : UINT64_MAX;
    return is_waiting;
}

const struct processor arm64_processor = {
    .name = "arm64",
    .elf_machine = EM_AARCH64,
    .slot_relocations = {R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT},
    .user_addresses = 1ULL << 48,
    .code_address_mask = (1ULL << 48) - 1,
    .ip = ARM64_PC,
    .sp = ARM64_SP,
    .fp = ARM64_FP,
    .result = 0,
    .syscall = ARM64_SYSCALL,
    .link = ARM64_LINK,
    .general_registers = ARM64_LINK + 1,
    .first_saved = 19,
    .saved = 11,
    .arguments = {0, 1, 2, 3, 4, 5},
    .syscall_arguments = {ARM64_ORIGINAL_X0, 1, 2, 3, 4, 5},
    .by_dwarf_number = dwarf_order,
    .dwarf_numbers = COUNT_OF(dwarf_order),
    .dwarf_return_address = ARM64_LINK,
    .registers_in_core = ARM64_STATE + 1,
    .direct_call_size = 4,
    .syscall_size = 4,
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
                     [CALL_PSELECT] = CALL_NUMBER(72),
                     [CALL_RESTART] = CALL_NUMBER(128),
                     [CALL_SIGSUSPEND] = CALL_NUMBER(133),
                     [CALL_SIGTIMEDWAIT] = CALL_NUMBER(137),
                     [CALL_YIELD] = CALL_NUMBER(124)},
    .signal_frame_words = 142,
    .thread_local_step = 8,
    .glibc_thread_id = 208,
    .decode = arm64_decode,
    .ends_with_call = ends_with_call,
    .call_before = call_before,
    .find_transfers = find_transfers,
    .is_signal_return = is_signal_return,
    .has_spin_hint = has_spin_hint,
    .is_breakpoint = is_breakpoint,
    .from_signal_frame = from_signal_frame,
    .resume_waiting = resume_waiting,
};
