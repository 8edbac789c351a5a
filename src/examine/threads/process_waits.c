#include "examine/threads/process_waits.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include "base/text.h"

#define MAX_LINKS 256
#define MAX_POLLED 1024
#define STANDARD_STREAMS 3

struct linker {
    struct snapshot *snapshot;
    struct holders *holders;
    struct seen_thread *thread;
    bool is_open; /* something that we cannot follow may end the wait */
};

static uint32_t own_pid(const struct linker *linker)
{
    return linker->snapshot->memory.pid;
}

static uint64_t argument(const struct linker *linker, unsigned index)
{
    return syscall_argument(linker->thread->raw->registers, index);
}

static void link_to(struct linker *linker, struct thread_id to, uint16_t flags)
{
    struct process_status status;
    vec_each(link, &linker->thread->links) {
        if (link->link.to.pid == to.pid) {
            link->flags &= flags;
            return;
        }
    }
    if (linker->thread->links.count >= MAX_LINKS || !process_read_status(to.pid, &status))
        linker->is_open = true;
    else
        seen_thread_link(linker->thread, to,
                         catalog_add_text(linker->snapshot->process->examiner->catalog, status.name), flags);
}

static uint64_t open_flags(struct holder holder)
{
    return descriptor_info_number(holder.pid, holder.descriptor, "\nflags:", 8);
}

static bool has_process(const holder_vec *holders, uint32_t pid, uint64_t but)
{
    vec_each(holder, holders)
        if (holder->pid == pid && holder->descriptor != but)
            return true;
    return false;
}

/* A child that was meant to have this end has closed the other, and talks to its parent or on a standard
 * stream. */
static bool seems_inherited(const struct linker *linker, struct holder holder, const holder_vec *near_ends)
{
    struct process_status status;
    if (!process_read_status(holder.pid, &status) || holder.descriptor < STANDARD_STREAMS)
        return false;
    if (has_process(holders_children(linker->holders, holder.pid), own_pid(linker), UINT64_MAX))
        return false;
    bool has_both = has_process(near_ends, holder.pid, holder.descriptor);
    return status.is_forked ? has_both || status.parent != own_pid(linker)
                            : has_both && holder.pid != own_pid(linker);
}

/* A process that keeps an end of its own without blocking wakes itself with it, often from a signal handler.
 */
static void link_far_ends(struct linker *linker, struct descriptor near, uint64_t far_inode)
{
    uint64_t near_mode = open_flags((struct holder){linker->snapshot->memory.tid, near.number}) & O_ACCMODE;
    const holder_vec *near_ends = holders_of_inode(linker->holders, near.inode),
                     *far_ends = holders_of_inode(linker->holders, far_inode);
    bool has_any = false;
    linker->is_open |= far_ends->count > MAX_LINKS;
    for (size_t i = 0; i < MIN(far_ends->count, MAX_LINKS); i++) {
        struct holder holder = far_ends->items[i];
        uint64_t flags = open_flags(holder);
        if (near.kind == DESCRIPTOR_PIPE && (flags & O_ACCMODE) == near_mode)
            continue;
        has_any = true;
        linker->is_open |= holder.pid == own_pid(linker) &&
                           (flags & O_NONBLOCK || linker->snapshot->process->fork.awaits_signals);
        link_to(linker, (struct thread_id){0, holder.pid},
                seems_inherited(linker, holder, near_ends) ? LINK_INHERITED : 0);
    }
    linker->is_open |= !has_any || linker->holders->is_incomplete;
}

static enum descriptor_kind link_descriptor(struct linker *linker, uint64_t number)
{
    uint32_t tid = linker->snapshot->memory.tid;
    struct descriptor descriptor = descriptor_look_up(tid, number);
    uint64_t far = descriptor.kind == DESCRIPTOR_SOCKET
                       ? socket_peer(&linker->holders->peers, tid, descriptor.inode)
                       : descriptor.inode;
    if (far)
        link_far_ends(linker, descriptor, far);
    else if (descriptor.kind == DESCRIPTOR_PIDFD)
        link_to(linker, (struct thread_id){0, (uint32_t)descriptor_info_number(tid, number, "\nPid:", 10)},
                0);
    else
        linker->is_open = true;
    return descriptor.kind;
}

static void link_transfer(struct linker *linker)
{
    static const struct {
        enum system_call call;
        bool writes;
    } transfers[] = {{CALL_READ, false}, {CALL_READV, false}, {CALL_RECVFROM, false}, {CALL_RECVMSG, false},
                     {CALL_WRITE, true}, {CALL_WRITEV, true}, {CALL_SENDTO, true},    {CALL_SENDMSG, true}};
    struct thread_view *view = &linker->thread->view;
    enum system_call call = syscall_of(linker->thread->raw->registers);
    for (size_t i = 0; i < COUNT_OF(transfers); i++) {
        if (transfers[i].call != call)
            continue;
        enum descriptor_kind kind = link_descriptor(linker, (uint32_t)argument(linker, 0));
        view->wait = kind == DESCRIPTOR_PIPE ? WAIT_PIPE : kind == DESCRIPTOR_SOCKET ? WAIT_SOCKET : WAIT_IO;
        view->flags |= transfers[i].writes ? WAIT_TO_WRITE : 0;
    }
    view->wait =
        call == CALL_ACCEPT || call == CALL_ACCEPT4 || call == CALL_CONNECT ? WAIT_SOCKET : view->wait;
}

