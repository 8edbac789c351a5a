/* Finding a process's Python interpreter, and the frames of its threads. */
#pragma once

#include "capture/python_objects.h"
#include "capture/tracee.h"

/* The process's hw_python_setting(), which this finds out if it can. It may also be 0 or pending. */
uint32_t interpreter_setting(struct capture *capture, struct tracee *tracee);
/* 0 if the thread has none. */
uint64_t interpreter_thread_state(const struct tracee *tracee, struct target_memory *memory,
                                  uint64_t thread_pointer);
/* Innermost first. The thread should be standing still. */
python_calls interpreter_read_calls(struct capture *capture, struct tracee *tracee,
                                    struct target_memory *memory, uint64_t thread_pointer);

/* Keeps the frames of an HW_PYTHON_STACK until the thread's next record takes them. */
void interpreter_keep_calls(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                            size_t size);
python_calls interpreter_take_calls(struct tracee *tracee, uint32_t tid);
void interpreter_forget_calls(struct tracee *tracee);
