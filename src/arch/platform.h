/* Constants of the processor that this program was built for. What belongs to the target, and so may differ
 * for a core file, is in processor.h.
 *
 *     ARCH_LIBC_PATHS       where the host's libc may be
 *     ARCH_LIBRARY_PATH     the directories in which the loader usually finds libraries
 *     ARCH_POLL_CALL        the system call that libc's poll() makes
 *     ARCH_URETPROBE_CALL   the system call by which a return probe enters newer kernels, or 0
 */
#pragma once

#ifdef __aarch64__
#define ARCH_NAME "arm64"
#define ARCH_LIBC_PATHS "/lib/aarch64-linux-gnu/libc.so.6", "/lib64/libc.so.6", "/lib/ld-musl-aarch64.so.1"
#define ARCH_LIBRARY_PATH "/usr/local/lib:/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/lib"
#define ARCH_POLL_CALL SYS_ppoll
#define ARCH_URETPROBE_CALL 0 /* none */
#else
#define ARCH_NAME "x86-64"
#define ARCH_LIBC_PATHS "/lib/x86_64-linux-gnu/libc.so.6", "/lib64/libc.so.6", "/lib/ld-musl-x86_64.so.1"
#define ARCH_LIBRARY_PATH "/usr/local/lib:/usr/lib/x86_64-linux-gnu:/usr/lib64:/usr/lib"
#define ARCH_POLL_CALL SYS_poll
#define ARCH_URETPROBE_CALL 335
#endif

/* How many watchpoints a thread can have at once. */
#define ARCH_DEBUG_REGISTERS 4