static u64_vec list_polled(struct linker *linker)
{
    struct target *memory = &linker->snapshot->memory;
    enum system_call call = syscall_of(linker->thread->raw->registers);
    u64_vec numbers = {0};
    if (call == CALL_POLL || call == CALL_PPOLL) {
        for (uint64_t i = 0; i < argument(linker, 1) && i <= MAX_POLLED; i++)
            vec_push(&numbers, target_u32(memory, argument(linker, 0) + i * sizeof(struct pollfd)));
    } else if (call == CALL_SELECT || call == CALL_PSELECT) {
        for (uint32_t i = 0; i < MIN((uint32_t)argument(linker, 0), MAX_POLLED); i++)
            for (unsigned set = 1; set <= 3; set++)
                if (argument(linker, set) &&
                    target_word(memory, argument(linker, set) + i / 64ULL * 8) >> i % 64 & 1)
                    vec_push(&numbers, i);
        linker->is_open |= (uint32_t)argument(linker, 0) > MAX_POLLED;
    } else {
        char *info = descriptor_read_info(memory->tid, (uint32_t)argument(linker, 0));
        for (char *at = info; at && (at = strstr(at, "\ntfd:"));)
            vec_push(&numbers, strtoull(at + strlen("\ntfd:"), &at, 10));
        free(info);
    }
    return numbers;
}

static void link_polled(struct linker *linker)
{
    u64_vec numbers = list_polled(linker);
    linker->is_open |= numbers.count > MAX_POLLED;
    for (size_t i = 0; i < numbers.count && numbers.count <= MAX_POLLED; i++)
        if ((int32_t)numbers.items[i] >= 0)
            link_descriptor(linker, numbers.items[i]);
    vec_free(&numbers);
}

/* In a container the argument is not the id that we know. */
static void link_children(struct linker *linker)
{
    const struct hw_thread *raw = linker->thread->raw;
    bool is_waitid = syscall_of(raw->registers) == CALL_WAITID;
    int32_t wanted =
        is_waitid && (uint32_t)argument(linker, 0) != P_PID ? -1 : (int32_t)argument(linker, is_waitid);
    if (is_waitid && (uint32_t)argument(linker, 0) == P_PIDFD) {
        link_descriptor(linker, (uint32_t)argument(linker, 1));
        return;
    }
    vec_each(child, holders_children(linker->holders, own_pid(linker)))
        if (wanted <= 0 || raw->tid != raw->inner_tid || child->pid == (uint32_t)wanted)
            link_to(linker, (struct thread_id){0, child->pid}, 0);
}

static void link_file_lock(struct linker *linker)
{
    uint32_t taker;
    const holder_vec *holders =
        holders_of_lock(linker->holders, own_pid(linker), (uint32_t)argument(linker, 0), &taker);
    bool has_taker_left = taker && !has_process(holders, taker, UINT64_MAX);
    vec_each(holder, holders)
        link_to(linker, (struct thread_id){0, holder->pid}, has_taker_left ? LINK_INHERITED : 0);
    linker->is_open |= linker->holders->is_incomplete;
}

/* The owner's id is one of its own namespace. A mapping without a file is shared only by forks, which stay in
 * one. */
static void link_shared_mutex(struct linker *linker)
{
    struct thread_view *view = &linker->thread->view;
    const struct memory_area *area = area_list_find(&linker->snapshot->areas, view->address);
    uint32_t owner = view->owner.tid, pid = owner ? process_of_thread(owner) : 0;
    struct process_status status;
    if (!owner || linker->thread->raw->tid != linker->thread->raw->inner_tid)
        return;
    if (pid && process_read_status(pid, &status) && !status.is_zombie) {
        view->flags &= ~WAIT_OWNER_GONE;
        view->owner.pid = pid;
        link_to(linker, (struct thread_id){owner, pid}, 0);
        return;
    }
    view->flags |= WAIT_OWNER_DEAD |
                   (pid || (area && text_starts_with(area->path, "/dev/zero")) ? 0 : WAIT_OWNER_UNSURE);
}

static void explain(struct linker *linker)
{
    struct thread_view *view = &linker->thread->view;
    if (thread_is_stopped(linker->thread->raw))
        view->wait = WAIT_STOPPED;
    else if (view->wait == WAIT_IO)
        link_transfer(linker);
    else if (view->wait == WAIT_POLL)
        link_polled(linker);
    else if (view->wait == WAIT_CHILD)
        link_children(linker);
    else if (view->wait == WAIT_FILE_LOCK)
        link_file_lock(linker);
    else if ((view->wait == WAIT_MUTEX || view->wait == WAIT_RWLOCK) && view->flags & WAIT_OTHER_PROCESS)
        link_shared_mutex(linker);
    else
        return;
    view->flags |= linker->thread->links.count && !linker->is_open ? WAIT_LINKS_COMPLETE : 0;
}

void snapshot_explain_process_waits(struct snapshot *snapshot, struct holders *holders)
{
    struct process_status status;
    vec_each(thread, &snapshot->threads)
        explain(&(struct linker){snapshot, holders, thread, false});
    vec_each(child, holders_children(holders, snapshot->memory.pid))
        if (child->descriptor && !signal_asks_to_end((uint32_t)child->descriptor) &&
            snapshot->threads.count && process_read_status(child->pid, &status))
            seen_thread_link(
                snapshot->threads.items, (struct thread_id){(uint32_t)child->descriptor, child->pid},
                catalog_add_text(snapshot->process->examiner->catalog, status.name), LINK_KILLED);
}
