/* Putting records into the ring, with their stacks.
 *
 * A thread builds one record at a time, in its struct thread: a begin_*_record() starts it, and a send_*()
 * sends it. A stack goes in one of three ways:
 *
 *     as its hash       userspace has seen it before (is_known)
 *     as its frames     it is new, and the cached unwind rules were enough to walk it
 *     unfinished        a rule was missing: the frames so far go with a copy of the rest of the stack
 *
 * A record that does not fit in the ring is counted as a loss of its process. To avoid that, a thread
 * waits when the ring is half full (pause.bpf.h). */
#pragma once

#include "python_code.bpf.h"

/* A stack pointer that is farther below the top of a stack is not on it. */
#define MAX_STACK_SPAN (64ULL << 20)
/* Asking how full the ring is takes time, so a thread does it only once in so many records. */
#define RECORDS_PER_RING_CHECK 16
#define CHUNKS_PER_SHORT_COPY 2

/* One probe hit, or one tracepoint, in a traced process. */
struct hit {
    struct thread *thread;
    struct hw_process *process;
};

/* Finds the current thread and its process. Returns false if the process is not traced, or there is no memory
 * for the thread. */
static __always_inline bool begin_hit(struct hit *hit)
{
    struct task_struct *task = current_task();
    struct thread *thread = thread_of(task, /*may_create=*/true);
    if (!thread) {
        __u32 pid = visible_pid(task);
        struct hw_process *process = bpf_map_lookup_elem(&processes, &pid);
        if (process)
            count_loss(process);
        return false;
    }
    if (!thread->pid) {
        thread->pid = visible_pid(task);
        thread->tid = visible_id(task);
    }
    hit->thread = thread;
    hit->process = bpf_map_lookup_elem(&processes, &thread->pid);
    return hit->process;
}

/* Sets all but the ids of the process and the thread. The loss count is read before the ring is touched. If
 * it were read after, it could announce a loss ahead of older records, which would then be trusted. */
static __always_inline void fill_record(struct hw_record *record, const struct hw_process *process,
                                        enum hw_record_type type)
{
    record->type = type;
    record->frames_less_one = 0;
    record->flags = 0;
    record->site = 0;
    record->ticket = 0;
    record->epoch = process->epoch;
    record->lost = process->lost;
    record->time = bpf_ktime_get_ns();
    /* No payload is larger than this one. */
    record->block.address = 0;
    record->block.size = 0;
    record->stack_hash = 0;
}

/* Starts the thread's record. The caller fills in the payload. */
static __always_inline struct hw_record *begin_record(const struct hit *hit, enum hw_record_type type)
{
    struct hw_record *record = &hit->thread->record;
    fill_record(record, hit->process, type);
    record->pid = hit->thread->pid;
    record->tid = hit->thread->tid;
    return record;
}

/* For the types whose payload is a block. */
static __always_inline struct hw_record *begin_block_record(const struct hit *hit, enum hw_record_type type,
                                                            __u16 site, __u64 address, __u64 size)
{
    struct hw_record *record = begin_record(hit, type);
    record->site = site;
    record->block.address = address;
    record->block.size = size;
    return record;
}

/* Starts a record with the arguments of the current entry as its block. Its code epoch is the one that the
 * stack was walked in, though another thread may have changed it since. */
static __always_inline struct hw_record *begin_entry_record(const struct hit *hit, enum hw_record_type type)
{
    const struct entry *entry = &hit->thread->entry;
    struct hw_record *record = begin_block_record(hit, type, entry->site_id, entry->pointer, entry->size);
    record->epoch = entry->epoch;
    return record;
}

static __always_inline __u64 bytes_in_ring(void)
{
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
}

/* The flags for submitting a record that userspace should see soon. It polls the ring, so others need no
 * wakeup, which is costly. */
