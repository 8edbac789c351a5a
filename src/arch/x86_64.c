/* The description of x86-64, and its hooks that deal with registers. registers.h says what each promises. */
#include "arch/x86_64.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>

#include "arch/x86_64_encoding.h"

static const uint8_t dwarf_order[] = {HW_RAX, HW_RDX, HW_RCX, HW_RBX, HW_RSI, HW_RDI, HW_RBP, HW_RSP, HW_R8,
                                      HW_R9,  HW_R10, HW_R11, HW_R12, HW_R13, HW_R14, HW_R15, HW_RIP};

/* The words of a signal frame, which is a ucontext with the kernel's struct sigcontext inside. */
enum {
    FRAME_REGISTERS = 5,
    FRAME_ERROR_CODE = 24,
    FRAME_TRAP_NUMBER = 25,
    FRAME_FAULT_ADDRESS = 27,
    FRAME_WORDS
};
_Static_assert(FRAME_WORDS <= MOST_SIGNAL_FRAME_WORDS, "callers must have room for a frame");

static const uint8_t signal_frame_order[] = {HW_R8,  HW_R9,  HW_R10, HW_R11, HW_R12, HW_R13,
                                             HW_R14, HW_R15, HW_RDI, HW_RSI, HW_RBP, HW_RBX,
                                             HW_RDX, HW_RAX, HW_RCX, HW_RSP, HW_RIP};

enum trap_number {
    TRAP_DIVISION = 0,
    TRAP_INVALID_OPCODE = 6,
    TRAP_GENERAL_PROTECTION = 13,
    TRAP_PAGE_FAULT = 14,
};

/* The bits of a page fault's error code. */
#define PAGE_WAS_PRESENT 1
#define ACCESS_WAS_WRITE 2

static void from_signal_frame(const uint64_t *frame, uint32_t signal, __u64 registers[HW_REGISTERS],
                              struct hw_fault *fault)
{
    for (size_t i = 0; i < COUNT_OF(signal_frame_order); i++)
        registers[signal_frame_order[i]] = frame[FRAME_REGISTERS + i];
    *fault = (struct hw_fault){.ip = registers[HW_RIP], .sp = registers[HW_RSP], .code = SI_KERNEL};
    switch (frame[FRAME_TRAP_NUMBER]) {
    case TRAP_PAGE_FAULT:
        fault->signal = signal == SIGBUS ? SIGBUS : SIGSEGV;
        fault->code = frame[FRAME_ERROR_CODE] & PAGE_WAS_PRESENT ? SEGV_ACCERR : SEGV_MAPERR;
        fault->address = frame[FRAME_FAULT_ADDRESS];
        fault->is_write = (frame[FRAME_ERROR_CODE] & ACCESS_WAS_WRITE) != 0;
        break;
    case TRAP_GENERAL_PROTECTION:
        fault->signal = SIGSEGV;
        break;
    case TRAP_INVALID_OPCODE:
        fault->signal = SIGILL;
        break;
    case TRAP_DIVISION:
        /* A thread that has never had a trap shows this number too. */
        if (signal == SIGFPE)
            fault->signal = SIGFPE;
        break;
    default:
        break;
    }
}

/* The kernel's own errors for a call that it means to start again: ERESTARTSYS to ERESTART_RESTARTBLOCK. */
#define FIRST_RESTART_ERROR 512
#define LAST_RESTART_ERROR 516

static bool resume_waiting(__u64 registers[HW_REGISTERS], const uint8_t around[CODE_CONTEXT_SIZE])
{
    (void)around;
    bool is_in_syscall = (int64_t)registers[HW_ORIGINAL_RAX] >= 0;
    uint64_t error = -registers[HW_RAX];
    bool was_interrupted = error == EINTR || (error >= FIRST_RESTART_ERROR && error <= LAST_RESTART_ERROR);
    if (!is_in_syscall || !was_interrupted)
        return false;
    /* The kernel keeps this in rax until the call has a result. */
    registers[HW_RAX] = (uint64_t)-ENOSYS;
    return true;
}

