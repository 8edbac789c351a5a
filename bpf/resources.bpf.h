/* The stacks at which a traced process gets descriptors and starts threads, for `memory --duration`. Nothing
 * here needs a breakpoint, or makes a thread wait.
 *
 * Closing is not followed: userspace looks at what is still there. For that it must hear of every new
 * descriptor, or it would take the stack of an earlier one with the same number. So only the stacks, which
 * are the costly part, are rationed. */
#pragma once

#include "growth.bpf.h"
#include "listing.bpf.h"

/* Each *place* that makes resources has its own ration, so that a busy accept loop does not use up that of a
 * rare leak. Places that have the same hash share one. */
#define RATIONS 64
#define RATION_INTERVAL_NS 2000000ULL
#define STACKS_PER_BURST 1000

/* Recent calls have the same numbers on all processors. */
#define SYS_IO_URING_SETUP 425
#define SYS_PIDFD_OPEN 434
#define SYS_OPENAT2 437

#define TMPFS_MAGIC 0x01021994
#define FILE_TYPE_REGULAR 0100000
#define FMODE_CREATED 0x100000
#define F_DUPFD 0
#define F_DUPFD_CLOEXEC 1030
#define SOL_SOCKET 1
#define SCM_RIGHTS 1
/* In struct msghdr: the address of the control messages, and then their size. */
#define CONTROL_MESSAGES_AT 32

/* For each ration, the time at which its stacks so far would be within the rate limit. */
__u64 rations_paid_until[RATIONS];

/* Where a system call puts the descriptors that it makes. */
enum descriptor_source {
    MAKES_NONE,
    IN_RESULT,
    IN_RESULT_OF_DUPLICATION, /* fcntl, which has other uses too */
    IN_FIRST_ARGUMENT,        /* these two point at a pair */
    IN_FOURTH_ARGUMENT,
    IN_CONTROL_MESSAGE,
};

/* -1 stands for none. */
struct descriptor_pair {
    __s32 first, second;
};

/* A struct cmsghdr with descriptors behind it. */
struct control_message {
    __u64 size;
    __s32 level, type;
    struct descriptor_pair descriptors;
};

static __always_inline enum descriptor_source descriptor_source_of(__u32 call)
{
    switch (call) {
#ifdef ARCH_SYS_OPEN
    /* Newer processors have only the later forms of these calls. */
    case ARCH_SYS_PIPE:
        return IN_FIRST_ARGUMENT;
    case ARCH_SYS_OPEN:
    case ARCH_SYS_CREAT:
    case ARCH_SYS_DUP2:
    case ARCH_SYS_EPOLL_CREATE:
    case ARCH_SYS_INOTIFY_INIT:
#endif
    case ARCH_SYS_OPENAT:
    case ARCH_SYS_MEMFD_CREATE:
    case ARCH_SYS_SOCKET:
    case ARCH_SYS_ACCEPT:
    case ARCH_SYS_ACCEPT4:
    case ARCH_SYS_DUP:
    case ARCH_SYS_DUP3:
    case ARCH_SYS_EVENTFD2:
    case ARCH_SYS_EPOLL_CREATE1:
    case ARCH_SYS_TIMERFD_CREATE:
    case ARCH_SYS_INOTIFY_INIT1:
    case ARCH_SYS_SIGNALFD4:
    case SYS_IO_URING_SETUP:
    case SYS_PIDFD_OPEN:
    case SYS_OPENAT2:
        return IN_RESULT;
    case ARCH_SYS_FCNTL:
        return IN_RESULT_OF_DUPLICATION;
    case ARCH_SYS_PIPE2:
        return IN_FIRST_ARGUMENT;
    case ARCH_SYS_SOCKETPAIR:
        return IN_FOURTH_ARGUMENT;
    case ARCH_SYS_RECVMSG:
        return IN_CONTROL_MESSAGE;
    default:
        return MAKES_NONE;
    }
}

/* Gives the first two descriptors that a message has brought. */
static __always_inline void read_received(struct descriptor_pair *made, __u64 header)
{
    struct {
        __u64 address, size;
    } messages;
    struct control_message message;
    if (hw_read_memory(&messages, sizeof(messages), header + CONTROL_MESSAGES_AT) || !messages.size)
        return;
    if (hw_read_memory(&message, sizeof(message), messages.address))
        return;
    if (message.level != SOL_SOCKET || message.type != SCM_RIGHTS)
        return;
    made->first = message.descriptors.first;
    if (message.size >= sizeof(message))
        made->second = message.descriptors.second;
}

