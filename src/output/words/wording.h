/* Inside `output/words/`: the function that words each type of facts, and what those functions share. */
#pragma once

#include "base/text.h"
#include "model/origin.h"
#include "output/words/sentences.h"

/* One finding while it is being worded. */
struct wording {
    struct catalog *catalog;
    const struct finding *finding;
    struct finding_words *words; /* starts out empty */
};

/* These append to the message and to the hint, as printf would. */
void add_message(const struct wording *wording, const char *format, ...) PRINTF_LIKE(2, 3);
void add_hint(const struct wording *wording, const char *format, ...) PRINTF_LIKE(2, 3);
/* Replaces the title of a stack. */
void set_title(const struct wording *wording, enum stack_role role, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* The function to name for one of the finding's stacks: see stack_culprit(). It belongs to the catalog. */
const char *culprit_of(const struct wording *wording, enum stack_role role);
/* Adds to the hint that Python's own pools may be hiding the cause. */
void add_python_pool_hint(const struct wording *wording);

/* related_words.c */
/* Starts the message with the circumstance, if the finding came during an exit or Python's finalization. */
void add_ending_to_message(const struct wording *wording);
/* Gives the hint that follows from an ending or from another thread, if there is one. */
void add_hint_from_threads(const struct wording *wording);

/* Each of these sets the message, the hint, and a title for every stack that such a finding can have. */

/* frees.c */
void word_double_free(const struct wording *wording);
void word_invalid_free(const struct wording *wording);
void word_allocator_mismatch(const struct wording *wording);
void word_api_mismatch(const struct wording *wording);
/* damage.c */
void word_damage(const struct wording *wording);
void word_watched_access(const struct wording *wording);
/* clues.c, for a finding that `has_clue`. It continues the message. */
void word_clue(const struct wording *wording);
/* crashes.c */
void word_allocator_abort(const struct wording *wording);
void word_crash(const struct wording *wording);
/* aborts.c */
void word_abort(const struct wording *wording);
/* forks.c */
void word_fork_crash(const struct wording *wording);
void word_fork_in_init(const struct wording *wording);
void word_cuda_after_fork(const struct wording *wording);
/* hangs.c */
void word_hung_fork(const struct wording *wording);
void word_hung_child(const struct wording *wording);
void word_thread_deadlock(const struct wording *wording);
void word_destroyed_condition(const struct wording *wording);
void word_gil_starvation(const struct wording *wording);
void word_process_cycle(const struct wording *wording);
void word_dead_owner(const struct wording *wording);
void word_lost_worker(const struct wording *wording);
/* task_words.c */
void word_task_cycle(const struct wording *wording);
void word_blocked_loop(const struct wording *wording);
/* job_words.c */
void word_stuck_job(const struct wording *wording);
/* devices.c */
void word_device_refusal(const struct wording *wording);
/* memory.c */
void word_leak(const struct wording *wording);
void word_out_of_memory(const struct wording *wording);
