/* The seam to the processor: instructions, reduced to what probe placement and unwinding ask of them.
 * Registers are enum hw_register. */
#pragma once

#include "base/memory.h"
#include "records.h"

#define MAX_INSTRUCTION_SIZE 15
#define SYSCALL_SIZE 2
#define ARGUMENT_REGISTERS 6
#define SAVED_REGISTERS 6
#define SAVED_MASK ((1U << SAVED_REGISTERS) - 1)

extern const uint8_t argument_registers[ARGUMENT_REGISTERS];

/* The registers that a call preserves are the first of enum hw_register. */
static inline bool register_is_saved(uint8_t number)
{
    return number < SAVED_REGISTERS;
}

enum flow {
    FLOW_NEXT,
    FLOW_JUMP,
    FLOW_BRANCH,
    FLOW_CALL,
    FLOW_RETURN,
    FLOW_TRAP,
};

struct instruction {
    uint64_t address;
    uint64_t next;
    enum flow flow;
    uint64_t target;    /* 0 if indirect */
    uint64_t slot;      /* the fixed address that an indirect jump or call goes through */
    uint64_t points_at; /* the fixed address that a lea takes */
    uint32_t written;   /* a bit for each register */
    bool is_emulated;   /* a probe here takes one trap, not two */
    bool writes_memory;
    bool is_padding;
    bool is_plain_nop; /* without a prefix that the kernel refuses to probe */
    bool is_syscall;
    uint8_t condition;          /* of a branch: the processor's own number */
    uint8_t copy_from, copy_to; /* of a whole register to another */
    uint8_t popped;
    uint8_t cleared;
    uint8_t swapped_at; /* the register that points at the word of a compare-and-swap */
    int32_t sp_change;
    bool is_sp_from_bp; /* the stack pointer becomes the frame pointer plus sp_change */
    bool is_sp_lost;
};

bool instruction_decode(const uint8_t *bytes, size_t size, uint64_t address, struct instruction *out);

/* `before` is the 8 bytes before a return address. */
bool code_ends_with_call(const uint8_t before[8]);
/* The target of a direct call, or the slot of one through the GOT; otherwise both are 0. */
void code_call_before(const uint8_t before[8], uint64_t return_address, uint64_t *target, uint64_t *slot);
/* Appends the return addresses of what look like direct calls to `target`. */
void code_find_calls(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target, u64_vec *found);
/* The same for calls and jumps alike. */
void code_find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                         u64_vec *found);
/* The constant that the bytes last store at `displacement` from a register, or -1. */
int64_t code_last_store(const uint8_t *bytes, size_t size, uint8_t displacement);
bool code_is_signal_return(const uint8_t *bytes, size_t size);
bool code_has_spin_hint(const uint8_t *bytes, size_t size);
bool code_is_breakpoint(uint8_t byte);

enum store_verdict {
    STORE_WROTE,
    STORE_LEFT_ALONE,
    STORE_UNKNOWN, /* under a mask that cannot be seen */
};

#define STORE_CONTEXT_SIZE 24
/* Some processors trip a watchpoint for bytes that a masked store leaves alone. `before` ends with the
 * instruction that tripped the one on `byte`. */
enum store_verdict code_judge_store(const uint8_t before[STORE_CONTEXT_SIZE],
                                    const __u64 registers[HW_REGISTERS], uint64_t byte);
uint8_t register_from_dwarf(uint64_t number);
int register_to_dwarf(uint8_t number);