static __always_inline __u64 wake_reader(void)
{
    if (!control.reader_asleep)
        return BPF_RB_NO_WAKEUP;
    control.reader_asleep = 0;
    return BPF_RB_FORCE_WAKEUP;
}

/* Marks the thread for wait_if_asked(), which runs after this program. A wait with a ticket outranks one for
 * room. */
static __always_inline void start_waiting(struct thread *thread, enum wait_reason reason)
{
    if (thread->wait_reason == WAIT_NONE)
        __sync_fetch_and_add(&control.waiters, 1);
    if (thread->wait_reason == WAIT_FOR_RESUME)
        return;
    if (reason == WAIT_FOR_RESUME)
        __sync_fetch_and_add(&control.paused_threads, 1);
    thread->wait_reason = reason;
}

static __always_inline void stop_waiting(struct thread *thread)
{
    if (thread->wait_reason == WAIT_FOR_RESUME)
        __sync_fetch_and_add(&control.paused_threads, -1);
    if (thread->wait_reason != WAIT_NONE)
        __sync_fetch_and_add(&control.waiters, -1);
    thread->wait_reason = WAIT_NONE;
}

/* Slows a thread that outruns the reader, so that nothing is lost. Returns the flags to submit with. */
static __always_inline __u64 apply_back_pressure(struct thread *thread)
{
    __u64 queued = bytes_in_ring();
    if (queued > ring_size / 2 && may_pause && !control.pauses_suspended)
        start_waiting(thread, WAIT_FOR_ROOM);
    return queued > ring_size / 8 ? wake_reader() : BPF_RB_NO_WAKEUP;
}

/* Counts a loss, or else starts the record's pause if it has one. Returns `sent`. */
static __always_inline bool finish_send(const struct hit *hit, bool sent)
{
    struct thread *thread = hit->thread;
    if (!sent) {
        count_loss(hit->process);
    } else if (thread->record.ticket) {
        thread->ticket = thread->record.ticket;
        start_waiting(thread, WAIT_FOR_RESUME);
    }
    return sent;
}

/* Where no thread waits at a load, the new code runs without probes until userspace has seen the record. */
static __always_inline bool is_urgent(const struct hw_record *record)
{
    if (record->ticket)
        return true;
    return OLD_KERNEL && (record->type == HW_LOADER || record->type == HW_SYNC);
}

/* Sends the thread's record and the tail behind it, `size` bytes in all. Returns whether there was room. */
static __always_inline bool send_bytes(const struct hit *hit, __u64 size)
{
    struct thread *thread = hit->thread;
    __u64 flags = BPF_RB_NO_WAKEUP;
    thread->records_sent++;
    if (thread->records_sent % RECORDS_PER_RING_CHECK == 0)
        flags = apply_back_pressure(thread);
    if (is_urgent(&thread->record))
        flags = BPF_RB_FORCE_WAKEUP;
    return finish_send(hit, !bpf_ringbuf_output(&ring, &thread->record, size, flags));
}

static __always_inline bool send_record(const struct hit *hit)
{
    return send_bytes(hit, sizeof(struct hw_record));
}

/* send_bytes() as a global function. A call is slower than the inlined code, but spares the verifier a copy
 * of it. So it is used for rare records: all but those of ordinary allocations and frees. */
__noinline int send_rare_bytes(thread_handle given_thread, process_handle given_process, __u64 size)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    if (!thread || !process || size > sizeof(thread->record) + sizeof(thread->frames))
        return false;
    return send_bytes(&(struct hit){thread, process}, size);
}

/* The same for send_record(). */
static __always_inline void send_rare_record(const struct hit *hit)
{
    send_rare_bytes(HANDLE(hit->thread), HANDLE(hit->process), sizeof(struct hw_record));
}

/* Without its pause an abort would have no stack, and an exec or a mapping call could take breakpoints to
 * where they kill the process. */
static __always_inline bool must_pause(const struct hw_record *record)
{
    return record->type == HW_CRASH || record->type == HW_EXECVE || record->type == HW_MAPPING_CALL;
}

