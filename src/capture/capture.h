/* All that touches the kernel or a target. It turns what it sees into events for a sink.
 *
 * It reads the model, to know where in a target to look, so the sink must apply each event at once. */
#pragma once

#include "capture/modules.h"
#include "model/model.h"

struct sentinel_hooks {
    bool (*is_left_alone)(void *context, uint32_t pid);
    /* Before the events of a death: which program it is. */
    void (*dying)(void *context, uint64_t inode, const char *path);
    void (*program_started)(void *context, uint32_t pid, uint64_t inode);
    void *context;
};

struct capture_options {
    bool is_sentinel; /* tracepoints only, for every process in `cgroup` or on the host */
    const char *cgroup;
    struct sentinel_hooks sentinel;
    bool only_looks;      /* no probes and no tracepoints */
    bool spares_debugged; /* a debugger's breakpoints matter more than a sample does */
    bool no_python;       /* in the stacks of allocations and frees */
    const char *guard;    /* a pattern for stack_matches(), or NULL */
    uint32_t depth;
    uint64_t ring_size;
    uint64_t hang_timeout;
};

struct capture;

/* Forks, so call it before there are threads. Like the others here, it logs a failure. */
struct capture *capture_open(const struct capture_options *options, const struct model *model,
                             struct event_sink sink);
/* Sends the first event. */
void capture_begin(struct capture *capture, uint16_t session_flags);
/* Notes a blind spot for each program that is still running. */
void capture_note_survivors(struct capture *capture);
/* Takes the probes out and handles what is left in the ring. Frames can still be resolved. */
void capture_stop(struct capture *capture);
void capture_close(struct capture *capture);

/* Traces a child that has yet to exec `program`. */
bool capture_launch(struct capture *capture, uint32_t pid, const char *program);
/* Traces running processes, skipping those that are traced already. With `must_succeed` a failure is an
 * error; without, a process that has gone is passed over and any other failure is a blind spot. */
bool capture_attach(struct capture *capture, const u32_vec *pids, bool must_succeed);
/* The same for the present descendants of a traced process. */
void capture_attach_descendants(struct capture *capture, uint32_t pid);
/* Watches a process and its present descendants for hangs, without probes. */
bool capture_observe_family(struct capture *capture, uint32_t pid);

/* Probes a program's files ahead of its next start. */
void capture_expect_program(struct capture *capture, const char *path);
/* For a sentinel: the processes to watch for hangs, and the programs whose start it should tell of. */
void capture_watch(struct capture *capture, const u32_vec *pids);
void capture_await_program(struct capture *capture, uint64_t inode, bool is_awaited);

/* Does the work that is due, waiting up to `timeout` for some. Returns whether `other_fd` is readable. */
bool capture_poll(struct capture *capture, int other_fd, uint64_t timeout);
size_t capture_traced_count(const struct capture *capture);
/* Whether some thread has stood still in a way that may yet prove to be a hang. */
bool capture_has_suspects(const struct capture *capture);
/* The open file behind a catalog module, or NULL. It lives until the next poll, or while it is borrowed. */
const struct module_file *capture_module_file(const struct capture *capture, uint32_t module);
