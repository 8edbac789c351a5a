#include "examine/asyncio/event_loops.h"

#include "examine/python/python_lookup.h"

#define WORD_SIZE sizeof(uint64_t)

/* Up to 3.12 the running loop is in the dict of a thread state, which is among these first bytes. */
#define STATE_BYTES_WITH_DICT 176
#define RUNNING_LOOP_KEY "__asyncio_running_event_loop__"
/* Up to 3.11 the value is a holder, which has the pid beside the loop. These are for python_field(). */
#define HOLDER_LOOP 16
#define HOLDER_PID 24

/* Later it is a field behind the public part of the state. That moves even between patch releases, so these
 * are the first and the last offset to try, by the minor version. */
static const struct {
    uint16_t first, last;
} loop_offsets[HW_PYTHON_LAST_MINOR + 1] = {[13] = {288, 320}, [14] = {800, 904}, [15] = {960, 1072}};

/* uvloop's object has a table of methods, then the pointer to its uv_loop_t, and then its containers. */
#define UVLOOP_NATIVE_LOOP 24
#define UVLOOP_LAST_CONTAINER 256
/* A uv_loop_t notes the time in each iteration: on x86-64 in the first of these two words, and on arm64 in
 * the second. The other word does not change while a callback is blocked either. */
#define LIBUV_TIME 544
#define DEQUE_FIRST_BLOCK 24
#define DEQUE_FIRST_INDEX 40

bool event_loop_is_uvloop(struct python_reader *reader, uint64_t loop)
{
    return python_is_instance(reader, loop, "uvloop.loop.Loop");
}

uint32_t threads_inner_pid(const hw_thread_vec *threads, uint32_t pid)
{
    vec_each(thread, threads)
        if (thread->tid == pid)
            return thread->inner_tid;
    return 0;
}

static uint64_t loop_in_state_dict(struct python_reader *reader, uint64_t state, uint32_t inner_pid)
{
    for (uint64_t offset = 0; offset < STATE_BYTES_WITH_DICT; offset += WORD_SIZE) {
        uint64_t value = python_dict_get(reader, python_word(reader, state + offset), RUNNING_LOOP_KEY);
        if (!value)
            continue;
        if (python_has_type(reader, value, "_RunningLoopHolder")) {
            bool is_of_this_process = (uint32_t)python_field(reader, value, HOLDER_PID) == inner_pid;
            value = is_of_this_process ? python_field(reader, value, HOLDER_LOOP) : 0;
        }
        return python_is_none(reader, value) ? 0 : value;
    }
    return 0;
}

static uint64_t loop_in_state_field(struct python_reader *reader, uint64_t state)
{
    uint64_t last = loop_offsets[reader->minor].last;
    for (uint64_t offset = loop_offsets[reader->minor].first; offset <= last; offset += WORD_SIZE) {
        uint64_t object = python_word(reader, state + offset);
        if (python_is_instance(reader, object, "AbstractEventLoop") || event_loop_is_uvloop(reader, object))
            return object;
    }
    return 0;
}

uint64_t event_loop_of_thread(struct python_reader *reader, uint64_t state, uint32_t inner_pid)
{
    if (!state)
        return 0;
    return reader->minor <= 12 ? loop_in_state_dict(reader, state, inner_pid)
                               : loop_in_state_field(reader, state);
}

/* Returns the deque of the callbacks that are due. */
static uint64_t ready_queue_of_uvloop(struct python_reader *reader, uint64_t loop)
{
    for (uint64_t offset = UVLOOP_NATIVE_LOOP; offset <= UVLOOP_LAST_CONTAINER; offset += WORD_SIZE) {
        uint64_t object = python_field(reader, loop, offset);
        if (python_object_is(reader, object, PYTHON_DEQUE))
            return object;
    }
    return 0;
}

/* The time tells one iteration from the next, and the head of the queue one callback of an iteration from the
 * next. Other threads only add to its tail. */
static uint64_t mark_of_uvloop(struct python_reader *reader, uint64_t loop)
{
    uint64_t native = python_field(reader, loop, UVLOOP_NATIVE_LOOP);
    uint64_t ready = ready_queue_of_uvloop(reader, loop);
    /* The first word of the uv_loop_t leads back to the object. */
    if (!ready || python_word(reader, native) != loop)
        return 0;
    uint64_t mark = hash_combine(python_word(reader, native + LIBUV_TIME),
                                 python_word(reader, native + LIBUV_TIME + WORD_SIZE));
    mark = hash_combine(mark, python_field(reader, ready, DEQUE_FIRST_BLOCK));
    return hash_combine(mark, python_field(reader, ready, DEQUE_FIRST_INDEX)) | 1;
}

