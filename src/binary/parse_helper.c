#include "binary/parse_helper.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "arch/platform.h"
#include "base/channel.h"
#include "base/sandbox.h"
#include "binary/parse_service.h"

#define MAX_MEMORY_BYTES (4ULL << 30)
/* The service takes a descriptor for a target's root directory, but here only passes it on to
 * ask_for_debug_file(). Any number that is not negative will do. */
#define ROOT_OF_TARGET 0

/* Nothing here opens a file, writes one, sends a signal or starts a process. */
static const int allowed_calls[] = {
    /* The socket. */
    SYS_recvmsg, SYS_sendmsg, ARCH_POLL_CALL,
    /* The files that arrive on it. */
    SYS_pread64, SYS_read, SYS_lseek, SYS_fstat, SYS_dup, SYS_close,
    /* Memory. */
    SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_madvise, SYS_futex,
    /* Time, and the end. */
    SYS_timer_settime, SYS_clock_gettime, SYS_restart_syscall, SYS_exit_group};

static bool add_rules(scmp_filter_ctx filter)
{
    for (size_t i = 0; i < COUNT_OF(allowed_calls); i++)
        if (seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed_calls[i], 0))
            return false;
    /* libelf asks whether a descriptor is valid. Other commands can send signals and take locks. */
    if (seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_fcntl, 1, SCMP_A1(SCMP_CMP_EQ, F_GETFD)))
        return false;
    /* This is how glibc makes an fstat(). */
    return !seccomp_rule_add(filter, SCMP_ACT_ALLOW, SYS_newfstatat, 1, SCMP_A3(SCMP_CMP_EQ, AT_EMPTY_PATH));
}

bool parse_helper_restrict_system_calls(void)
{
    /* A refused call fails and does not kill, because libdw tries paths of its own and can do
     * without them. */
    return sandbox_restrict_system_calls(add_rules, EPERM);
}

/* The sandbox blocks all signals. That leaves SIGKILL as the one with which a timer can end the helper. */
static bool make_timer(timer_t *timer)
{
    struct sigevent expiry = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    return !timer_create(CLOCK_PROCESS_CPUTIME_ID, &expiry, timer);
}

static void start_timer(timer_t timer, enum question question)
{
    struct itimerspec limit = {.it_value.tv_sec = (time_t)(question_time_limit(question) / SECOND)};
    timer_settime(timer, 0, &limit, NULL);
}

static bool send_reply(enum reply_kind kind, const void *bytes, size_t size)
{
    struct parse_reply header = {kind, (uint32_t)size};
    byte_vec message = {0};
    bytes_append(&message, &header, sizeof(header));
    bytes_append(&message, bytes, size);
    bool ok = channel_send(SANDBOX_SOCKET, message.items, message.count, -1);
    vec_free(&message);
    return ok;
}

static int ask_for_debug_file(int root, const char *path)
{
    char byte;
    int fd = -1;
    if (send_reply(root < 0 ? REPLY_OPEN_ON_HOST : REPLY_OPEN_IN_ROOT, path, strlen(path)))
        channel_receive(SANDBOX_SOCKET, &byte, 1, &fd, NO_DEADLINE);
    return fd;
}

/* `fd` gets the descriptor that came with the request, or -1. Returns false when the tracer has gone. */
static bool receive_request(struct parse_request *request, char text[PATH_MAX], int *fd)
{
    if (!channel_receive(SANDBOX_SOCKET, request, sizeof(*request), fd, NO_DEADLINE))
        return false;
    if (request->text_size >= PATH_MAX)
        return false;
    text[request->text_size] = 0;
    return channel_receive(SANDBOX_SOCKET, text, request->text_size, NULL, NO_DEADLINE);
}

static _Noreturn void serve(timer_t timer)
{
    struct parse_service service = {.open_debug_file = ask_for_debug_file};
    struct parse_request request;
    char text[PATH_MAX];
    byte_vec answer = {0};
    int fd;
    while (receive_request(&request, text, &fd)) {
        /* A core file may come from another kind of machine. */
        processor_choose((uint16_t)request.elf_machine);
        page_size_choose(request.page_size);
        start_timer(timer, request.question);
        answer.count = 0;
        parse_service_answer(&service, &request, text, fd, request.has_own_root ? ROOT_OF_TARGET : -1,
                             &answer);
        if (question_has_answer(request.question) && !send_reply(REPLY_ANSWER, answer.items, answer.count))
            break;
    }
    /* There is no need to free anything. */
    _exit(0);
}

int parse_helper_main(void)
{
    timer_t timer;
    prctl(PR_SET_NAME, PARSE_HELPER_NAME);
    if (!make_timer(&timer) || !sandbox_give_up_privileges(MAX_MEMORY_BYTES) ||
        !parse_helper_restrict_system_calls())
        return 1;
    serve(timer);
}
