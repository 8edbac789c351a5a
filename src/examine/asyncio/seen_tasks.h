/* The asyncio tasks of a process while they are being read.
 *
 * task_reading.h fills in these structs and frees them. They are declared here so that the steps which
 * explain the waits (task_waits.h and task_holders.h) can share them. */
#pragma once

#include "examine/present_memory.h"
#include "examine/process.h"
#include "examine/python/python_reader.h"
#include "model/tasks.h"

/* What is known of a task beyond its view. */
struct seen_task {
    uint64_t name, future; /* as in struct task_fields */
    uint64_t chain_end;    /* see coroutine_follow() */
    size_t first_frame, frame_count;
    size_t first_context, context_count;
};

struct python_thread {
    uint32_t tid;
    uint64_t state;
    uint64_t loop;           /* that it runs, or 0 */
    python_frame_vec frames; /* innermost first, without shims */
};

struct task_reading {
    struct examined_process *process;
    uint32_t pid;
    struct task_list list;      /* its tasks get their names only as they are emitted */
    VEC(struct seen_task) seen; /* one for each of those, in the same order */
    python_frame_vec frames;    /* of all tasks, each innermost first */
    u64_vec contexts;           /* of all tasks: see coroutine_list_contexts() */
    VEC(struct python_thread) threads;
    bool reads_peers; /* each is a new text in the catalog, so they are read only to be shown */
    bool is_complete; /* no task is missing */

    struct python_reader reader;
    struct map known_frames; /* see python_read_calls() */
    struct area_list areas;
    struct page_reader *pages;
    struct present_memory *memory;
};

static inline struct catalog *reading_catalog(const struct task_reading *reading)
{
    return reading->process->examiner->catalog;
}

static inline struct seen_task *reading_seen(const struct task_reading *reading, const struct task_view *task)
{
    return &reading->seen.items[task - reading->list.tasks.items];
}

/* Returns a frame of the task, of which the innermost has depth 0; or NULL if it has not so many. */
static inline const struct python_frame *reading_frame(const struct task_reading *reading,
                                                       const struct task_view *task, size_t depth)
{
    const struct seen_task *seen = reading_seen(reading, task);
    return depth < seen->frame_count ? &reading->frames.items[seen->first_frame + depth] : NULL;
}

/* Returns the catalog's frame for one of those, or 0 for NULL. */
static inline uint32_t reading_frame_id(const struct task_reading *reading, const struct python_frame *frame)
{
    return frame ? (uint32_t)map_get(&reading->known_frames, python_frame_key(&frame->decoded)) : 0;
}