/* `frame` is that of _run_once(), which notes the time and then calls one handle after another. A handle's
 * address would not do alone, since a busy loop uses the same few again and again. */
static uint64_t mark_of_iteration(struct python_reader *reader, uint64_t frame)
{
    double time;
    if (!python_float_value(reader, python_local(reader, frame, "end_time"), &time))
        return 0;
    return hash_bytes(&time, sizeof(time), python_local(reader, frame, "handle")) | 1;
}

static uint64_t mark_of_asyncio_loop(struct python_reader *reader, uint64_t state)
{
    python_frame_vec frames = python_read_frames(reader->memory, reader->version, state);
    uint64_t mark = 0;
    uint64_t called_code = 0;
    vec_each(frame, &frames) {
        if (!frame->decoded.code)
            continue;
        /* nest_asyncio puts its own copy of this function in place, so any file will do. */
        if (python_code_is(reader, frame->decoded.code, "", "_run_once")) {
            if (python_code_is(reader, called_code, "", "_run"))
                mark = mark_of_iteration(reader, frame->address);
            break;
        }
        called_code = frame->decoded.code;
    }
    vec_free(&frames);
    return mark;
}

uint64_t event_loop_mark(struct python_reader *reader, uint64_t loop, uint64_t state)
{
    return event_loop_is_uvloop(reader, loop) ? mark_of_uvloop(reader, loop)
                                              : mark_of_asyncio_loop(reader, state);
}

/* uvloop keeps its servers and its timers in sets that have no names, so they are known by their members. */
static u64_vec members_of_uvloop(struct python_reader *reader, uint64_t loop, const char *type)
{
    for (uint64_t offset = UVLOOP_NATIVE_LOOP; offset <= UVLOOP_LAST_CONTAINER; offset += WORD_SIZE) {
        uint64_t object = python_field(reader, loop, offset);
        if (!python_object_is(reader, object, PYTHON_SET))
            continue;
        u64_vec members = python_members(reader, object);
        if (members.count && python_has_type(reader, members.items[0], type))
            return members;
        vec_free(&members);
    }
    return (u64_vec){0};
}

/* Returns 0 for a timer that has been cancelled. */
static uint64_t callback_of_timer(struct python_reader *reader, uint64_t timer)
{
    const uint64_t uvloop_callback = 24; /* behind its table of methods */
    uint64_t callback = python_has_type(reader, timer, "uvloop.loop.TimerHandle")
                            ? python_field(reader, timer, uvloop_callback)
                            : python_attribute(reader, timer, "_callback");
    return python_is_none(reader, callback) ? 0 : callback;
}

u64_vec event_loop_timer_callbacks(struct python_reader *reader, uint64_t loop)
{
    u64_vec timers = event_loop_is_uvloop(reader, loop)
                         ? members_of_uvloop(reader, loop, "uvloop.loop.TimerHandle")
                         : python_members(reader, python_attribute(reader, loop, "_scheduled"));
    u64_vec callbacks = {0};
    vec_each(timer, &timers) {
        uint64_t callback = callback_of_timer(reader, *timer);
        if (callback)
            vec_push(&callbacks, callback);
    }
    vec_free(&timers);
    return callbacks;
}

bool event_loop_has_other_work(struct python_reader *reader, uint64_t loop)
{
    u64_vec timers = event_loop_timer_callbacks(reader, loop);
    bool has_timers = timers.count > 0;
    vec_free(&timers);
    if (has_timers)
        return true;
    if (event_loop_is_uvloop(reader, loop)) {
        u64_vec servers = members_of_uvloop(reader, loop, "uvloop.loop.Server");
        bool has_servers = servers.count > 0;
        vec_free(&servers);
        return has_servers || python_length(reader, ready_queue_of_uvloop(reader, loop)) > 0;
    }
    /* Every loop watches one socket of its own, through which other threads wake it. */
    uint64_t watched = python_attribute(reader, python_attribute(reader, loop, "_selector"), "_fd_to_key");
    return python_length(reader, watched) > 1 ||
           python_length(reader, python_attribute(reader, loop, "_ready")) > 0;
}