/* Paused threads use CPU time, so their number is limited. Counts each refusal, which userspace reports as a
 * blind spot. */
static __always_inline bool may_pause_another(const struct hw_record *record)
{
    if (control.paused_threads < max_paused_threads || must_pause(record))
        return true;
    __sync_fetch_and_add(&control.pauses_refused, 1);
    return false;
}

/* Makes the thread wait, once the record is sent, until userspace has dealt with it. */
static __always_inline void ask_to_pause(struct hw_record *record)
{
    if (control.pauses_suspended)
        __sync_fetch_and_add(&control.pauses_missed, 1);
    else if (!OLD_KERNEL && may_pause_another(record))
        record->ticket = new_ticket();
}

/* For a pause that we can do without. */
static __always_inline void pause_if_possible(struct hw_record *record)
{
    if (may_pause && !record->ticket && !control.pauses_suspended)
        ask_to_pause(record);
}

/* The top of the stack that `sp` is on, or 0 if it is neither the first thread's nor a pthread's. */
static __always_inline __u64 stack_top(struct task_struct *task, __u64 sp)
{
    __u64 top = INNER_FIELD(task, mm, start_stack);
    if (top - sp < MAX_STACK_SPAN)
        return top;
    top = arch_thread_stack_top(task);
    return top - sp < MAX_STACK_SPAN ? top : 0;
}

/* How many chunks lie between `sp` and the top of its stack, up to `limit`. */
static __always_inline __u32 stack_chunks(__u64 sp, __u32 limit, __u32 if_unknown)
{
    __u64 top = stack_top(current_task(), sp);
    __u64 chunks = top ? top / HW_CHUNK - sp / HW_CHUNK + 1 : if_unknown;
    return chunks < limit ? chunks : limit;
}

/* How many chunks of stack may be copied. Where no thread can wait for room, a stack that is cut short is
 * better than a lost event, unless it is likely to be a finding's. */
static __always_inline __u32 affordable_chunks(const struct hw_record *record)
{
    bool is_suspect = record->flags & (HW_UNMAPPED | HW_ON_STACK | HW_BAD_HEADER);
    if (!OLD_KERNEL || is_suspect)
        return HW_STACK_CHUNKS;
    __u64 queued = bytes_in_ring();
    if (queued <= ring_size / 4)
        return HW_STACK_CHUNKS;
    return queued <= ring_size / 2 ? CHUNKS_PER_SHORT_COPY : 0;
}

/* If the walk has stopped inside the thread's open call (see last_walk.h), and a copy of the stack would
 * reach it, gives the slot of that call's return address. Otherwise 0. */
static __always_inline __u64 open_call_ahead(struct thread *thread)
{
    const struct hw_last_walk *last = &thread->last_walk;
    __u64 *return_address = &thread->scratch[0];
    bool is_within_reach = last->open_call_slot - thread->walk.sp < HW_STACK_CHUNKS * HW_CHUNK;
    if (!is_within_reach || hw_read_memory(return_address, sizeof(*return_address), last->open_call_slot))
        return 0;
    return *return_address == last->open_call_ip ? last->open_call_slot : 0;
}

/* The size of the thread's record together with its frames. */
static __always_inline __u32 size_with_frames(const struct hw_record *record)
{
    return sizeof(*record) + (record->frames_less_one + 1) * sizeof(__u64);
}

/* Sends a walk that lacked a rule. Userspace finishes it from a copy of the stack, and caches the rules that
 * it has used.
 *
 *     | record | frames so far | struct hw_walk_rest | chunks of stack |
 *
 * The stack beyond an open call cannot change, so it is copied only the first time. */
