#include "examine/python/python_semaphores.h"

#include "examine/python/python_contexts.h"
#include "examine/python/python_holdings.h"
#include "examine/python/python_references.h"
#include "model/stack.h"

#define SYNCHRONIZE_FILE "/multiprocessing/synchronize.py"
#define QUEUES_FILE "/multiprocessing/queues.py"
#define FORKSERVER_FILE "/multiprocessing/popen_forkserver.py"

/* The limits of the search. */
#define MAX_STEPS 5
#define MAX_OBJECTS 4096
#define MAX_REFERENCES_OF_ONE 512
#define MAX_WORDS_OF_ONE 8192
#define MAX_BASES 8

/* The fields of a SemLock, after its header. */
struct semlock {
    uint64_t handle;
    uint64_t last_thread; /* its control block */
    int32_t count, max_value;
    int32_t kind;
};

#define KIND_RECURSIVE 0

struct reached_object {
    uint64_t address;
    uint64_t instance; /* the last instance of a class on the way to it */
    uint32_t steps;
};

/* A breadth-first search. */
struct search {
    struct snapshot *snapshot;
    struct python_reader reader;
    python_semaphore_vec *semaphores;
    size_t missing; /* how many of those have no object yet */
    VEC(struct reached_object) queue;
    struct map queued;
    struct reached_object next; /* what the references that are being listed will get, but for the address */
    size_t room;                /* for how many more of those */
};

static struct python_reader reader_of(struct snapshot *snapshot)
{
    return python_reader_of(&snapshot->memory, python_version(&snapshot->process->python));
}

static python_frame_vec frames_of(struct python_reader *reader, const struct seen_thread *thread)
{
    return python_read_frames(reader->memory, reader->version, thread->python_state);
}

static bool is_lock_class(struct python_reader *reader, const struct python_type *type)
{
    for (int i = 0; type && i < MAX_BASES; i++, type = python_base_type(reader, type))
        if (strcmp(type->name, "Lock") == 0 || strcmp(type->name, "RLock") == 0)
            return true;
    return false;
}

/* `value` is from a value stack. Up to 3.13 it is a bound __exit__, and later the context manager itself. A
 * Condition stands for its lock. */
static bool is_context_for(struct python_reader *reader, uint64_t value, uint64_t lock)
{
    const struct python_type *type = python_object_type(reader, value);
    if (type && strcmp(type->name, "method") == 0) {
        value = python_attribute(reader, value, "__self__");
        type = python_object_type(reader, value);
    }
    if (type && strcmp(type->name, "Condition") == 0)
        value = python_attribute(reader, value, "_lock");
    return value == lock;
}

static bool is_inside_with(struct python_reader *reader, const struct seen_thread *thread, uint64_t lock)
{
    bool is_inside = false;
    python_frame_vec frames = frames_of(reader, thread);
    vec_each(frame, &frames) {
        if (!frame->decoded.code)
            continue;
        struct python_frame_layout layout = python_frame_layout_of(reader->memory, reader->version, frame);
        u64_vec values = python_frame_live_values(reader->memory, &layout);
        reader->words_left = MAX_WORDS_OF_ONE;
        vec_each(value, &values)
            is_inside |= is_context_for(reader, *value, lock);
        vec_free(&values);
    }
    vec_free(&frames);
    return is_inside;
}

/* A Queue's feeder thread takes the queue's lock without a `with`, and runs none of the program's code. */
static bool is_queue_feeder(struct catalog *catalog, const struct seen_thread *thread)
{
    for (uint32_t at = thread->view.stack; at; at = stack_caller(catalog, at))
        if (python_frame_is(catalog, stack_frame_id(catalog, at), QUEUES_FILE, "_feed"))
            return true;
    return false;
}

static void describe_lock(struct search *search, struct python_semaphore *semaphore, uint64_t lock,
                          const struct semlock *fields)
{
    if (fields->count > 0)
        semaphore->acquirer = snapshot_find_control_block(search->snapshot, fields->last_thread);
    if (!semaphore->acquirer)
        return;
    /* Only its holder can release an RLock. */
    semaphore->is_acquirer_bound =
        fields->kind == KIND_RECURSIVE ||
        is_queue_feeder(search->snapshot->process->examiner->catalog, semaphore->acquirer) ||
        is_inside_with(&search->reader, semaphore->acquirer, lock);
}

static void take_semlock(struct search *search, struct reached_object object)
{
    struct python_reader *reader = &search->reader;
    struct semlock fields;
    if (!target_read(reader->memory, object.address + python_object_header(reader->version), &fields,
                     sizeof(fields)))
        return;
    vec_each(semaphore, search->semaphores) {
        if (semaphore->address != fields.handle)
            continue;
        search->missing -= MIN(search->missing, 1);
        if (fields.max_value == 1 && is_lock_class(reader, python_object_type(reader, object.instance)))
            describe_lock(search, semaphore, object.instance, &fields);
    }
}

