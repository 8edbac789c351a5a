/* The data that follows a record's header in the ring, with the type that records.h gives it. The pointers
 * are good for as long as the record is. */
#pragma once

#include <assert.h>

#include "freed.h"
#include "python.h"
#include "records.h"

static inline const struct hw_crash *record_crash(const struct hw_record *record)
{
    /* The sentinel sends a thread's state at a fork too. */
    assert(record->type == HW_CRASH || record->type == HW_EXIT_CALL || record->type == HW_WRITE ||
           record->type == HW_FORK_BEGIN);
    return (const struct hw_crash *)(record + 1);
}

/* Chunks of its stack follow it. */
static inline const struct hw_thread *record_other_thread(const struct hw_record *record)
{
    assert(record->type == HW_OTHER_THREAD);
    return (const struct hw_thread *)(record + 1);
}

/* HW_NAME_SIZE bytes. */
static inline const char *record_name(const struct hw_record *record)
{
    assert(record->type == HW_EXEC || record->type == HW_THREAD_EXIT || record->type == HW_PROCESS_EXIT ||
           record->type == HW_CHILD_KILLED);
    return (const char *)(record + 1);
}

/* `frames_less_one` + 1 words of hw_walked_frame(). */
static inline const __u64 *record_frames(const struct hw_record *record)
{
    assert(record->flags & HW_FRAMES);
    return (const __u64 *)(record + 1);
}

static inline const struct hw_code_area *record_code_area(const struct hw_record *record)
{
    assert(record->type == HW_CODE_AREA);
    return (const struct hw_code_area *)(record + 1);
}

static inline const struct hw_kill *record_kill(const struct hw_record *record)
{
    assert(record->type == HW_OUT_OF_MEMORY);
    return (const struct hw_kill *)(record + 1);
}

static inline const struct hw_process_context *record_process_context(const struct hw_record *record)
{
    assert(record->type == HW_PROCESS_CONTEXT);
    return (const struct hw_process_context *)(record + 1);
}

static inline const struct hw_chunk *record_chunk(const struct hw_record *record)
{
    assert(record->type == HW_COPY || record->type == HW_CLUE);
    return (const struct hw_chunk *)(record + 1);
}

/* As many as the record's size has room for. */
static inline const struct hw_python_frame *record_python_frames(const struct hw_record *record)
{
    assert(record->type == HW_PYTHON_STACK);
    return (const struct hw_python_frame *)(record + 1);
}

static inline const struct hw_mapping_call *record_mapping_call(const struct hw_record *record)
{
    assert(record->type == HW_MAPPING_CALL);
    return (const struct hw_mapping_call *)(record + 1);
}

static inline const struct hw_spare_change *record_spare_change(const struct hw_record *record)
{
    assert(record->type == HW_SPARE_CHANGED);
    return (const struct hw_spare_change *)(record + 1);
}

/* HW_PAGE bytes. */
static inline const __u8 *record_page(const struct hw_record *record)
{
    assert(record->type == HW_COPIED_PAGE);
    return (const __u8 *)(record + 1);
}