static __noinline bool send_unfinished(const struct hit *hit)
{
    struct thread *thread = hit->thread;
    __u32 chunks = stack_chunks(thread->walk.sp, HW_STACK_CHUNKS + 1, HW_STACK_CHUNKS);
    __u32 affordable = affordable_chunks(&thread->record);
    /* What does not fit in the copy is read from the waiting thread. */
    if (chunks > HW_STACK_CHUNKS) {
        chunks = HW_STACK_CHUNKS;
        pause_if_possible(&thread->record);
    }
    __u64 open_call = chunks < HW_STACK_CHUNKS ? open_call_ahead(thread) : 0;
    /* The remainder changes nothing, but shows the verifier a bound. */
    if (open_call && thread->has_sent_outer_stack)
        chunks = (open_call / HW_CHUNK - thread->walk.sp / HW_CHUNK) % HW_STACK_CHUNKS + 1;
    if (chunks > affordable) {
        __sync_fetch_and_add(&control.short_copies, 1);
        chunks = affordable;
        open_call = 0;
    }
    __u32 head = size_with_frames(&thread->record);
    __u32 offset = head + sizeof(struct hw_walk_rest);
    _Static_assert(sizeof(thread->record) + sizeof(thread->frames) + sizeof(struct hw_walk_rest) <=
                       HW_LONGEST_HEAD,
                   "on old kernels the head must fit in one part");
    const __u32 registers_size = offsetof(struct hw_walk_rest, slots);
    long_record out;

    apply_back_pressure(thread);
    thread->record.flags |= HW_UNFINISHED;
    if (!long_record_reserve(&out, offset, chunks)) {
        long_record_discard(&out);
        return finish_send(hit, /*sent=*/false);
    }
    long_record_write(&out, 0, &thread->record, head, sizeof(thread->record) + sizeof(thread->frames));
    long_record_write(&out, head, &thread->walk.sp, registers_size, registers_size);
    long_record_write(&out, head + registers_size, thread->slots, sizeof(thread->slots),
                      sizeof(thread->slots));
    long_record_write(&out, offset - sizeof(open_call), &open_call, sizeof(open_call), sizeof(open_call));
    long_record_copy(&out, offset, thread->walk.sp, chunks);
    bool is_sent = long_record_submit(&out, thread->record.ticket ? BPF_RB_FORCE_WAKEUP : wake_reader());
    thread->has_sent_outer_stack |= is_sent && open_call;
    return finish_send(hit, is_sent);
}

/* Sends the thread's record with the frames of its walk, and ahead of it any Python frames that are new. A
 * stack is marked as known only once it is in the ring. */
__noinline int send_with_frames(thread_handle given_thread, process_handle given_process)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    if (!thread || !process)
        return 0;
    const struct hit *hit = &(struct hit){thread, process};
    struct hw_record *record = &thread->record;
    bool is_unfinished = thread->walk.status == HW_WALK_NO_RULE;
    bool has_uncopied_code = false;
    if (has_unsent_python_frames(thread)) {
        has_uncopied_code = send_new_python_code(given_thread);
        if (!send_python_frames(thread, hit->process, record))
            return 0;
    }

    /* Userspace must read that code, find an interpreter that is starting, or decide on a watchpoint. */
    bool may_be_starting_python = is_unfinished && hit->process->python == HW_PYTHON_PENDING;
    if (has_uncopied_code || has_guards || may_be_starting_python)
        pause_if_possible(record);
    record->frames_less_one = thread->walk.count - 1;
    record->flags |= HW_FRAMES;
    if (is_unfinished)
        send_unfinished(hit);
    else if (send_bytes(hit, size_with_frames(record)))
        mark_known(thread->walk.hash);
    return 0;
}

/* Sends the thread's record with the stack that was walked last. A walk that a memo has answered has no
 * frames. */
static __always_inline void send_with_stack(const struct hit *hit)
{
    hit->thread->record.stack_hash = hit->thread->walk.hash;
    if (!hit->thread->walk.count || is_known(hit->thread->walk.hash))
        send_record(hit);
    else
        send_with_frames(HANDLE(hit->thread), HANDLE(hit->process));
}

