/* Changing the thread pointer of the calling thread, from which all code finds its thread-local variables. */
#pragma once

#include <stdint.h>
#include <sys/syscall.h>

#ifdef __aarch64__

static inline __attribute__((always_inline)) void thread_pointer_set(uint64_t pointer)
{
    __asm__ volatile("msr tpidr_el0, %0" : : "r"(pointer) : "memory");
}

#else

#include <asm/prctl.h>

/* The system call that thread_pointer_set() makes, and its first argument. */
#define THREAD_POINTER_CALL SYS_arch_prctl
#define THREAD_POINTER_OPERATION ARCH_SET_FS

/* libc's wrapper cannot be used, since it may itself need the thread pointer. */
static inline __attribute__((always_inline)) void thread_pointer_set(uint64_t pointer)
{
    long result = THREAD_POINTER_CALL;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(THREAD_POINTER_OPERATION), "S"(pointer)
                     : "rcx", "r11", "memory");
}

#endif