const struct processor x86_64_processor = {
    .name = "x86-64",
    .elf_machine = EM_X86_64,
    .slot_relocations = {R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT},
    .user_addresses = 1ULL << 47,
    .code_address_mask = UINT64_MAX,
    .ip = HW_RIP,
    .sp = HW_RSP,
    .fp = HW_RBP,
    .result = HW_RAX,
    .syscall = HW_ORIGINAL_RAX,
    .link = HW_NO_REGISTER,
    .general_registers = HW_RDI + 1,
    .first_saved = HW_R15,
    .saved_count = HW_RBX + 1,
    .arguments = {HW_RDI, HW_RSI, HW_RDX, HW_RCX, HW_R8, HW_R9},
    .syscall_arguments = {HW_RDI, HW_RSI, HW_RDX, HW_R10, HW_R8, HW_R9},
    .by_dwarf_number = dwarf_order,
    .dwarf_numbers = COUNT_OF(dwarf_order),
    .dwarf_return_address = 16,
    .registers_in_core = 27,
    .thread_pointer_in_core = 21,
    .call_pushes = 8,
    .direct_call_size = DIRECT_TRANSFER_SIZE,
    .syscall_size = 2,
    .red_zone = 128,
    .system_calls = {[CALL_READ] = CALL_NUMBER(0),           [CALL_READV] = CALL_NUMBER(19),
                     [CALL_RECVFROM] = CALL_NUMBER(45),      [CALL_RECVMSG] = CALL_NUMBER(47),
                     [CALL_WRITE] = CALL_NUMBER(1),          [CALL_WRITEV] = CALL_NUMBER(20),
                     [CALL_SENDTO] = CALL_NUMBER(44),        [CALL_SENDMSG] = CALL_NUMBER(46),
                     [CALL_ACCEPT] = CALL_NUMBER(43),        [CALL_ACCEPT4] = CALL_NUMBER(288),
                     [CALL_CONNECT] = CALL_NUMBER(42),       [CALL_POLL] = CALL_NUMBER(7),
                     [CALL_PPOLL] = CALL_NUMBER(271),        [CALL_SELECT] = CALL_NUMBER(23),
                     [CALL_EPOLL_WAIT] = CALL_NUMBER(232),   [CALL_EPOLL_PWAIT] = CALL_NUMBER(281),
                     [CALL_EPOLL_PWAIT2] = CALL_NUMBER(441), [CALL_FUTEX] = CALL_NUMBER(202),
                     [CALL_NANOSLEEP] = CALL_NUMBER(35),     [CALL_CLOCK_NANOSLEEP] = CALL_NUMBER(230),
                     [CALL_WAIT4] = CALL_NUMBER(61),         [CALL_WAITID] = CALL_NUMBER(247),
                     [CALL_PAUSE] = CALL_NUMBER(34),         [CALL_FLOCK] = CALL_NUMBER(73),
                     [CALL_FCNTL] = CALL_NUMBER(72),         [CALL_CLONE] = CALL_NUMBER(56),
                     [CALL_PSELECT] = CALL_NUMBER(270),      [CALL_RESTART] = CALL_NUMBER(219),
                     [CALL_SIGSUSPEND] = CALL_NUMBER(130),   [CALL_SIGTIMEDWAIT] = CALL_NUMBER(128),
                     [CALL_CLONE3] = CALL_NUMBER(435),       [CALL_FORK] = CALL_NUMBER(57),
                     [CALL_YIELD] = CALL_NUMBER(24)},
    .signal_frame_words = FRAME_WORDS,
    .thread_local_step = -8,
    .glibc_thread_id = 720,
    .decode = x86_64_decode,
    .ends_with_call = x86_64_ends_with_call,
    .call_before = x86_64_call_before,
    .find_transfers = x86_64_find_transfers,
    .is_signal_return = x86_64_is_signal_return,
    .has_spin_hint = x86_64_has_spin_hint,
    .breakpoint = 0xcc,
    .breakpoint_size = 1,
    .breakpoint_advance = 1,
    .is_breakpoint = x86_64_is_breakpoint,
    .from_signal_frame = from_signal_frame,
    .resume_waiting = resume_waiting,
};