static __always_inline void read_new_descriptors(struct descriptor_pair *made, enum descriptor_source source,
                                                 const struct pt_regs *registers, long result)
{
    __u64 second_argument = arch_syscall_argument(registers, 1);
    bool duplicates = second_argument == F_DUPFD || second_argument == F_DUPFD_CLOEXEC;
    if (source == IN_RESULT || (source == IN_RESULT_OF_DUPLICATION && duplicates))
        made->first = result;
    else if (source == IN_CONTROL_MESSAGE)
        read_received(made, second_argument);
    else if (source == IN_FIRST_ARGUMENT)
        hw_read_memory(made, sizeof(*made), arch_syscall_argument(registers, 0));
    else if (source == IN_FOURTH_ARGUMENT)
        hw_read_memory(made, sizeof(*made), arch_syscall_argument(registers, 3));
}

/* A token bucket. `sort` tells apart what is made at one place. Threads that run the same code have the same
 * offset in a page of their stacks, and so share a ration. */
static __always_inline bool can_afford_origin(__u64 sort)
{
    const struct pt_regs *registers = user_registers();
    __u64 place = hw_mix(hw_mix(arch_ip(registers), arch_sp(registers) % HW_PAGE), sort);
    __u64 *paid_until = &rations_paid_until[(place >> 32) % RATIONS];
    __u64 now = bpf_ktime_get_ns();
    /* Samples of page faults stop at half of the ring. These stacks are rarer, and have no stand-ins. */
    bool has_room = bytes_in_ring() < ring_size / 8 * 7;
    if (!has_room || *paid_until > now + STACKS_PER_BURST * RATION_INTERVAL_NS)
        return false;
    *paid_until = (*paid_until < now ? now : *paid_until) + RATION_INTERVAL_NS;
    return true;
}

/* These programs run for the whole host, and keep no state for its other processes. */
static __always_inline bool is_traced_now(void)
{
    __u32 pid = visible_pid(current_task());
    return control.enabled && bpf_map_lookup_elem(&processes, &pid);
}

static __always_inline void describe_descriptor(struct hw_record *record, __u32 number)
{
    const struct file *file = file_of(current_task(), number);
    const struct inode *inode = BPF_CORE_READ(file, f_inode);
    record->descriptor.number = number;
    record->descriptor.inode = BPF_CORE_READ(inode, i_ino);
    record->descriptor.device = BPF_CORE_READ(inode, i_sb, s_dev);
    bool is_regular = (BPF_CORE_READ(inode, i_mode) & FILE_TYPE_MASK) == FILE_TYPE_REGULAR;
    if (is_regular && BPF_CORE_READ(inode, i_sb, s_magic) == TMPFS_MAGIC)
        record->flags |= HW_IN_MEMORY;
    if (BPF_CORE_READ(file, f_mode) & FMODE_CREATED)
        record->flags |= HW_CREATED;
}

/* The kernel has no tracepoint for new descriptors alone, so every system call of the host comes here. Nearly
 * all leave at the first test. */
SEC("tp_btf/sys_exit")
int BPF_PROG(resources_on_call, struct pt_regs *registers, long result)
{
    enum descriptor_source source = descriptor_source_of(arch_syscall(registers));
    if (source == MAKES_NONE || result < 0 || !is_traced_now())
        return 0;
    struct descriptor_pair made = {-1, -1};
    struct hit hit;
    read_new_descriptors(&made, source, registers, result);
    if (made.first < 0 || !begin_hit(&hit))
        return 0;

    const struct file *file = file_of(current_task(), made.first);
    bool has_stack = can_afford_origin(BPF_CORE_READ(file, f_inode, i_sb, s_dev));
    struct hw_record *record =
        has_stack ? begin_sample_record(&hit, HW_NEW_DESCRIPTOR) : begin_record(&hit, HW_NEW_DESCRIPTOR);
    describe_descriptor(record, made.first);
    if (has_stack)
        send_with_stack(&hit);
    else
        send_rare_record(&hit);
    if (made.second < 0)
        return 0;

    /* By now userspace knows the stack, so its hash is enough. */
    __u64 stack_hash = record->stack_hash;
    begin_record(&hit, HW_NEW_DESCRIPTOR)->stack_hash = stack_hash;
    describe_descriptor(record, made.second);
    send_rare_record(&hit);
    return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(resources_on_thread, struct task_struct *parent, struct task_struct *child)
{
    struct hit hit;
    if (child->tgid != parent->tgid || !is_traced_now() || !can_afford_origin(0) || !begin_hit(&hit))
        return 0;
    begin_sample_record(&hit, HW_THREAD_ORIGIN)->child.id = visible_id(child);
    send_with_stack(&hit);
    return 0;
}
