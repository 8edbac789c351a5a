#include "examine/python/python_locks.h"

#include "arch/processor.h"
#include "base/text.h"
#include "examine/python/python_holdings.h"

#define WORD_SIZE sizeof(uint64_t)

/* The fields that we want move from version to version, so the first words of each struct are searched. */
#define STACK_WORDS_SEARCHED 128
#define BUFFERED_FILE_WORDS 24
#define THREAD_STATE_WORDS 48
#define THREAD_HANDLE_WORDS 10

/* The value of a PyMutex that is locked and has a parked thread. */
#define MUTEX_LOCKED_AND_AWAITED 3

static uint64_t header_size(const struct snapshot *snapshot)
{
    return python_object_header(python_version(&snapshot->process->python));
}

/* Returns the address of the mutex or the event for which the thread is parked, or 0 if it is not parked. */
static uint64_t parked_for(struct snapshot *snapshot, const struct seen_thread *thread)
{
    uint64_t semaphore = thread->view.address;
    uint64_t above_sp = semaphore - thread->raw->registers[processor->sp];
    if (above_sp >= STACK_WORDS_SEARCHED * WORD_SIZE)
        return 0;
    return target_word(&snapshot->memory, semaphore - WORD_SIZE);
}

/* In the match_ functions `native_lock` is the address of a semaphore or a PyMutex. They return the lock if
 * `object` is the one that this belongs to, and otherwise zeros. */

/* A buffered file has a pointer to its lock, and its owner in the next word. */
static struct python_lock match_buffered_file(struct snapshot *snapshot, uint64_t object,
                                              uint64_t native_lock)
{
    uint64_t fields[BUFFERED_FILE_WORDS];
    if (!target_read(&snapshot->memory, object + header_size(snapshot), fields, sizeof(fields)))
        return (struct python_lock){0};
    for (size_t i = 0; i + 1 < BUFFERED_FILE_WORDS; i++)
        if (fields[i] == native_lock && text_starts_with(snapshot_type_of(snapshot, object), "_io.Buffered"))
            return (struct python_lock){.object = object, .owner = fields[i + 1]};
    return (struct python_lock){0};
}

static struct python_lock match_object(struct snapshot *snapshot, uint64_t object, uint64_t native_lock)
{
    struct {
        uint64_t lock;  /* the pointer to the semaphore, or the PyMutex itself */
        uint64_t owner; /* only in an RLock */
    } fields;
    uint64_t fields_at = object + header_size(snapshot);
    if (object % PYTHON_OBJECT_ALIGNMENT != 0 ||
        !target_read(&snapshot->memory, fields_at, &fields, sizeof(fields)))
        return (struct python_lock){0};
    if (fields.lock == native_lock || fields_at == native_lock) {
        const char *type = snapshot_type_of(snapshot, object);
        if (strcmp(type, "_thread.lock") == 0)
            return (struct python_lock){.object = object};
        if (strcmp(type, "_thread.RLock") == 0)
            return (struct python_lock){.object = object, .owner = fields.owner};
    }
    return match_buffered_file(snapshot, object, native_lock);
}

/* A caller keeps the object in a callee-saved register, which a function on the way may have pushed. */
static struct python_lock match_registers_and_stack(struct snapshot *snapshot,
                                                    const struct seen_thread *thread, uint64_t native_lock)
{
    const __u64 *registers = thread->raw->registers;
    struct python_lock found = {0};
    for (size_t i = 0; i < processor->saved_count && !found.object; i++)
        found = match_object(snapshot, registers[processor->first_saved + i], native_lock);
    for (size_t i = 0; i < STACK_WORDS_SEARCHED && !found.object; i++) {
        uint64_t word = target_word(&snapshot->memory, registers[processor->sp] + i * WORD_SIZE);
        found = match_object(snapshot, word, native_lock);
    }
    return found;
}

struct python_lock python_find_awaited_lock(struct snapshot *snapshot, const struct seen_thread *thread)
{
    uint64_t mutex = parked_for(snapshot, thread);
    if (mutex && (uint8_t)target_u32(&snapshot->memory, mutex) != MUTEX_LOCKED_AND_AWAITED)
        return (struct python_lock){0};
    uint64_t native_lock = mutex ? mutex : thread->view.address;
    /* A mutex is mostly an object's first field. A semaphore's object may be known from an earlier waiter. */
    uint64_t likely_object =
        mutex ? mutex - header_size(snapshot) : map_get(&snapshot->lock_objects, native_lock);
    struct python_lock found = match_object(snapshot, likely_object, native_lock);
    if (!found.object)
        found = match_registers_and_stack(snapshot, thread, native_lock);
    map_put(&snapshot->lock_objects, native_lock)->value = found.object;
    return found;
}

/* From 3.13 a joiner waits for an event in the other thread's handle, where that thread's pthread_t comes a
 * few words earlier. */
static const struct seen_thread *thread_of_exit_event(struct snapshot *snapshot, uint64_t event)
{
    uint64_t event_word = event - event % WORD_SIZE;
    for (uint64_t i = 1; i <= THREAD_HANDLE_WORDS; i++) {
        uint64_t word = target_word(&snapshot->memory, event_word - i * WORD_SIZE);
        const struct seen_thread *thread = snapshot_find_control_block(snapshot, word);
        if (thread)
            return thread;
    }
    return NULL;
}

/* Up to 3.12 a joiner waits for a Lock that the other thread releases as it ends. That thread's state has a
 * weak reference to the Lock, and the first field of a weak reference is its object. */
static void index_exit_locks(struct snapshot *snapshot)
{
    struct target *memory = &snapshot->memory;
    vec_each(thread, &snapshot->threads) {
        if (!thread->python_state)
            continue;
        for (uint64_t i = 0; i < THREAD_STATE_WORDS; i++) {
            uint64_t word = target_word(memory, thread->python_state + i * WORD_SIZE);
            if (!text_starts_with(snapshot_type_of(snapshot, word), "weakref"))
                continue;
            uint64_t lock = target_word(memory, word + header_size(snapshot));
            map_put(&snapshot->threads_by_lock, lock | 1)->pointer = thread;
        }
    }
}

const struct seen_thread *python_find_joined_thread(struct snapshot *snapshot,
                                                    const struct seen_thread *thread)
{
    uint64_t event = parked_for(snapshot, thread);
    if (event)
        return thread_of_exit_event(snapshot, event);
    uint64_t lock = python_find_awaited_lock(snapshot, thread).object;
    if (!lock)
        return NULL;
    if (!snapshot->threads_by_lock.count)
        index_exit_locks(snapshot);
    return map_get_pointer(&snapshot->threads_by_lock, lock | 1);
}
