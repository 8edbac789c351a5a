#include "binary/parse_helper.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/channel.h"
#include "binary/parse_service.h"

#define NOBODY 65534
#define MEMORY_LIMIT (4ULL << 30)
/* In seconds of processor time for one answer. The first symbol of a file reads all its DWARF. */
#define TIME_FOR_CODE 8
#define TIME_FOR_SYMBOLS 60

/* Nothing that opens, writes a file, signals or starts anything. */
static const int allowed_calls[] = {
    SYS_recvmsg,    SYS_sendmsg,         SYS_pread64,   SYS_read,  SYS_lseek,     SYS_fstat,
    SYS_newfstatat, SYS_fcntl,           SYS_dup,       SYS_close, SYS_brk,       SYS_mmap,
    SYS_mremap,     SYS_munmap,          SYS_madvise,   SYS_futex, SYS_setitimer, SYS_clock_gettime,
    ARCH_POLL_CALL, SYS_restart_syscall, SYS_exit_group};

/* libdw tries paths of its own, and goes on well enough when it is refused. */
static bool filter_system_calls(void)
{
    enum {
        HEAD = 4,
        CALLS = COUNT_OF(allowed_calls)
    };
    struct sock_filter rules[HEAD + CALLS + 2] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCH_SECCOMP, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [HEAD + CALLS] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    for (size_t i = 0; i < CALLS; i++)
        rules[HEAD + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)allowed_calls[i],
                                                       (uint8_t)(CALLS - i), 0);
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules});
}

static bool give_up_privileges(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rlimit memory;
    getrlimit(RLIMIT_AS, &memory);
    memory.rlim_cur = memory.rlim_max = MIN(memory.rlim_cur, MEMORY_LIMIT);
    /* A tracer without CAP_SETUID cannot change its user. The filter still keeps the helper from every file.
     */
    bool may_change_user = !setgroups(0, NULL) && !setresgid(NOBODY, NOBODY, NOBODY);
    if (may_change_user && setresuid(NOBODY, NOBODY, NOBODY) && errno != EPERM && errno != EINVAL)
        return false;
    return !setrlimit(RLIMIT_AS, &memory) && !syscall(SYS_capset, &header, none) &&
           !prctl(PR_SET_DUMPABLE, 0) && filter_system_calls();
}

static bool send_reply(enum reply_kind kind, const void *bytes, size_t size)
{
    byte_vec whole = {0};
    bytes_append(&whole, &(struct parse_reply){kind, (uint32_t)size}, sizeof(struct parse_reply));
    bytes_append(&whole, bytes, size);
    bool ok = channel_send(STDIN_FILENO, whole.items, whole.count, -1);
    vec_free(&whole);
    return ok;
}

static int ask_for_debug_file(int root, const char *path)
{
    char byte;
    int fd = -1;
    if (send_reply(root < 0 ? REPLY_OPEN_ON_HOST : REPLY_OPEN_IN_ROOT, path, strlen(path)))
        channel_receive(STDIN_FILENO, &byte, 1, &fd, NO_DEADLINE);
    return fd;
}

int parse_helper_main(void)
{
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGPROF);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(SIGPROF, SIG_DFL);
    prctl(PR_SET_NAME, PARSE_HELPER_NAME);
    if (close_range(STDOUT_FILENO, ~0U, 0) || chdir("/") || !give_up_privileges())
        return 1;
    struct parse_service service = {.open_debug_file = ask_for_debug_file};
    struct parse_request request;
    byte_vec answer = {0};
    for (int fd; channel_receive(STDIN_FILENO, &request, sizeof(request), &fd, NO_DEADLINE);
         answer.count = 0) {
        char text[PATH_MAX];
        if (request.text_size >= sizeof(text) ||
            !channel_receive(STDIN_FILENO, text, request.text_size, NULL, NO_DEADLINE))
            break;
        text[request.text_size] = 0;
        processor_choose((uint16_t)request.elf_machine);
        page_size_choose(request.page_size);
        setitimer(ITIMER_PROF,
                  &(struct itimerval){.it_value.tv_sec =
                                          request.question == ASK_SYMBOLS ? TIME_FOR_SYMBOLS : TIME_FOR_CODE},
                  NULL);
        parse_service_answer(&service, &request, text, fd, request.is_set ? 0 : -1, &answer);
        if (request.question > ASK_TO_CLOSE && !send_reply(REPLY_ANSWER, answer.items, answer.count))
            break;
    }
    /* There is no need to free anything. */
    _exit(0);
}
