#include "examine/heap/block_room.h"

#include "examine/replica/replica.h"
#include "target/live.h"
#include "target/memory_copy.h"

/* No records are read while a replica runs. So all these questions get this share of the time, and this much
 * at once. */
#define SHARE_OF_TIME 0.2
#define LONGEST_BURST SECOND

/* Returns 0 if the block's allocator has none. */
static uint64_t find_function(const struct heap_exam *exam, const struct block *block)
{
    vec_each(module, &exam->image->parts)
        if (module->file->allocator == block->allocator && module->file->binary->usable_size_function)
            return module->bias + module->file->binary->usable_size_function;
    return 0;
}

/* That of the examined thread, or 0 if it has ended. */
static uint64_t find_thread_pointer(const struct heap_exam *exam)
{
    uint64_t pointer = 0;
    hw_thread_vec threads = target_threads(exam->memory);
    vec_each(thread, &threads)
        if (thread->tid == exam->tid)
            pointer = thread->thread_pointer;
    vec_free(&threads);
    return pointer;
}

struct room_query {
    uint64_t function, address;
    uint64_t thread_pointer;
    uint64_t room; /* the answer */
};

/* This and the next return NULL, or why there is no answer. */
static const char *call_in_replica(const struct heap_exam *exam, struct target *memory,
                                   struct room_query *query)
{
    struct replica *replica = replica_open(memory, &exam->process->image, query->thread_pointer);
    replica_call(replica, query->function, (const uint64_t[REPLICA_ARGUMENTS]){query->address}, &query->room);
    const char *problem = replica_problem(replica);
    replica_close(replica);
    return problem;
}

static const char *ask(const struct heap_exam *exam, struct room_query *query)
{
    query->thread_pointer = find_thread_pointer(exam);
    /* A process that has faulted does not wait for us. */
    if (target_is_whole_copy(exam->memory))
        return call_in_replica(exam, exam->memory, query);

    struct target live = live_target(exam->memory->pid, exam->tid, NULL);
    bool is_open = query->thread_pointer && live_target_open(&live);
    const char *problem = is_open ? call_in_replica(exam, &live, query) : NULL;
    if (!is_open || !target_has_memory(&live))
        problem = "the process was gone";
    live_target_close(&live);
    return problem;
}

uint64_t block_room_ask(const struct heap_exam *exam, uint64_t address, const struct block *block)
{
    struct examiner *examiner = exam->process->examiner;
    struct allowance *allowance = &examiner->time_to_measure;
    allowance->share = SHARE_OF_TIME;
    allowance->most_saved = LONGEST_BURST;

    struct room_query query = {.function = find_function(exam, block), .address = address};
    const char *problem;
    if (!query.function) {
        problem = "it has no function for that";
    } else if (!allowance_has_room(allowance)) {
        problem = "too much time has gone into such questions";
    } else {
        uint64_t start = clock_now();
        problem = ask(exam, &query);
        allowance_spend(allowance, clock_now() - start);
    }
    if (!problem)
        return query.room;
    emit_blind_spot(examiner->emitter,
                    "the bytes behind a block have changed, but %s could not be asked whether they are "
                    "another block's: %s",
                    heap_exam_kind_of(exam, block)->name, problem);
    return 0;
}