static void queue_object(struct search *search, uint64_t address)
{
    if (!address || !search->room || search->queue.count >= MAX_OBJECTS || map_get(&search->queued, address))
        return;
    search->room--;
    map_put(&search->queued, address)->value = true;
    search->next.address = address;
    vec_push(&search->queue, search->next);
}

static void queue_reference(void *context, struct python_reference reference)
{
    if (reference.link != PYTHON_KEY && reference.link != PYTHON_BUFFER && reference.link != PYTHON_LEFTOVER)
        queue_object(context, reference.target);
}

static void begin_listing(struct search *search, struct reached_object next)
{
    search->next = next;
    search->room = MAX_REFERENCES_OF_ONE;
    search->reader.words_left = MAX_WORDS_OF_ONE;
}

static void visit_object(struct search *search, struct reached_object object)
{
    struct python_reader *reader = &search->reader;
    begin_listing(search, (struct reached_object){.instance = object.instance, .steps = object.steps + 1});
    const struct python_type *type = python_object_type(reader, object.address);
    if (type && strcmp(type->name, "_multiprocessing.SemLock") == 0) {
        take_semlock(search, object);
        return;
    }
    if (!type || object.steps >= MAX_STEPS)
        return;
    bool is_instance = type->family == PYTHON_OTHER && type->flags & PYTHON_IS_HEAP_TYPE;
    bool is_container = type->family == PYTHON_DICT || type->family == PYTHON_LIST ||
                        type->family == PYTHON_TUPLE || type->family == PYTHON_CELL;
    if (is_instance)
        search->next.instance = object.address;
    if (is_instance || is_container)
        python_visit_references(reader, object.address, type,
                                (struct python_visitor){queue_reference, search});
    /* From 3.11 a frame has its globals through its function. */
    else if (type->family == PYTHON_FUNCTION && object.steps == 0)
        queue_object(search, python_attribute(reader, object.address, "__globals__"));
}

static void queue_frames(struct search *search, const struct seen_thread *thread)
{
    struct python_reader *reader = &search->reader;
    python_frame_vec frames = frames_of(reader, thread);
    vec_each(frame, &frames) {
        begin_listing(search, (struct reached_object){0});
        python_visit_frame(reader, frame->address, (struct python_visitor){queue_reference, search});
        if (python_object_is(reader, frame->address, PYTHON_FRAME))
            queue_object(search, python_attribute(reader, frame->address, "f_globals"));
    }
    vec_free(&frames);
}

void python_describe_semaphores(struct snapshot *snapshot, python_semaphore_vec *semaphores)
{
    struct search search = {.snapshot = snapshot,
                            .reader = reader_of(snapshot),
                            .semaphores = semaphores,
                            .missing = semaphores->count};
    vec_each(thread, &snapshot->threads)
        queue_frames(&search, thread);
    for (size_t i = 0; i < search.queue.count && search.missing; i++)
        visit_object(&search, search.queue.items[i]);
    vec_free(&search.queue);
    map_free(&search.queued);
    python_reader_free(&search.reader);
}

bool python_enters_shared_lock(const struct snapshot *snapshot, const struct seen_thread *thread)
{
    struct catalog *catalog = snapshot->process->examiner->catalog;
    uint32_t stack = stack_find_role(catalog, thread->view.stack, FRAME_PYTHON);
    return python_frame_is(catalog, stack_frame_id(catalog, stack), SYNCHRONIZE_FILE, "__enter__");
}

uint32_t python_joined_forkserver_worker(struct snapshot *snapshot, const struct seen_thread *thread)
{
    struct catalog *catalog = snapshot->process->examiner->catalog;
    if (!stack_has_python_file(catalog, thread->view.stack, FORKSERVER_FILE))
        return 0;
    struct python_reader reader = reader_of(snapshot);
    python_frame_vec frames = frames_of(&reader, thread);
    int64_t pid = 0;
    vec_each(frame, &frames) {
        uint32_t id = (uint32_t)map_get(&snapshot->python_frames, python_frame_key(&frame->decoded));
        if (!python_frame_is(catalog, id, FORKSERVER_FILE, "poll"))
            continue;
        uint64_t popen = python_variable(&reader, frame->address, "self");
        python_int_value(&reader, python_attribute(&reader, popen, "pid"), &pid);
    }
    vec_free(&frames);
    python_reader_free(&reader);
    return pid > 0 && pid <= INT32_MAX ? (uint32_t)pid : 0;
}
