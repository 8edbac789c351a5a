#include "examine/heap/vouching.h"

#include "target/live.h"

/* A replica may catch a lock while another thread holds it, and a new one may then do better. */
#define MOST_ATTEMPTS 3
/* No records are read while a replica runs. So all replicas together get this share of the time, and this
 * much at once, however many processes stall them on purpose. */
#define SHARE_OF_TIME 0.05
#define LONGEST_BURST SECOND

/* The address of the allocator's `query_function` in the process, or 0. */
static uint64_t find_query_function(const struct heap_exam *exam, uint32_t allocator)
{
    const struct allocator_kind *kind = allocator_kind_of(exam->catalog, allocator);
    vec_each(module, &exam->image->parts) {
        uint64_t address = module->file->binary->query_functions[allocator_kind_number(kind)];
        if (address &&
            module_file_allocator(exam->process->examiner->catalog, module->file, kind) == allocator)
            return module->bias + address;
    }
    return 0;
}

/* The examined thread, or another if that has ended. The tid is 0 if there is none. */
static struct hw_thread choose_thread(const struct heap_exam *exam)
{
    struct hw_thread chosen = {0};
    hw_thread_vec threads = target_threads(exam->memory);
    vec_each(thread, &threads)
        if (thread->thread_pointer && (!chosen.tid || thread->tid == exam->tid))
            chosen = *thread;
    vec_free(&threads);
    return chosen;
}

struct answer {
    const char *doubt; /* a constant, or NULL if the module vouches */
    bool is_final;     /* another attempt would give the same */
};

static struct answer ask_once(const struct heap_exam *exam, const struct allocator_kind *kind,
                              uint64_t function)
{
    struct answer answer = {.doubt = "the process was gone before its settings could be read",
                            .is_final = true};
    struct hw_thread thread = choose_thread(exam);
    struct target live = live_target(exam->memory->pid, thread.tid, NULL);
    if (thread.tid && live_target_open(&live)) {
        struct replica *replica = replica_open(&live, &exam->process->image, thread.thread_pointer);
        answer.doubt = kind->judgement.find_doubt(&(struct allocator_inquiry){replica, function, &live});
        if (replica_problem(replica))
            answer = (struct answer){.doubt = replica_problem(replica)};
        replica_close(replica);
    }
    live_target_close(&live);
    return answer;
}

/* Returns why the module does not vouch, or NULL. */
static const char *find_doubt(const struct heap_exam *exam, uint32_t allocator)
{
    uint64_t function = find_query_function(exam, allocator);
    if (!function)
        return "it has no function that tells its settings";
    struct allowance *allowance = &exam->process->examiner->replica_time;
    allowance->share = SHARE_OF_TIME;
    allowance->most_saved = LONGEST_BURST;

    struct answer answer = {.doubt = "too much time has gone into asking allocators for their settings"};
    for (int i = 0; i < MOST_ATTEMPTS && !answer.is_final && allowance_has_room(allowance); i++) {
        uint64_t start = clock_now();
        answer = ask_once(exam, allocator_kind_of(exam->catalog, allocator), function);
        allowance_spend(allowance, clock_now() - start);
    }
    return answer.doubt;
}

bool vouching_holds(const struct heap_exam *exam, uint32_t allocator)
{
    const struct allocator_kind *kind = allocator_kind_of(exam->catalog, allocator);
    if (!allocator_judges_freed_blocks(kind))
        return false;
    if (!kind->judgement.find_doubt)
        return true;
    vec_each(answer, &exam->process->answers)
        if (answer->allocator == allocator)
            return answer->is_vouched_for;

    const char *doubt = find_doubt(exam, allocator);
    vec_push(&exam->process->answers, (struct allocator_answer){allocator, .is_vouched_for = !doubt});
    if (doubt)
        emit_blind_spot(exam->process->examiner->emitter,
                        "a freed block has changed, but %s may have done that itself: %s", kind->name, doubt);
    return !doubt;
}
