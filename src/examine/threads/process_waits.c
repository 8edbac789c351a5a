#include "examine/threads/process_waits.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "examine/python/python_semaphores.h"
#include "examine/threads/polled_descriptors.h"
#include "target/sharers.h"

#define MAX_LINKS 256
/* A parent, and the parent of a fork server, with room for a wrapper. */
#define MAX_GENERATIONS 3
#define STANDARD_STREAMS 3
#define NO_DESCRIPTOR UINT64_MAX

/* The thread whose wait is being explained. */
struct waiter {
    struct snapshot *snapshot;
    struct holders *holders;
    struct holder_proofs *proofs;
    struct seen_thread *thread;
    bool has_unknown_waker;     /* something that has no link may end the wait */
    bool may_have_hidden_waker; /* none is known, but that is not proved */
};

static uint32_t own_pid(const struct waiter *waiter)
{
    return waiter->snapshot->memory.pid;
}

/* Returns a thread under whose id /proc shows the process's descriptors. The first thread may have ended. */
static uint32_t proc_tid(const struct waiter *waiter)
{
    return waiter->snapshot->memory.tid;
}

/* If so, the ids that the process uses are not those that we know. */
static bool is_in_other_pid_namespace(const struct waiter *waiter)
{
    return waiter->thread->raw->tid != waiter->thread->raw->inner_tid;
}

static enum system_call waiting_call(const struct waiter *waiter)
{
    return syscall_of(waiter->thread->raw->registers);
}

static uint64_t argument(const struct waiter *waiter, unsigned index)
{
    return syscall_argument(waiter->thread->raw->registers, index);
}

/* For an argument of 32 bits, such as a descriptor. The upper half of its register may hold anything. */
static uint32_t int_argument(const struct waiter *waiter, unsigned index)
{
    return (uint32_t)argument(waiter, index);
}

/* A thread has one link to each process. That keeps a flag only if every reason for the link has it. */
static void add_link(struct waiter *waiter, struct thread_id to, uint16_t flags)
{
    vec_each(link, &waiter->thread->links) {
        if (link->link.to.pid == to.pid) {
            link->flags &= flags;
            return;
        }
    }
    struct process_status status;
    if (waiter->thread->links.count >= MAX_LINKS || !process_read_status(to.pid, &status)) {
        waiter->has_unknown_waker = true;
        return;
    }
    uint32_t name = catalog_add_text(waiter->snapshot->process->examiner->catalog, status.name);
    seen_thread_link(waiter->thread, to, name, flags);
}

static void link_process(struct waiter *waiter, uint32_t pid, uint16_t flags)
{
    add_link(waiter, (struct thread_id){.pid = pid}, flags);
}

/* Whether the process is in the list, with any descriptor but `ignored_descriptor`. */
static bool is_among(const holder_vec *holders, uint32_t pid, uint64_t ignored_descriptor)
{
    vec_each(holder, holders)
        if (holder->pid == pid && holder->descriptor != ignored_descriptor)
            return true;
    return false;
}

static void prove_holders(struct waiter *waiter, const holder_vec *holders)
{
    /* A proof takes time, and one doubt is as good as several. */
    if (!waiter->has_unknown_waker && !waiter->may_have_hidden_waker)
        waiter->may_have_hidden_waker = !are_all_holders_known(waiter->proofs, holders);
}

/* Pipes and sockets. */

static uint64_t read_open_flags(uint32_t pid, uint64_t descriptor)
{
    const int octal = 8;
    return descriptor_info_number(pid, descriptor, "\nflags:", octal);
}

static bool is_ancestor(uint32_t ancestor, uint32_t pid)
{
    struct process_status status;
    for (int i = 0; i < MAX_GENERATIONS && process_read_status(pid, &status); i++) {
        if (status.parent == ancestor)
            return true;
        pid = status.parent;
    }
    return false;
}

