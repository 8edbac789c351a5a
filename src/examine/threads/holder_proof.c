#include "examine/threads/holder_proof.h"

#include "base/clock.h"
#include "examine/threads/polled_descriptors.h"
#include "examine/threads/seen_threads.h"

#define TIME_LIMIT SECOND

enum verdict {
    VERDICT_NONE,
    VERDICT_ALL_KNOWN,
    VERDICT_UNPROVED,
};

struct tally {
    struct map files;               /* the set of open files that were found */
    struct map descriptors;         /* the set of those that were found; processes may share a table */
    uint64_t references, pipe_ends; /* as the kernel counts them */
    uint64_t sleeping_calls;
};

static bool has_descriptor(const holder_vec *holders, uint32_t pid, uint64_t descriptor)
{
    vec_each(holder, holders)
        if (holder->pid == pid && holder->descriptor == descriptor)
            return true;
    return false;
}

/* Whether the call sleeps on the descriptor that is its first argument. */
static bool sleeps_on_first_argument(enum system_call call)
{
    switch (call) {
    case CALL_READ:
    case CALL_READV:
    case CALL_RECVFROM:
    case CALL_RECVMSG:
    case CALL_WRITE:
    case CALL_WRITEV:
    case CALL_SENDTO:
    case CALL_SENDMSG:
    case CALL_FLOCK:
    case CALL_FCNTL:
        return true;
    default:
        return false;
    }
}

/* Counts the references to the holders' files that the thread's system call has taken. */
static uint64_t count_references_of_call(struct target *memory, const struct hw_thread *thread,
                                         const holder_vec *holders, bool is_table_shared)
{
    bool is_timed;
    enum wait_kind wait = thread_wait_kind(thread, &is_timed);
    if (wait == WAIT_NOTHING || thread_is_stopped(thread))
        return 0;
    /* Such a call needs a reference of its own only if another thread could close the descriptor. */
    if (sleeps_on_first_argument(syscall_of(thread->registers)))
        return is_table_shared &&
               has_descriptor(holders, thread->pid, (uint32_t)syscall_argument(thread->registers, 0));
    if (wait != WAIT_POLL)
        return 0;
    uint64_t references = 0;
    struct polled_descriptors polled = polled_descriptors_list(memory, thread);
    vec_each(number, &polled.numbers)
        if (polled.holds_references && has_descriptor(holders, thread->pid, *number))
            references++;
    vec_free(&polled.numbers);
    return references;
}

static uint64_t count_sleeping_calls(struct target *memory, const holder_vec *holders, bool is_table_shared)
{
    uint64_t references = 0;
    hw_thread_vec threads = target_threads(memory);
    vec_each(thread, &threads)
        references += count_references_of_call(memory, thread, holders, is_table_shared);
    vec_free(&threads);
    return references;
}

/* Returns false if the kernel has no counts for it. */
static bool add_holder(const struct holder_proofs *proofs, struct tally *tally, const holder_vec *holders,
                       const struct holder *holder)
{
    uint32_t tid = process_any_thread(holder->pid);
    struct hw_open_file file;
    if (!proofs->count_open_file(proofs->context, holder->pid, tid, holder->descriptor, &file))
        return false;
    map_put(&tally->descriptors, hash_combine(file.table_id, holder->descriptor) | 1);
    struct map_entry *is_counted = map_put(&tally->files, file.file_id | 1);
    if (!is_counted->value)
        tally->references += file.references;
    is_counted->value = true;
    tally->pipe_ends = MAX(tally->pipe_ends, file.pipe_ends);

    bool is_first_of_process = holder == holders->items || holder[-1].pid != holder->pid;
    if (is_first_of_process) {
        struct target memory = live_target(holder->pid, tid, proofs->lister);
        tally->sleeping_calls += count_sleeping_calls(&memory, holders, file.table_users > 1);
        target_close(&memory);
    }
    return true;
}

static bool explains_counts(const struct tally *tally)
{
    if (tally->pipe_ends && tally->pipe_ends != tally->files.count)
        return false;
    return tally->references == tally->descriptors.count + tally->sleeping_calls;
}

static enum verdict judge(struct holder_proofs *proofs, const holder_vec *holders)
{
    struct tally tally = {0};
    bool has_all_counts = true;
    for (size_t i = 0; i < holders->count && has_all_counts; i++) {
        uint64_t start = clock_now();
        has_all_counts =
            proofs->time_spent < TIME_LIMIT && add_holder(proofs, &tally, holders, &holders->items[i]);
        proofs->time_spent += clock_now() - start;
    }
    bool is_proved = has_all_counts && explains_counts(&tally);
    map_free(&tally.files);
    map_free(&tally.descriptors);
    return is_proved ? VERDICT_ALL_KNOWN : VERDICT_UNPROVED;
}

bool are_all_holders_known(struct holder_proofs *proofs, const holder_vec *holders)
{
    uint64_t hash = 0;
    vec_each(holder, holders)
        hash = hash_combine(hash, hash_combine(holder->pid, holder->descriptor));
    struct map_entry *verdict = map_put(&proofs->verdicts, hash | 1);
    if (verdict->value == VERDICT_NONE)
        verdict->value = judge(proofs, holders);
    return verdict->value == VERDICT_ALL_KNOWN;
}

void holder_proofs_free(struct holder_proofs *proofs)
{
    map_free(&proofs->verdicts);
}
