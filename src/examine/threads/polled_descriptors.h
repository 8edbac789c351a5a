/* Lists the descriptors that a thread waits for in poll(), select() or epoll_wait(). */
#pragma once

#include "target/target.h"

struct polled_descriptors {
    u64_vec numbers; /* the caller frees this */
    bool is_cut;     /* there are too many to list */
    /* The call holds a reference to a file for each of `numbers`. epoll holds none. */
    bool holds_references;
};

/* The thread must be in one of those calls, and `memory` must be its live process. */
struct polled_descriptors polled_descriptors_list(struct target *memory, const struct hw_thread *thread);
