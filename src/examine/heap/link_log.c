#include "examine/heap/link_log.h"

/* Fails if another thread has the log, or takes it meanwhile. */
static bool copy_log(const struct heap_exam *exam, struct hw_link_log *copy)
{
    const struct hw_link_log *shared = &exam->copies->link_logs[exam->tid % HW_LINK_LOGS];
    *copy = *shared;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    uint64_t owner = hw_link_log_owner(exam->memory->pid, exam->tid);
    return copy->head.owner == owner && *(const volatile __u64 *)&shared->head.owner == owner;
}

/* The thread's last free before `later`, which may be NULL. */
static const struct lifetime *find_earlier_free(const struct heap_exam *exam,
                                                const struct allocator_kind *kind,
                                                const struct lifetime *later)
{
    const struct lifetime *past = heap_exam_older_lifetime(exam, later);
    while (past && (past->free_tid != exam->tid || heap_exam_kind_of(exam, &past->block) != kind))
        past = heap_exam_older_lifetime(exam, past);
    return past;
}

/* calloc wipes a link before BPF can see it. But if the block was freed by the call before, BPF has looked at
 * it as calloc began. */
static void infer_wiped_links(struct link_log *log)
{
    for (size_t i = 1; i < log->count; i++) {
        struct logged_call *call = &log->calls[i];
        const struct logged_call *before = call - 1;
        if (call->freed || call->is_link_known || !before->freed || before->address != call->address)
            continue;
        call->link = before->link;
        call->is_link_known = before->is_link_known;
    }
}

void link_log_read(const struct heap_exam *exam, const struct allocator_kind *kind, struct link_log *log)
{
    struct hw_link_log copy;
    log->count = 0;
    if (!exam->copies || !exam->is_in_allocator || !allocator_has_link_stacks(kind) || !copy_log(exam, &copy))
        return;

    /* The array is filled from its end. */
    struct logged_call *oldest = log->calls + HW_LOGGED_LINKS;
    const struct lifetime *freed = NULL;
    for (uint64_t age = 1; age <= MIN(copy.head.count, HW_LOGGED_LINKS); age++) {
        const struct hw_logged_link *entry = &copy.entries[(copy.head.count - age) % HW_LOGGED_LINKS];
        struct logged_call call = {.address = entry->block & ~(HW_LOGGED_FREE | HW_LOGGED_SEEN),
                                   .link = entry->link,
                                   .is_link_known = entry->block & HW_LOGGED_SEEN};
        const struct block *block = ledger_find(exam->ledger, call.address);
        if (entry->block & HW_LOGGED_FREE) {
            call.freed = freed = find_earlier_free(exam, kind, freed);
            block = freed && freed->address == call.address ? &freed->block : NULL;
        }
        if (!block || heap_exam_kind_of(exam, block) != kind)
            break;
        call.size = block->size;
        *--oldest = call;
        log->count++;
    }
    memmove(log->calls, oldest, log->count * sizeof(*oldest));
    infer_wiped_links(log);
}

bool link_log_find_link_of_taken(const struct heap_exam *exam, struct past_block taken, uint64_t *link)
{
    if (taken.block->tid != exam->tid)
        return false;
    struct link_log log;
    link_log_read(exam, heap_exam_kind_of(exam, taken.block), &log);
    /* An allocation is known by the free that follows it. A live block has none, and is the latest. */
    bool is_next_call_wanted = !taken.end;
    for (size_t i = log.count; i-- > 0;) {
        const struct logged_call *call = &log.calls[i];
        if (call->address != taken.address)
            continue;
        if (is_next_call_wanted) {
            *link = call->link;
            return !call->freed && call->is_link_known;
        }
        is_next_call_wanted = call->freed == taken.end;
    }
    return false;
}
