#include "examine/asyncio/task_reading.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "examine/asyncio/coroutines.h"
#include "examine/asyncio/event_loops.h"
#include "examine/asyncio/task_holders.h"
#include "examine/asyncio/task_objects.h"
#include "examine/asyncio/task_waits.h"
#include "examine/python/python_interpreter.h"
#include "examine/python/python_locals.h"
#include "examine/python/python_lookup.h"
#include "examine/python/python_runtime.h"

/* This is enough for some hundred thousand tasks, and bounds the time that damaged memory can cost. */
#define MOST_WORDS_READ (400 << 20)
#define LISTING_ATTEMPTS 3
#define NAME_SIZE 128

/* The areas are not measured, since smaps is slow for a large process. So a device is known by its path. */
static void open_memory(struct task_reading *reading, struct target *memory)
{
    reading->areas = target_areas(memory);
    vec_each(area, &reading->areas.areas)
        area->is_device = text_starts_with(area->path, "/dev/");
    reading->pages = page_reader_open(memory, /*reads_swap=*/true);
    reading->memory = present_memory_open(memory, reading->pages, &reading->areas, &reading->process->image);
    reading->reader =
        python_reader_of(present_memory_target(reading->memory), python_version(&reading->process->python));
    reading->reader.words_left = MOST_WORDS_READ;
}

static void read_threads(struct task_reading *reading, const hw_thread_vec *threads)
{
    struct python_reader *reader = &reading->reader;
    uint32_t inner_pid = threads_inner_pid(threads, reading->pid);
    vec_each(raw, threads) {
        struct python_thread thread = {.tid = raw->tid};
        thread.state = python_thread_state(reading->process, reader->memory, raw->thread_pointer);
        if (!thread.state)
            continue;
        thread.loop = event_loop_of_thread(reader, thread.state, inner_pid);
        python_frame_vec frames = python_read_frames(reader->memory, reader->version, thread.state);
        vec_each(frame, &frames)
            if (frame->decoded.code)
                vec_push(&thread.frames, *frame);
        vec_free(&frames);
        vec_push(&reading->threads, thread);
    }
}

static u64_vec find_tasks(struct task_reading *reading)
{
    struct python_reader *reader = &reading->reader;
    uint64_t state = reading->threads.count ? reading->threads.items[0].state : 0;
    uint64_t module = task_module_in(reader, python_modules(reader, state));
    u64_vec tasks = {0};
    reading->is_complete = !module;
    for (int i = 0; i < LISTING_ATTEMPTS && !reading->is_complete; i++) {
        if (i > 0)
            page_reader_forget(reading->pages);
        tasks.count = 0;
        reading->is_complete = task_objects_find(reader, module, state, &tasks);
    }
    return tasks;
}

/* A coroutine that runs has its frames on the thread's stack. Appends them, and returns whether it does. */
static bool add_running_frames(struct task_reading *reading, const struct python_thread *thread,
                               uint64_t coroutine)
{
    uint64_t outermost = coroutine_frame(&reading->reader, coroutine);
    for (size_t last = 0; thread && last < thread->frames.count; last++) {
        if (thread->frames.items[last].address != outermost)
            continue;
        for (size_t i = 0; i <= last; i++)
            vec_push(&reading->frames, thread->frames.items[i]);
        return true;
    }
    return false;
}

/* The future that is written in Python has a frame at the end of every chain, which tells nothing. */
static void drop_frame_of_future(struct task_reading *reading, struct seen_task *seen)
{
    if (seen->frame_count &&
        python_code_is(&reading->reader, reading->frames.items[seen->first_frame].decoded.code,
                       "/asyncio/futures.py", "__await__")) {
        seen->first_frame++;
        seen->frame_count--;
    }
}

static uint32_t stack_of_frames(struct task_reading *reading, const struct python_frame *frames, size_t count)
{
    struct catalog *catalog = reading_catalog(reading);
    uint32_t stack = 0;
    for (size_t i = count; i--;) {
        uint32_t frame = python_look_up_frame(catalog, reading->reader.memory, reading->reader.version,
                                              &frames[i].decoded, &reading->known_frames);
        if (frame)
            stack = catalog_add_call(catalog, stack, frame);
    }
    return stack;
}

/* `threads` leads from each running loop to its struct python_thread. */
static void read_task(struct task_reading *reading, uint64_t address, const struct map *threads)
{
    struct python_reader *reader = &reading->reader;
    struct task_fields fields = task_fields_of(reader, address);
    /* It has ended and been freed since it was found. */
    if (!python_object_type(reader, fields.coroutine)) {
        reading->is_complete = false;
        return;
    }
    const struct python_thread *thread = map_get_pointer(threads, fields.loop);
    /* A forked child has a copy of each of its parent's tasks, and never runs those. */
    if (!thread && reading->process->fork.is_forked)
        return;
    struct task_view task = {.address = address, .tid = thread ? thread->tid : 0, .wait = TASK_WAIT_NOTHING};
    struct seen_task seen = {.name = fields.name,
                             .future = fields.future,
                             .first_frame = reading->frames.count,
                             .first_context = reading->contexts.count};
    bool is_running = !fields.future && add_running_frames(reading, thread, fields.coroutine);
    if (!is_running) {
        seen.chain_end = coroutine_follow(reader, fields.coroutine, &reading->frames);
        task.wait =
            fields.future && future_is_pending(reader, fields.future) ? TASK_WAIT_FUTURE : TASK_WAIT_TURN;
    }
    seen.frame_count = reading->frames.count - seen.first_frame;
    drop_frame_of_future(reading, &seen);
    if (seen.frame_count) {
        const struct python_frame *frames = &reading->frames.items[seen.first_frame];
        task.stack = stack_of_frames(reading, frames, seen.frame_count);
        coroutine_list_contexts(reader, frames, seen.frame_count, is_running, &reading->contexts);
    }
    seen.context_count = reading->contexts.count - seen.first_context;
    task_list_add(&reading->list, task);
    vec_push(&reading->seen, seen);
    assert(reading->seen.count == reading->list.tasks.count);
}

