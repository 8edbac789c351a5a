/* A session of tracing. It follows processes, and turns what it sees into events for a sink.
 *
 * The caller opens a tracer, begins it, gives it processes, polls it for as long as it likes, stops it and
 * closes it. The tracer reads the model to know where in a target to look, so the sink must apply each event
 * at once. A function that can fail logs why. */
#pragma once

#include "examine/bindings.h"
#include "model/model.h"
#include "trace/options.h"

struct tracer;

/* Loads BPF. It forks, so call it before there are threads. Returns NULL on failure. */
struct tracer *tracer_open(const struct tracer_options *options, const struct model *model,
                           struct event_sink sink);
/* Sends the first event. */
void tracer_begin(struct tracer *tracer, uint16_t session_flags);
/* Does the work that is due, waiting up to `timeout` for some. Returns whether `other_fd` is readable. */
bool tracer_poll(struct tracer *tracer, int other_fd, uint64_t timeout);
/* Whether the last poll left records in the ring. */
bool tracer_is_behind(const struct tracer *tracer);
/* Notes a blind spot for each program that is still running. */
void tracer_note_survivors(struct tracer *tracer);
/* With --leaks, searches the running processes now, and none from then on. */
void tracer_finish_leak_search(struct tracer *tracer);
/* Takes the probes out and handles what is left in the ring. Frames can still be resolved afterwards. */
void tracer_stop(struct tracer *tracer);
/* Accepts NULL. */
void tracer_close(struct tracer *tracer);

/* Traces a child that has yet to exec `program`, with the words of `command`. The session must have
 * probes. */
bool tracer_launch(struct tracer *tracer, uint32_t pid, const char *program, char *const *command);
/* Traces running processes, skipping those that are traced already. With `must_succeed` a failure is an
 * error. Without, a process that has gone is passed over, and any other failure is a blind spot. */
bool tracer_attach(struct tracer *tracer, const u32_vec *pids, bool must_succeed);
/* The same for the present descendants of a traced process. */
void tracer_attach_descendants(struct tracer *tracer, uint32_t pid);
/* Watches a process and its present descendants for hangs, without probes. */
bool tracer_observe_family(struct tracer *tracer, uint32_t pid);
/* Probes a file ahead of the program that will load it. Takes over `root`, the directory for its path. */
void tracer_expect_file(struct tracer *tracer, int root, const char *path);

bool tracer_traces(const struct tracer *tracer, uint32_t pid);
/* Whether it is traced, and has not had its breakpoints taken out. */
bool tracer_has_probes_in(const struct tracer *tracer, uint32_t pid);
size_t tracer_traced_count(const struct tracer *tracer);
/* The sum for all traced processes. */
uint64_t tracer_resident_bytes(const struct tracer *tracer);
/* Sends a snapshot of all processes, for the report to show. The session must watch for hangs. */
void tracer_show_threads(struct tracer *tracer);
/* Whether some thread has stalled in a way that may yet prove to be a hang. The same holds. */
bool tracer_has_suspects(const struct tracer *tracer);
/* Whether a distributed job has to be watched for longer, to tell a stuck rank from a slow one. */
bool tracer_has_unsettled_job(struct tracer *tracer);
/* Which allocator each module of a process calls. It is empty unless the tracer knows the process. */
bindings_vec tracer_read_bindings(struct tracer *tracer, uint32_t pid);
/* The open file behind a catalog module, or NULL. It lives until the next poll, or while it is borrowed. */
const struct module_file *tracer_module_file(const struct tracer *tracer, uint32_t module);
