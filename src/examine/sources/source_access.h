/* Reads one source file with given rights, if it is still the one that the code was made from. source_files.h
 * decides whose rights those are. Times are nanoseconds of the wall clock. */
#pragma once

#include <time.h>

#include "base/clock.h"
#include "base/credentials.h"

struct source_request {
    const char *path;        /* as the debug information or the code object has it */
    const char *module_path; /* NULL for Python code */
    const struct credentials *user;
    int root;         /* the directory that paths and their symbolic links stay inside */
    bool is_our_root; /* then a relative path is tried in our working directory too */
    /* When the module's file was written. If this is 0, the file that is now at `module_path` says so, unless
     * that is newer than `last_run_at`. */
    uint64_t built_at, last_run_at;
    uint64_t loaded_at; /* the code was not loaded earlier than this */
};

/* The file's text, from malloc; or NULL. It must be a regular file that is named like source. */
char *source_access_read(const struct source_request *request);

static inline uint64_t timespec_nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}
