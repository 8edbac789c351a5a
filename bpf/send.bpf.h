/* Putting records into the ring, with their stacks. */
#pragma once

#include "python.bpf.h"

#define MAX_STACK_SPAN (64ULL << 20)

/* One probe hit, or one tracepoint, in a traced process. */
struct hit {
    struct thread *thread;
    struct hw_process *process;
};

/* The loss count is read before the ring is touched. Read after, it could announce a loss ahead of
 * older records, which would then be trusted. */
static __always_inline void fill_record(struct hw_record *record, const struct hw_process *process,
                                        enum hw_record_type type, __u64 address, __u64 size)
{
    record->type = type;
    record->frames_less_one = 0;
    record->flags = 0;
    record->site = 0;
    record->ticket = 0;
    record->epoch = process->epoch;
    record->lost = process->lost;
    record->time = bpf_ktime_get_ns();
    record->address = address;
    record->size = size;
    record->stack_hash = 0;
}

static __always_inline struct hw_record *begin_record(const struct hit *hit, enum hw_record_type type,
                                                      __u16 site, __u64 address, __u64 size)
{
    struct hw_record *record = &hit->thread->record;
    fill_record(record, hit->process, type, address, size);
    record->site = site;
    record->pid = hit->thread->pid;
    record->tid = hit->thread->tid;
    return record;
}

/* The code epoch is the one that the stack was walked in, though another thread may have changed it since. */
static __always_inline struct hw_record *begin_entry_record(const struct hit *hit, enum hw_record_type type)
{
    const struct entry *entry = &hit->thread->entry;
    struct hw_record *record = begin_record(hit, type, entry->site_id, entry->pointer, entry->size);
    record->epoch = entry->epoch;
    return record;
}

/* The reader polls. Only what it must see at once pays for a wakeup. */
static __always_inline __u64 wake_reader(void)
{
    if (!control.reader_asleep)
        return BPF_RB_NO_WAKEUP;
    control.reader_asleep = 0;
    return BPF_RB_FORCE_WAKEUP;
}

static __always_inline void start_waiting(struct thread *thread, enum wait_reason reason)
{
    if (thread->wait_reason == WAIT_NONE)
        __sync_fetch_and_add(&control.waiters, 1);
    if (thread->wait_reason != WAIT_FOR_RESUME)
        thread->wait_reason = reason;
}

/* Slows a thread that outruns the reader, so that nothing is lost. Returns the flags to submit with. */
static __always_inline __u64 apply_back_pressure(struct thread *thread)
{
    __u64 queued = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
    if (queued > ring_size / 2 && !control.pauses_suspended)
        start_waiting(thread, WAIT_FOR_ROOM);
    return queued > ring_size / 8 ? wake_reader() : BPF_RB_NO_WAKEUP;
}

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

static __always_inline bool send_bytes(const struct hit *hit, __u64 size)
{
    struct thread *thread = hit->thread;
    __u64 flags = ++thread->records_sent % 16 ? BPF_RB_NO_WAKEUP : apply_back_pressure(thread);
    if (thread->record.ticket)
        flags = BPF_RB_FORCE_WAKEUP;
    return finish_send(hit, !bpf_ringbuf_output(&ring, &thread->record, size, flags));
}

static __always_inline bool send_record(const struct hit *hit)
{
    return send_bytes(hit, sizeof(struct hw_record));
}

/* Makes the thread wait, once the record is sent, until userspace has dealt with it. */
static __always_inline void ask_to_pause(struct hw_record *record)
{
    if (control.pauses_suspended)
        __sync_fetch_and_add(&control.pauses_missed, 1);
    else
        record->ticket = (__sync_fetch_and_add(&control.last_ticket, 1) & 0x7fff) | 0x8000;
}

/* For a pause that we can do without. */
static __always_inline void pause_if_possible(struct hw_record *record)
{
    if (!record->ticket && !control.pauses_suspended)
        ask_to_pause(record);
}

/* The top of the stack that `sp` is on, or 0 if it is neither the first thread's nor a pthread's. */
static __always_inline __u64 stack_top(struct task_struct *task, __u64 sp)
{
    __u64 top = task->mm->start_stack;
    if (top - sp < MAX_STACK_SPAN)
        return top;
    top = arch_thread_stack_top(task);
    return top - sp < MAX_STACK_SPAN ? top : 0;
}

static __always_inline __u32 stack_chunks(__u64 sp, __u32 limit, __u32 if_unknown)
{
    __u64 top = stack_top(bpf_get_current_task_btf(), sp);
    __u64 chunks = top ? top / HW_CHUNK - sp / HW_CHUNK + 1 : if_unknown;
    return chunks < limit ? chunks : limit;
}

static __always_inline void copy_chunk(struct bpf_dynptr *out, __u32 offset, __u64 address)
{
    struct hw_chunk *chunk = bpf_dynptr_data(out, offset, sizeof(*chunk));
    if (!chunk)
        return;
    address &= ~(__u64)(HW_CHUNK - 1);
    chunk->address = !address || hw_read_memory(chunk->bytes, HW_CHUNK, address) ? 0 : address;
}

