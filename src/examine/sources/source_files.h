/* Reads the source files that reports quote.
 *
 * A target chooses the paths of its sources, in its debug information or in a Python code object, and could
 * name a file that only root may read. So a file is opened as the process itself would open it: with its
 * user's credentials, inside its root directory. Together these are the process's *view*. A container thereby
 * gets its own lines too.
 *
 * A recording or a core file may be forged, so what it says of a user is not believed. Its sources are read
 * with the rights of caller_reader().
 *
 * A wrong line misleads more than a missing one, so a file is left out unless it is known to be older than
 * the code: the build of a compiled module, or the start of a Python process. */
#pragma once

#include "binary/modules.h"
#include "model/event.h"

struct source_files;

/* Each of these becomes the catalog's `sources`. */
struct source_files *source_files_of_processes(struct catalog *catalog);
struct source_files *source_files_of_recordings(struct catalog *catalog);
/* `sysroot` may be NULL. */
struct source_files *source_files_of_core(struct catalog *catalog, const char *core, const char *sysroot);
/* Accepts NULL. */
void source_files_close(struct source_files *sources);

/* To be shown each event before the detectors are, because a finding may be printed at once. */
void source_files_take(struct source_files *sources, const struct event *event);

/* The rest tell a catalog's sources what no event says. They do nothing if it has none. */

/* The modules know when their files were built, and keep the root directories of processes that have ended.
 * They must stay open for as long as lines are quoted. */
void source_files_use_modules(struct catalog *catalog, const struct modules *modules);
/* A process of root's may give up its rights at any time, and /proc cannot be asked once it is gone. So the
 * kernel says who it was at its end: `ids` is as bpf_get_current_uid_gid() gives it. */
void source_files_note_last_user(struct catalog *catalog, uint32_t pid, uint64_t ids);

/* A process that the agent first hears of when it dies. */
struct dead_process {
    uint32_t pid, parent;
    const char *name;
    uint64_t root;       /* its root_identity() */
    uint64_t started_at; /* by clock_now() */
};

void source_files_note_death(struct catalog *catalog, const struct dead_process *process);