/* Guesses whether a process has the far end only because nobody closed it after a fork. */
static bool seems_inherited(const struct waiter *waiter, struct holder far_end, const holder_vec *near_ends)
{
    struct process_status status;
    if (!process_read_status(far_end.pid, &status))
        return false;
    /* A standard stream has been set up on purpose. */
    if (far_end.descriptor < STANDARD_STREAMS)
        return false;
    /* A process inherits nothing from its descendants. */
    if (is_ancestor(far_end.pid, own_pid(waiter)))
        return false;
    /* A child that is meant to use one end closes the other, and talks to its own parent. */
    bool has_both_ends = is_among(near_ends, far_end.pid, far_end.descriptor);
    if (status.is_forked)
        return has_both_ends || status.parent != own_pid(waiter);
    return has_both_ends && far_end.pid != own_pid(waiter);
}

/* A process may keep the far end in order to wake itself, often from a signal handler. It then usually makes
 * that end non-blocking. */
static bool may_wake_itself(const struct waiter *waiter, struct holder far_end, uint64_t open_flags)
{
    if (far_end.pid != own_pid(waiter))
        return false;
    return open_flags & O_NONBLOCK || waiter->snapshot->process->fork.awaits_signals;
}

static void link_far_ends(struct waiter *waiter, struct descriptor near_end, uint64_t far_inode)
{
    uint64_t near_mode = read_open_flags(proc_tid(waiter), near_end.number) & O_ACCMODE;
    const holder_vec *near_ends = holders_of_inode(waiter->holders, near_end.inode);
    const holder_vec *far_ends = holders_of_inode(waiter->holders, far_inode);
    holder_vec linked = {0};
    if (far_ends->count > MAX_LINKS)
        waiter->has_unknown_waker = true;
    for (size_t i = 0; i < MIN(far_ends->count, MAX_LINKS); i++) {
        struct holder far_end = far_ends->items[i];
        uint64_t open_flags = read_open_flags(far_end.pid, far_end.descriptor);
        /* The two ends of a pipe have one inode, and differ only in being open for reading or writing. */
        if (near_end.kind == DESCRIPTOR_PIPE && (open_flags & O_ACCMODE) == near_mode)
            continue;
        vec_push(&linked, far_end);
        if (may_wake_itself(waiter, far_end, open_flags))
            waiter->has_unknown_waker = true;
        link_process(waiter, far_end.pid, seems_inherited(waiter, far_end, near_ends) ? LINK_INHERITED : 0);
    }
    if (!linked.count || waiter->holders->is_incomplete)
        waiter->has_unknown_waker = true;
    prove_holders(waiter, &linked);
    vec_free(&linked);
}

/* Adds the socket's details to the thread, and returns its peer's inode or 0. */
static uint64_t describe_socket(struct waiter *waiter, struct descriptor descriptor)
{
    struct catalog *catalog = waiter->snapshot->process->examiner->catalog;
    const struct socket_facts *facts =
        socket_look_up(&waiter->holders->sockets, proc_tid(waiter), descriptor.inode);
    if (!facts)
        return 0;
    /* A poll may list a descriptor once for reading and once for writing. */
    vec_each(known, &waiter->thread->details)
        if (known->detail.kind == DETAIL_SOCKET && known->detail.number == descriptor.number)
            return facts->peer_inode;
    struct event near_end = {.detail = {.kind = DETAIL_SOCKET,
                                        .text = catalog_add_text(catalog, facts->local),
                                        .number = descriptor.number,
                                        .second = facts->protocol}};
    struct event far_end = {.flags = facts->state,
                            .detail = {.kind = DETAIL_PEER,
                                       .text = catalog_add_text(catalog, facts->peer),
                                       .number = facts->unread,
                                       .second = facts->unsent}};
    seen_thread_add_detail(waiter->thread, near_end);
    seen_thread_add_detail(waiter->thread, far_end);
    return facts->peer_inode;
}

/* Links the processes that could make the descriptor ready, and returns its kind. */
static enum descriptor_kind link_descriptor(struct waiter *waiter, uint64_t number)
{
    const int decimal = 10;
    uint32_t tid = proc_tid(waiter);
    struct descriptor descriptor = descriptor_look_up(tid, number);
    uint64_t far_inode = descriptor.inode;
    if (descriptor.kind == DESCRIPTOR_SOCKET)
        far_inode = describe_socket(waiter, descriptor);

    if (far_inode)
        link_far_ends(waiter, descriptor, far_inode);
    else if (descriptor.kind == DESCRIPTOR_PIDFD)
        link_process(waiter, (uint32_t)descriptor_info_number(tid, number, "\nPid:", decimal), 0);
    else
        waiter->has_unknown_waker = true;
    return descriptor.kind;
}

