#include "examine/heap/block_room.h"

#include "examine/replica/replica.h"
#include "target/live.h"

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

/* Returns NULL, or why there is no answer. */
static const char *call_in_replica(const struct heap_exam *exam, uint64_t function, uint64_t address,
                                   uint64_t *room)
{
    const char *const gone = "the process was gone";
    uint64_t thread_pointer = find_thread_pointer(exam);
    struct target live = live_target(exam->memory->pid, exam->tid, NULL);
    const char *problem = gone;
    if (thread_pointer && live_target_open(&live)) {
        struct replica *replica = replica_open(&live, &exam->process->image, thread_pointer);
        replica_call(replica, function, (const uint64_t[REPLICA_ARGUMENTS]){address}, room);
        problem = target_has_memory(&live) ? replica_problem(replica) : gone;
        replica_close(replica);
    }
    live_target_close(&live);
    return problem;
}

uint64_t block_room_ask(const struct heap_exam *exam, uint64_t address, const struct block *block)
{
    struct examiner *examiner = exam->process->examiner;
    struct allowance *allowance = &examiner->time_to_measure;
    allowance->share = SHARE_OF_TIME;
    allowance->most_saved = LONGEST_BURST;

    uint64_t function = find_function(exam, block);
    uint64_t room = 0;
    const char *problem;
    if (!function) {
        problem = "it has no function for that";
    } else if (!allowance_has_room(allowance)) {
        problem = "too much time has gone into such questions";
    } else {
        uint64_t start = clock_now();
        problem = call_in_replica(exam, function, address, &room);
        allowance_spend(allowance, clock_now() - start);
    }
    if (!problem)
        return room;
    emit_blind_spot(examiner->emitter,
                    "the bytes behind a block have changed, but %s could not be asked whether they are "
                    "another block's: %s",
                    heap_exam_kind_of(exam, block)->name, problem);
    return 0;
}