/* Userspace finishes the walk from a copy of the stack, and caches the rules that it used. */
static __noinline bool send_unfinished(const struct hit *hit)
{
    struct thread *thread = hit->thread;
    __u32 chunks = stack_chunks(thread->walk.sp, HW_STACK_CHUNKS + 1, HW_STACK_CHUNKS);
    /* What does not fit in the copy is read from the waiting thread. */
    if (chunks > HW_STACK_CHUNKS) {
        chunks = HW_STACK_CHUNKS;
        pause_if_possible(&thread->record);
    }
    __u32 head = sizeof(struct hw_record) + (thread->record.frames_less_one + 1) * sizeof(__u64);
    __u32 offset = head + sizeof(struct hw_walk_rest);
    struct bpf_dynptr out;

    apply_back_pressure(thread);
    thread->record.flags |= HW_UNFINISHED;
    if (bpf_ringbuf_reserve_dynptr(&ring, offset + chunks * sizeof(struct hw_chunk), 0, &out)) {
        bpf_ringbuf_discard_dynptr(&out, BPF_RB_FORCE_WAKEUP);
        return finish_send(hit, false);
    }
    bpf_dynptr_write(&out, 0, &thread->record, head, 0);
    bpf_dynptr_write(&out, head, &thread->walk.sp, 2 * sizeof(__u64), 0);
    bpf_dynptr_write(&out, head + 2 * sizeof(__u64), thread->slots, sizeof(thread->slots), 0);
    for (__u32 i = 0; i < HW_STACK_CHUNKS && i < chunks; i++)
        copy_chunk(&out, offset + i * sizeof(struct hw_chunk), thread->walk.sp + i * HW_CHUNK);
    bpf_ringbuf_submit_dynptr(&out, thread->record.ticket ? BPF_RB_FORCE_WAKEUP : wake_reader());
    return finish_send(hit, true);
}

/* Sends the thread's record with the frames of its walk. Things are marked as known only once they are in
 * the ring. */
static __noinline void send_with_frames(const struct hit *hit)
{
    struct thread *thread = hit->thread;
    struct hw_record *record = &thread->record;
    bool is_unfinished = thread->walk.status == HW_WALK_NO_RULE;
    bool has_new_code = send_python_frames(thread, hit->process, record);

    /* Userspace must read that code, find an interpreter that is starting, or decide on a guard. */
    if (has_new_code || has_guards || (is_unfinished && hit->process->python == HW_PYTHON_PENDING))
        pause_if_possible(record);
    record->frames_less_one = thread->walk.count - 1;
    record->flags |= HW_FRAMES;
    if (is_unfinished ? !send_unfinished(hit)
                      : !send_bytes(hit, sizeof(*record) + (record->frames_less_one + 1) * sizeof(__u64)))
        return;
    if (!is_unfinished)
        mark_known(thread->walk.hash);
    if (has_new_code)
        mark_python_code_known(thread);
}

/* A stack that userspace has seen goes as its hash. */
static __always_inline void send_with_stack(const struct hit *hit)
{
    hit->thread->record.stack_hash = hit->thread->walk.hash;
    if (!hit->thread->walk.count || is_known(hit->thread->walk.hash))
        send_record(hit);
    else
        send_with_frames(hit);
}

static long walk_some_frames(__u32 index, struct hit *hit)
{
    struct thread *thread = hit->thread;
    hw_walk_sprint(&thread->walk, thread->frames);
    thread->walk.status = hw_walk_step(&thread->walk, thread->frames, thread->slots);
    return thread->walk.status != HW_WALK_GOING;
}

/* Walks the stack of the probe that has just fired. */
static __always_inline void walk_stack(struct hit *hit)
{
    struct thread *thread = hit->thread;
    const struct entry *entry = &thread->entry;
    struct hw_walk *walk = &thread->walk;

    hw_walk_start(walk, entry->epoch, stack_depth,
                  entry->return_address ? entry->sp + HW_CALL_PUSHES : entry->sp, entry->fp);
    __u64 key = hw_mix_frame(hw_mix_frame(walk->seed ^ entry->sp, entry->ip), entry->return_address);
    /* Frees and allocations have two each, so that they do not push each other out. */
    struct hw_memo *memo = &thread->memos[(key & 1) + (entry->site.role == HW_ROLE_FREE ? 2 : 0)];
    bool may_use_memo = entry->return_address && !hw_python_slot(hit->process->python);
    walk->first_sp = entry->sp - entry->site.saved_fp;
    thread->python_count = 0;
    /* A memo has no frames to send, so it serves only while userspace is known to have them. */
    if (may_use_memo && hw_memo_matches(walk, memo, key) && is_known(memo->hash)) {
        walk->hash = memo->hash;
        walk->count = 0;
        return;
    }

    hw_walk_push(walk, thread->frames, entry->ip + 1);
    if (entry->return_address)
        hw_walk_push(walk, thread->frames, entry->return_address);
    bpf_loop(HW_MAX_FRAMES, walk_some_frames, hit, 0);
    if (hw_python_slot(hit->process->python))
        walk_python(thread, hit->process->python);
    /* Half a stack has no identity, but the call that it belongs to must find it again. */
    if (walk->status == HW_WALK_NO_RULE)
        walk->hash = hw_mix_frame(walk->hash, (__u64)thread->tid << 32 | ++thread->unfinished_walks);
    walk->hash |= 1;
    if (may_use_memo)
        hw_memo_keep(walk, memo, key);
}
