/* Keeps the memory of a process readable after it has died of a fault, which nothing can pause.
 *
 * The kernel frees an address space when its last user has gone, and a read of /proc/PID/mem is a user for as
 * long as it lasts. So a thread starts one into a page under userfaultfd, and stays in it until we supply
 * that page.
 *
 * The threads are in a process of their own, which lets go by itself soon after a death, even if the tracer
 * is stopped, and at once when the tracer ends. */
#pragma once

#include "base/memory.h"

#define MEMORY_KEEPER_NAME "heapwarden-keep"
#define KEPT_PROCESSES 1024

struct memory_keeper {
    int pid, socket; /* the pid is 0 if it has ended, as it does where this host does not allow it */
    uint32_t last_number;
    size_t count, answers_due;
};

/* Zeroed, nothing is kept. */
struct kept_memory {
    uint32_t number;
    int file;       /* /proc/PID/mem */
    uint64_t probe; /* an address that can be read */
};

/* Call it before there are threads or BPF objects: it forks. */
void memory_keeper_start(struct memory_keeper *keeper);
void memory_keeper_stop(struct memory_keeper *keeper);
/* Lets it see whether there has been a fault lately. */
void memory_keeper_watch_faults(struct memory_keeper *keeper, int control_map);
/* Until all that has been asked of it is done. */
void memory_keeper_await(struct memory_keeper *keeper);
/* `address` is any that the process has mapped. */
struct kept_memory memory_keep(struct memory_keeper *keeper, uint32_t pid, uint32_t tid, uint64_t address);
/* Once it has been awaited, an exit or an exec goes on as if we had never been there. */
void memory_release(struct memory_keeper *keeper, struct kept_memory *kept, bool is_awaited);
bool memory_is_kept(const struct kept_memory *kept);
/* -1 where there is none to be had. */
int userfaultfd_open(void);