static void read_tasks(struct task_reading *reading)
{
    struct map threads = {0};
    vec_each(thread, &reading->threads)
        if (thread->loop)
            map_put(&threads, thread->loop)->pointer = thread;
    u64_vec tasks = find_tasks(reading);
    /* In this order each page is read once, and the same tasks come out in the same order each time. */
    vec_sort(&tasks, compare_u64);
    vec_each(address, &tasks)
        read_task(reading, *address, &threads);
    vec_free(&tasks);
    map_free(&threads);
}

struct task_reading *task_reading_take(struct examined_process *process, struct target *memory,
                                       const hw_thread_vec *threads, bool is_to_show)
{
    if (!process->python.setting)
        return NULL;
    struct task_reading *reading = must_alloc(sizeof(*reading));
    reading->process = process;
    reading->pid = memory->pid;
    reading->reads_peers = is_to_show;
    open_memory(reading, memory);
    read_threads(reading, threads);
    read_tasks(reading);
    if (reading->list.tasks.count) {
        reading_explain_waits(reading);
        reading_link_holders(reading);
    }
    if (!reading->reader.words_left) {
        /* What was read last is wrong, and a timeout that was missed could accuse a correct program. */
        task_list_clear(&reading->list);
        emit_blind_spot(process->examiner->emitter,
                        "process %u has too many asyncio tasks to read, so none is listed or checked",
                        reading->pid);
    }
    return reading;
}

void task_reading_free(struct task_reading *reading)
{
    if (!reading)
        return;
    task_list_clear(&reading->list);
    vec_free(&reading->seen);
    vec_free(&reading->frames);
    vec_free(&reading->contexts);
    vec_each(thread, &reading->threads)
        vec_free(&thread->frames);
    vec_free(&reading->threads);
    python_reader_free(&reading->reader);
    map_free(&reading->known_frames);
    present_memory_close(reading->memory);
    page_reader_close(reading->pages);
    area_list_free(&reading->areas);
    free(reading);
}

uint32_t task_reading_name(struct task_reading *reading, const struct task_view *task)
{
    uint64_t object = reading_seen(reading, task)->name;
    char name[NAME_SIZE];
    int64_t number;
    if (python_int_value(&reading->reader, object, &number))
        snprintf(name, sizeof(name), "Task-%" PRId64, number);
    else
        python_string_value(&reading->reader, object, name, sizeof(name));
    return catalog_add_text(reading_catalog(reading), name);
}

static void emit_about_process(const struct task_reading *reading, struct event event)
{
    event.pid = reading->pid;
    emit(reading->process->examiner->emitter, event);
}

static void emit_links(const struct task_reading *reading, const struct task_view *task)
{
    const struct awaited_object *object = task_list_awaited(&reading->list, task);
    if (!object)
        return;
    struct event link = {.type = EVENT_TASK_LINK,
                         .task_link = {.awaited = task->awaited, .peer = object->peer}};
    if (object->peer)
        emit_about_process(reading, link);
    link.task_link.peer = 0;
    vec_each(address, &object->tasks) {
        link.task_link.task = *address;
        emit_about_process(reading, link);
    }
}

/* With `nodes` it leaves out the tasks that are not stuck. */
static void emit_tasks(struct task_reading *reading, const struct task_node *nodes, struct event closing)
{
    struct map linked = {0}; /* the awaited objects whose links have been sent */
    for (size_t i = 0; i < reading->list.tasks.count; i++) {
        struct task_view *task = &reading->list.tasks.items[i];
        if (nodes && !nodes[i].blocker)
            continue;
        task->name = task_reading_name(reading, task);
        emit_about_process(reading, task_view_to_event(task));
        if (task->awaited && !map_get(&linked, task->awaited)) {
            map_put(&linked, task->awaited)->value = true;
            emit_links(reading, task);
        }
    }
    map_free(&linked);
    closing.type = EVENT_TASK_LIST;
    emit_about_process(reading, closing);
}

static void emit_locals(struct task_reading *reading)
{
    struct examiner *examiner = reading->process->examiner;
    vec_each(thread, &reading->threads) {
        struct local_frames frames = {reading->pid, thread->tid, thread->frames.items, thread->frames.count};
        python_emit_locals(examiner, &reading->reader, frames, &reading->known_frames);
    }
    vec_each(task, &reading->list.tasks) {
        struct local_frames frames = {reading->pid, task->address, reading_frame(reading, task, 0),
                                      reading_seen(reading, task)->frame_count};
        python_emit_locals(examiner, &reading->reader, frames, &reading->known_frames);
    }
}

void task_reading_show(struct task_reading *reading, bool with_locals)
{
    if (with_locals)
        emit_locals(reading);
    if (reading->list.tasks.count)
        emit_tasks(reading, NULL, (struct event){.flags = TASKS_TO_SHOW});
    if (!reading->is_complete)
        emit_blind_spot(
            reading->process->examiner->emitter,
            "asyncio tasks of process %u began and ended while they were listed, so some may be missing",
            reading->pid);
}

void task_reading_emit_stuck(struct task_reading *reading, const struct task_node *nodes,
                             uint64_t hang_timeout)
{
    emit_tasks(reading, nodes, (struct event){.snapshot.hang_timeout = hang_timeout});
}
