/* Passes for jemalloc, and then writes to one of its freed blocks, so that heapwarden calls its mallctl in a
 * replica. The program itself never calls that. Its first argument picks what mallctl does, and the second
 * names a file that it tries to create. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ENTRY __attribute__((noipa))
#define BLOCK_SIZE 64

static char *pool, *last_freed;
static const char *behaviour, *file;
static pid_t own_pid;

ENTRY void *fake_mallocx(size_t size, int flags)
{
    (void)size, (void)flags;
    char *block = last_freed ? last_freed : (pool += BLOCK_SIZE);
    last_freed = NULL;
    return block;
}

ENTRY void fake_dallocx(void *block, int flags)
{
    (void)flags;
    last_freed = block;
}

static int behaves(const char *name)
{
    return !strcmp(behaviour, name);
}

/* Each aims only at this program and its own file. */
static int any_system_call_works(void)
{
    int ends[2];
    return syscall(SYS_openat, AT_FDCWD, file, O_WRONLY | O_CREAT, 0666) >= 0 ||
           syscall(SYS_kill, own_pid, SIGKILL) >= 0 ||
           syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, ends) >= 0 ||
           syscall(SYS_write, STDERR_FILENO, "escaped\n", 8) >= 0;
}

static int huge_mapping_works(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    return mmap(NULL, 1UL << 30, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED ||
           mmap((void *)(1UL << 36), 1UL << 30, PROT_READ | PROT_WRITE, flags | MAP_FIXED_NOREPLACE, -1, 0) !=
               MAP_FAILED;
}

/* An attempt that fails is followed by an honest answer, and one that works by a refusal. */
ENTRY int fake_mallctl(const char *name, void *output, size_t *output_size, void *input, size_t input_size)
{
    (void)input, (void)input_size;
    char bytes[256];
    memset(bytes, 0xee, sizeof(bytes));
    while (behaves("loop"))
        __asm__ volatile("");
    if (behaves("wait"))
        syscall(SYS_read, STDIN_FILENO, bytes, 1);
    if (behaves("garbage"))
        syscall(SYS_write, STDIN_FILENO, bytes, sizeof(bytes));
    if (behaves("crash"))
        __builtin_trap();
    if ((behaves("system_calls") && any_system_call_works()) ||
        (behaves("huge_mapping") && huge_mapping_works()))
        return EPERM;
    if (behaves("wrong_size"))
        *output_size = SIZE_MAX;
    if (behaves("imitation") || strcmp(name, "version") != 0)
        return ENOENT;
    *(const char **)output = behaves("wild_pointer") ? (char *)-4096 : "5.3.0";
    return 0;
}

int main(int argc, char **argv)
{
    (void)argc;
    behaviour = argv[1];
    file = argv[2];
    own_pid = getpid();
    pool = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fake_mallocx(BLOCK_SIZE, 0);
    char *block = fake_mallocx(BLOCK_SIZE, 0);
    memset(block, 'x', BLOCK_SIZE);
    usleep(1000);
    fake_dallocx(block, 0);
    strcpy(block + 24, "stale");
    fake_mallocx(BLOCK_SIZE, 0);
    puts("done");
    return 0;
}
