/* A C++ exception in memory, as BPF and userspace both read it. libstdc++ and libc++ follow the Itanium ABI:
 *
 *     | the runtime's header: ..., type, ... | unwind header: class, ... | the object that was thrown |
 *
 * Offsets here count from the unwind header. Its *class* names the runtime and the language. An exception
 * that std::rethrow_exception() throws is *dependent*: it has no object, and points at the first one's. */
#pragma once

#include <linux/types.h>

#define HW_GNU_EXCEPTION 0x474e5543432b2b00ULL  /* "GNUCC++" */
#define HW_LLVM_EXCEPTION 0x434c4e47432b2b00ULL /* "CLNGC++" */
#define HW_DEPENDENT_EXCEPTION 1ULL             /* added to either */

#define HW_EXCEPTION_OBJECT_AT 32
#define HW_EXCEPTION_TYPE_BEFORE 80
/* Where each runtime's own header begins. */
#define HW_GNU_HEADER_BEFORE 80
#define HW_LLVM_HEADER_BEFORE 96
/* Where a dependent exception has the address of the object. */
#define HW_GNU_PRIMARY_BEFORE 80
#define HW_LLVM_PRIMARY_BEFORE 88
/* Where an exception that is not dependent has its count of references, in 32 bits. */
#define HW_GNU_REFERENCES_BEFORE 96
#define HW_LLVM_REFERENCES_BEFORE 88
#define HW_MOST_REFERENCES 4096
/* Both allocate this much before the unwind header. */
#define HW_EXCEPTION_BLOCK_BEFORE 96

/* Where what() cannot be called, so many words of the object are tried as pointers to its text. */
#define HW_EXCEPTION_MEMBERS 6
/* So many words at the top of an aborting thread's stack are searched for what explains the abort. */
#define HW_ABORT_STACK_WORDS 384

static inline __attribute__((always_inline)) int hw_is_exception_class(__u64 word)
{
    __u64 vendor_and_language = word & ~HW_DEPENDENT_EXCEPTION;
    return vendor_and_language == HW_GNU_EXCEPTION || vendor_and_language == HW_LLVM_EXCEPTION;
}

static inline __attribute__((always_inline)) __u64 hw_primary_before(__u64 dependent_class)
{
    int is_gnu = dependent_class == (HW_GNU_EXCEPTION | HW_DEPENDENT_EXCEPTION);
    return is_gnu ? HW_GNU_PRIMARY_BEFORE : HW_LLVM_PRIMARY_BEFORE;
}

static inline __attribute__((always_inline)) __u64 hw_references_before(__u64 class)
{
    return class == HW_GNU_EXCEPTION ? HW_GNU_REFERENCES_BEFORE : HW_LLVM_REFERENCES_BEFORE;
}

/* An exception that has been handled and freed is mostly still intact. But its count of references is 0 then,
 * or the allocator has put a link in that place. */
static inline __attribute__((always_inline)) int hw_is_live_count(__u32 references)
{
    return references > 0 && references <= HW_MOST_REFERENCES;
}