static void explain_read_or_write(struct waiter *waiter)
{
    enum descriptor_kind kind = link_descriptor(waiter, int_argument(waiter, 0));
    if (kind == DESCRIPTOR_PIPE)
        waiter->thread->view.wait = WAIT_PIPE;
    else if (kind == DESCRIPTOR_SOCKET)
        waiter->thread->view.wait = WAIT_SOCKET;
}

static void explain_io(struct waiter *waiter)
{
    switch (waiting_call(waiter)) {
    case CALL_READ:
    case CALL_READV:
    case CALL_RECVFROM:
    case CALL_RECVMSG:
        explain_read_or_write(waiter);
        break;
    case CALL_WRITE:
    case CALL_WRITEV:
    case CALL_SENDTO:
    case CALL_SENDMSG:
        explain_read_or_write(waiter);
        waiter->thread->view.flags |= WAIT_TO_WRITE;
        break;
    case CALL_ACCEPT:
    case CALL_ACCEPT4:
    case CALL_CONNECT:
        /* There is no far end yet. */
        waiter->thread->view.wait = WAIT_SOCKET;
        describe_socket(waiter, descriptor_look_up(proc_tid(waiter), int_argument(waiter, 0)));
        break;
    default:
        break;
    }
}

static void explain_poll(struct waiter *waiter)
{
    /* The server on the pipe's other end always seems able to go on, but it only passes on the worker's end.
     */
    uint32_t worker = python_joined_forkserver_worker(waiter->snapshot, waiter->thread);
    if (worker && !is_in_other_pid_namespace(waiter)) {
        waiter->thread->view.wait = WAIT_CHILD;
        link_process(waiter, worker, 0);
        return;
    }
    struct polled_descriptors polled =
        polled_descriptors_list(&waiter->snapshot->memory, waiter->thread->raw);
    if (polled.is_cut)
        waiter->has_unknown_waker = true;
    vec_each(number, &polled.numbers)
        link_descriptor(waiter, *number);
    vec_free(&polled.numbers);
}

/* Children and locks. */

/* Returns the one child that wait4(pid, ...) or waitid(type, id, ...) waits for, or 0 if it may be any. */
static uint32_t awaited_child(const struct waiter *waiter)
{
    if (is_in_other_pid_namespace(waiter))
        return 0;
    if (waiting_call(waiter) == CALL_WAITID && int_argument(waiter, 0) != P_PID)
        return 0;
    int32_t pid = (int32_t)int_argument(waiter, waiting_call(waiter) == CALL_WAITID ? 1 : 0);
    return pid > 0 ? (uint32_t)pid : 0;
}

static void explain_child_wait(struct waiter *waiter)
{
    if (waiting_call(waiter) == CALL_WAITID && int_argument(waiter, 0) == P_PIDFD) {
        link_descriptor(waiter, int_argument(waiter, 1));
        return;
    }
    uint32_t awaited = awaited_child(waiter);
    vec_each(child, holders_children(waiter->holders, own_pid(waiter)))
        if (!awaited || child->pid == awaited)
            link_process(waiter, child->pid, 0);
}

/* A lock of flock(), or an OFD lock, belongs to an open file, and so to whoever has a reference to that. A
 * POSIX lock belongs to the one process that has taken it. */
static bool is_lock_of_open_file(struct holder holder)
{
    char *info = descriptor_read_info(holder.pid, holder.descriptor);
    bool is_of_open_file = !info || strstr(info, " FLOCK ") || strstr(info, " OFDLCK ");
    free(info);
    return is_of_open_file;
}

static void explain_file_lock(struct waiter *waiter)
{
    uint32_t taker;
    const holder_vec *holders =
        holders_of_lock(waiter->holders, own_pid(waiter), int_argument(waiter, 0), &taker);
    /* If the process that took the lock no longer has it, those that do have inherited it. */
    bool is_inherited = taker && !is_among(holders, taker, NO_DESCRIPTOR);
    vec_each(holder, holders)
        link_process(waiter, holder->pid, is_inherited ? LINK_INHERITED : 0);
    if (waiter->holders->is_incomplete)
        waiter->has_unknown_waker = true;
    if (holders->count && is_lock_of_open_file(holders->items[0]))
        prove_holders(waiter, holders);
}

