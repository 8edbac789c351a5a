/* The process in which a replica's code runs: see replica.h. */
#include <errno.h>
#include <linux/futex.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "arch/thread_pointer.h"
#include "base/files.h"
#include "base/sandbox.h"
#include "examine/replica/replica.h"
#include "target/live.h"

#define MAX_MEMORY_BYTES (256ULL << 20)
#define PROCESSOR_SECONDS 1
#define HANDLER_STACK_SIZE (256 << 10)
#define COPY_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE)

/* For a function that runs with both thread pointers. The stack protector keeps its canary behind one. */
#define SWITCHES_THREAD_POINTER __attribute__((noinline, no_stack_protector))

typedef uint64_t target_function(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

/* These are global for the signal handler's sake. */
static uint64_t own_thread_pointer;
static struct replica_request request;
static uint64_t scratch[REPLICA_SCRATCH_SIZE / sizeof(uint64_t)];

/* Nothing can be done about a failure, and the tracer sees the socket close. */
static void require(bool is_ok)
{
    if (!is_ok)
        _exit(1);
}

/* The filter allows only read() and write(), which cannot carry a descriptor as base/channel.h can. */
static void send_bytes(const void *bytes, size_t size)
{
    require(file_write_all(SANDBOX_SOCKET, bytes, size));
}

static void receive(void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(SANDBOX_SOCKET, (char *)bytes + done, size - done);
        require(got > 0);
        done += (size_t)got;
    }
}

static __attribute__((noinline)) void copy_pages(int number, const siginfo_t *fault)
{
    /* Any other fault is a crash. An exit in its place keeps the agent from reporting that as a program's. */
    require(number == SIGSEGV && fault->si_code == SEGV_MAPERR);
    struct replica_message message = {.kind = REPLICA_NEEDS_PAGE, .value = (uintptr_t)fault->si_addr};
    struct replica_pages pages;
    send_bytes(&message, sizeof(message));
    receive(&pages, sizeof(pages));
    void *start = (void *)pages.range.start;
    size_t size = pages.range.end - pages.range.start;
    require(mmap(start, size, PROT_READ | PROT_WRITE, COPY_FLAGS, -1, 0) == start);
    receive(start, size);
    if (pages.is_code)
        require(!mprotect(start, size, PROT_READ | PROT_EXEC));
}

static SWITCHES_THREAD_POINTER void handle_fault(int number, siginfo_t *fault, void *context)
{
    (void)context;
    thread_pointer_set(own_thread_pointer);
    copy_pages(number, fault);
    thread_pointer_set(request.thread_pointer);
}

static SWITCHES_THREAD_POINTER uint64_t call_target(void)
{
    const uint64_t *with = request.arguments;
    target_function *function = (target_function *)request.function;
    thread_pointer_set(request.thread_pointer);
    uint64_t result = function(with[0], with[1], with[2], with[3], with[4], with[5]);
    thread_pointer_set(own_thread_pointer);
    return result;
}

static bool handle_faults(void)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
    static char stack[HANDLER_STACK_SIZE];
    struct sigaction action = {.sa_sigaction = handle_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigset_t handled;
    sigemptyset(&handled);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        sigaddset(&handled, faults[i]);
        if (sigaction(faults[i], &action, NULL))
            return false;
    }
    return !sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL) &&
           !sigprocmask(SIG_UNBLOCK, &handled, NULL);
}

static bool add_rules(scmp_filter_ctx filter)
{
    const struct {
        uint32_t action;
        int call;
        unsigned conditions;
        struct scmp_arg_cmp condition;
    } rules[] = {
        {SCMP_ACT_ALLOW, SYS_read, 1, SCMP_A0(SCMP_CMP_EQ, SANDBOX_SOCKET)},
        {SCMP_ACT_ALLOW, SYS_write, 1, SCMP_A0(SCMP_CMP_EQ, SANDBOX_SOCKET)},
        /* Memory at an address of the kernel's choosing could hide some of the target's. */
        {SCMP_ACT_ALLOW, SYS_mmap, 1, SCMP_A3(SCMP_CMP_EQ, COPY_FLAGS)},
        {SCMP_ACT_ALLOW, SYS_mprotect, 0, {0}},
        {SCMP_ACT_ALLOW, SYS_rt_sigreturn, 0, {0}},
        {SCMP_ACT_ALLOW, SYS_clock_gettime, 0, {0}},
        {SCMP_ACT_ALLOW, SYS_exit_group, 0, {0}},
        /* A lock that was copied while it was held is never released, so a wait ends the helper at once. */
        {SCMP_ACT_TRAP, SYS_futex, 1, SCMP_A1(SCMP_CMP_MASKED_EQ, (uint32_t)FUTEX_CMD_MASK, FUTEX_WAIT)},
        {SCMP_ACT_TRAP, SYS_futex, 1,
         SCMP_A1(SCMP_CMP_MASKED_EQ, (uint32_t)FUTEX_CMD_MASK, FUTEX_WAIT_BITSET)},
#ifdef THREAD_POINTER_CALL
        {SCMP_ACT_ALLOW, THREAD_POINTER_CALL, 1, SCMP_A0(SCMP_CMP_EQ, THREAD_POINTER_OPERATION)},
#endif
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (seccomp_rule_add_array(filter, rules[i].action, rules[i].call, rules[i].conditions,
                                   &rules[i].condition))
            return false;
    return true;
}

int replica_helper_main(void)
{
    struct replica_range own[REPLICA_MOST_OWN_AREAS];
    struct replica_message message = {.kind = REPLICA_STARTED, .value = (uintptr_t)scratch};
    prctl(PR_SET_NAME, REPLICA_NAME);
    own_thread_pointer = (uintptr_t)__builtin_thread_pointer();

    struct target self = live_target((uint32_t)getpid(), (uint32_t)getpid(), NULL);
    struct area_list list = target_areas(&self);
    require(list.areas.count && list.areas.count <= COUNT_OF(own));
    vec_each(area, &list.areas)
        own[message.count++] = (struct replica_range){area->start, area->end};

    /* With equal limits the kernel sends SIGKILL, which the target's code cannot catch. */
    require(!setrlimit(RLIMIT_CPU, &(struct rlimit){PROCESSOR_SECONDS, PROCESSOR_SECONDS}));
    require(sandbox_give_up_privileges(MAX_MEMORY_BYTES) && handle_faults() &&
            sandbox_restrict_system_calls(add_rules, ENOSYS));
    send_bytes(&message, sizeof(message));
    send_bytes(own, message.count * sizeof(*own));
    for (;;) {
        receive(&request, sizeof(request));
        receive(scratch, sizeof(scratch));
        message = (struct replica_message){.kind = REPLICA_RETURNED, .value = call_target()};
        send_bytes(&message, sizeof(message));
        send_bytes(scratch, sizeof(scratch));
    }
}