LARGE_LOOP_BODY(walk_some_frames, thread, thread)
{
    __u32 zero = 0;
    const struct hw_rules *table = bpf_map_lookup_elem(&rules, &zero);
    if (!table)
        return LOOP_STOP;
    thread->walk.status = hw_walk_on(&thread->walk, &thread->last_walk, table, thread->frames, thread->slots);
    return thread->walk.status != HW_WALK_GOING;
}

/* It is global, so that the verifier goes through it once. */
__noinline int walk_native_frames(thread_handle given)
{
    struct thread *thread = THREAD_FROM(given);
    if (!thread)
        return 0;
    hw_last_walk_start(&thread->last_walk, &thread->walk);
    REPEAT(walk_some_frames, thread, HW_MAX_FRAMES, HW_MAX_FRAMES);
    hw_last_walk_keep(&thread->last_walk, &thread->walk, thread->frames);
    return 0;
}

/* Frees and allocations have two memos each, so that they do not push each other out. */
static __always_inline struct hw_memo *choose_memo(struct thread *thread, __u64 key)
{
    __u64 first = thread->entry.site.role == HW_ROLE_FREE ? 2 : 0;
    return &thread->memos[first + (key & 1)];
}

static __always_inline bool is_device_role(__u8 role)
{
    return role >= HW_ROLE_DEVICE_CALL && role <= HW_ROLE_DEVICE_REFUSAL;
}

/* Walks the stack of the current entry, and leaves the result in the thread's `walk` and `frames`. */
static __always_inline void walk_stack(struct hit *hit)
{
    struct thread *thread = hit->thread;
    const struct entry *entry = &thread->entry;
    struct hw_walk *walk = &thread->walk;

    /* If the return address is known, the walk can start in the caller. */
    __u64 sp = entry->return_address ? entry->sp + HW_CALL_PUSHES : entry->sp;
    __u64 link = entry->return_address ? 0 : entry->link;
    hw_walk_start(walk, entry->epoch, stack_depth, sp, entry->fp, link);
    __u64 key = hw_mix(hw_mix(walk->seed ^ entry->sp, entry->ip), entry->return_address);
    struct hw_memo *memo = choose_memo(thread, key);
    bool may_use_memo = entry->return_address && !hw_python_slot(hit->process->python);
    forget_python_walk(thread);
    /* A memo has no frames to send, so it serves only while userspace is known to have them. */
    if (may_use_memo && hw_memo_matches(walk, memo, key) && is_known(memo->hash)) {
        walk->hash = memo->hash;
        walk->count = 0;
        return;
    }

    hw_walk_push(walk, thread->frames, entry->ip + 1, entry->sp, 0);
    if (entry->return_address)
        hw_walk_push(walk, thread->frames, entry->return_address, entry->sp, 0);
    walk_native_frames(HANDLE(thread));
    if (hw_python_slot(hit->process->python)) {
        /* A tensor is made deep inside a model's modules, and far less often than a block of the heap. */
        __u32 rounds = is_device_role(entry->site.role) ? PYTHON_LONG_WALK : PYTHON_SHORT_WALK;
        walk_python(HANDLE(thread), hit->process->python, rounds);
        walk->hash = hw_mix(walk->hash, thread->python_hash);
    }
    /* The frames so far do not identify an unfinished stack. It gets a unique hash, by which the record of
     * the call's result can refer to it. */
    if (walk->status == HW_WALK_NO_RULE)
        walk->hash = hw_mix(walk->hash, (__u64)thread->tid << 32 | ++thread->unfinished_walks);
    /* A hash of 0 would mean that there is no stack. */
    walk->hash |= 1;
    /* Frames beyond an open call were not read, and may lie outside the window. */
    if (may_use_memo && !thread->last_walk.has_reached_open_call)
        hw_memo_keep(walk, thread->frames, entry->sp - entry->site.saved_fp, memo, key);
}