/* For a mutex or an rwlock in shared memory. waits.c has read the owner's id from it. That is an id of the
 * owner's own PID namespace, so it means what it means to us only if all who could be the owner are
 * in ours. */
static void explain_shared_lock(struct waiter *waiter)
{
    struct thread_view *view = &waiter->thread->view;
    const struct memory_area *area = area_list_find(&waiter->snapshot->areas, view->address);
    uint32_t owner_tid = view->owner.tid;
    if (!owner_tid || !area || is_in_other_pid_namespace(waiter))
        return;
    bool is_our_id = are_all_sharers_in_our_namespace(area);
    uint32_t owner_pid = process_of_thread(owner_tid);
    struct process_status status;
    if (owner_pid && process_read_status(owner_pid, &status) && !status.is_zombie) {
        view->flags &= ~WAIT_OWNER_GONE;
        view->owner.pid = owner_pid;
        add_link(waiter, (struct thread_id){.tid = owner_tid, .pid = owner_pid}, 0);
        waiter->may_have_hidden_waker = !is_our_id || !process_shares_area(owner_pid, area);
        return;
    }
    view->flags |= WAIT_OWNER_DEAD;
    /* A file may also be shared with another machine, or be mapped again by a holder that has unmapped it. */
    bool may_be_elsewhere = !owner_pid && !area_is_anonymous_shared(area);
    if (!is_our_id || may_be_elsewhere)
        view->flags |= WAIT_OWNER_UNSURE;
}

static void explain_wait(struct waiter *waiter)
{
    struct thread_view *view = &waiter->thread->view;
    bool is_lock = view->wait == WAIT_MUTEX || view->wait == WAIT_RWLOCK;
    if (thread_is_stopped(waiter->thread->raw))
        view->wait = WAIT_STOPPED;
    else if (view->wait == WAIT_NOTHING && thread_is_asleep(waiter->thread->raw))
        view->wait = WAIT_PAGE;
    else if (view->wait == WAIT_IO)
        explain_io(waiter);
    else if (view->wait == WAIT_POLL)
        explain_poll(waiter);
    else if (view->wait == WAIT_CHILD)
        explain_child_wait(waiter);
    else if (view->wait == WAIT_FILE_LOCK)
        explain_file_lock(waiter);
    else if (is_lock && view->flags & WAIT_OTHER_PROCESS)
        explain_shared_lock(waiter);
    else
        return;
    if (!waiter->thread->links.count || waiter->has_unknown_waker)
        return;
    view->flags |= WAIT_LINKS_COMPLETE;
    if (waiter->may_have_hidden_waker)
        view->flags |= WAIT_LINKS_UNPROVED;
}

/* A child that has crashed or was killed often explains why its parent waits. These links are about the whole
 * process, and its first thread carries them. */
static void link_killed_children(struct snapshot *snapshot, struct holders *holders)
{
    if (!snapshot->threads.count)
        return;
    vec_each(child, holders_children(holders, snapshot->memory.pid)) {
        uint32_t signal = (uint32_t)child->descriptor; /* see struct holder */
        struct process_status status;
        if (!signal || signal_asks_to_end(signal) || !process_read_status(child->pid, &status))
            continue;
        uint32_t name = catalog_add_text(snapshot->process->examiner->catalog, status.name);
        struct thread_id to = {.tid = signal, .pid = child->pid}; /* see LINK_KILLED */
        seen_thread_link(&snapshot->threads.items[0], to, name, LINK_KILLED);
    }
}

void snapshot_explain_process_waits(struct snapshot *snapshot, struct holders *holders,
                                    struct holder_proofs *proofs)
{
    vec_each(thread, &snapshot->threads) {
        struct waiter waiter = {.snapshot = snapshot, .holders = holders, .proofs = proofs, .thread = thread};
        explain_wait(&waiter);
        if (thread_is_uninterruptible(thread->raw) && thread->view.wait != WAIT_STOPPED)
            thread->view.flags |= WAIT_UNINTERRUPTIBLE;
    }
    link_killed_children(snapshot, holders);
}
