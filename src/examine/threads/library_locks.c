#include "examine/threads/library_locks.h"

#include "base/rounding.h"

#define WORD_SIZE sizeof(uint64_t)

/* In Abseil a thread sleeps on a futex inside its own ThreadIdentity. That begins with a PerThreadSynch,
 * whose first word links the waiters of one mutex in a ring, and which points at the SynchWaitParams of the
 * call:
 *
 *     Mutex --> ThreadIdentity <--> ThreadIdentity ...
 *                 |      ^
 *                 v      |
 *              SynchWaitParams { how, cond, timeout, cvmu, thread }
 */
#define IDENTITY_ALIGNMENT 256
#define SYNCH_WORDS 9 /* the place of its pointer to the parameters differs between versions */
#define PARAMETERS_CONDITION 8
#define PARAMETERS_CONDITIONS_MUTEX 24
#define PARAMETERS_THREAD 32
#define MUTEX_HAS_WAITERS 4 /* then the rest of its word points into the ring */
#define MAX_WAITERS 4096
#define STACK_WORDS_SEARCHED 96

/* Returns 0 if the thread has no such parameters. They lie on its stack. */
static uint64_t find_wait_parameters(struct target *memory, uint64_t identity, uint64_t sp)
{
    for (uint64_t i = 0; i < SYNCH_WORDS; i++) {
        uint64_t word = target_word(memory, identity + i * WORD_SIZE);
        if (word - sp < HW_PAGE && target_word(memory, word + PARAMETERS_THREAD) == identity)
            return word;
    }
    return 0;
}

static bool is_mutex_with_waiter(struct target *memory, uint64_t mutex, uint64_t identity)
{
    uint64_t word = mutex % WORD_SIZE == 0 ? target_word(memory, mutex) : 0;
    if (!(word & MUTEX_HAS_WAITERS))
        return false;
    uint64_t last = round_down(word, IDENTITY_ALIGNMENT);
    uint64_t waiter = last;
    for (size_t i = 0; i < MAX_WAITERS && waiter && waiter % IDENTITY_ALIGNMENT == 0; i++) {
        if (waiter == identity)
            return true;
        waiter = target_word(memory, waiter);
        if (waiter == last)
            break;
    }
    return false;
}

/* Nothing leads back from a waiter to the mutex. But the waiting functions keep its address in a callee-saved
 * register, which one of them may have pushed. Returns 0 if it is not found. */
static uint64_t find_mutex(struct target *memory, const __u64 *registers, uint64_t identity)
{
    for (size_t i = 0; i < processor->saved_count; i++)
        if (is_mutex_with_waiter(memory, registers[processor->first_saved + i], identity))
            return registers[processor->first_saved + i];
    for (uint64_t i = 0; i < STACK_WORDS_SEARCHED; i++) {
        uint64_t word = target_word(memory, registers[processor->sp] + i * WORD_SIZE);
        if (is_mutex_with_waiter(memory, word, identity))
            return word;
    }
    return 0;
}

/* Await(), LockWhen() and a Notification wait in the same functions as Lock(), but with a condition. */
static void explain_abseil_wait(struct target *memory, struct seen_thread *thread)
{
    const __u64 *registers = thread->raw->registers;
    uint64_t identity = round_down(thread->view.address, IDENTITY_ALIGNMENT);
    uint64_t parameters = find_wait_parameters(memory, identity, registers[processor->sp]);
    if (!parameters)
        return;
    if (target_word(memory, parameters + PARAMETERS_CONDITION) ||
        target_word(memory, parameters + PARAMETERS_CONDITIONS_MUTEX)) {
        thread->view.wait = WAIT_CONDITION;
        return;
    }
    thread->view.wait = WAIT_ABSEIL_MUTEX;
    uint64_t mutex = find_mutex(memory, registers, identity);
    if (mutex)
        thread->view.address = mutex;
}

void snapshot_explain_library_lock(struct snapshot *snapshot, struct seen_thread *thread, uint32_t roles)
{
    /* On its way out, a wait on a condition takes its mutex again. */
    if (roles & FRAME_MUTEX)
        thread->view.wait = WAIT_RUST_MUTEX;
    else if (roles & FRAME_RWLOCK)
        thread->view.wait = WAIT_RUST_RWLOCK;
    else if (roles & FRAME_CONDITION)
        thread->view.wait = WAIT_CONDITION;
    else
        explain_abseil_wait(&snapshot->memory, thread);
}
