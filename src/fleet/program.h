/* What the agent keeps of a program that has crashed, so that it knows the next instances.
 *
 * A program is an executable file, in whichever container it runs. For an interpreter it is the file together
 * with the script. This holds no descriptor: one would keep the program's file system mounted for as long as
 * its escalation lasts. */
#pragma once

#include "trace/options.h"

/* A zeroed one is no program. */
struct program {
    uint64_t identity; /* of its file, as the sentinel gives it; 0 if that is not known */
    uint64_t key;      /* of the file and the script; never 0 */
    char *name;        /* for the log */
    bool is_interpreter;
    bool opts_out; /* by HEAPWARDEN_TRACE */
    /* The executable and its runtime libraries, as far as the agent sees the same files at these paths. A
     * worker probes them ahead, so that it attaches sooner. */
    string_vec expected_files;
};

/* The caller frees the result. */
struct program program_of_crash(const struct dying_program *dying);
void program_free(struct program *program);
/* Whether a process that has just executed the file with this identity is an instance of the program. */
bool program_has_instance(const struct program *program, uint32_t pid, uint64_t identity);
