/* Tells from its environment whether a process is part of a distributed job: one of several *ranks*, on one
 * host or many, that a launcher such as torchrun, mpirun or srun has started and numbered from 0.
 *
 * A process's children inherit its environment, so they are members with the same rank. */
#pragma once

#include "base/memory.h"

struct job_membership {
    uint64_t job; /* the same on every host, and most likely another for another job; 0 for no member */
    uint32_t rank, size;
    uint32_t launcher; /* which kind has set them. A lower one runs under a higher, as torchrun under srun. */
};

/* Returns the rank as it stands in the `size` bytes of /proc/PID/environ, or NULL. */
const char *job_rank_text(const char *environment, size_t size);
/* A job of one rank counts as none. */
struct job_membership job_membership_parse(const char *environment, size_t size);
struct job_membership job_membership_read(uint32_t pid);

static inline bool is_same_rank(const struct job_membership *a, const struct job_membership *b)
{
    return a->job && a->job == b->job && a->rank == b->rank;
}

/* Returns the value of a variable within the bytes of /proc/PID/environ, or NULL. */
const char *environment_find(const char *environment, size_t size, const char *name);
