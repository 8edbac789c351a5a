/* Calling one of a target's own functions, on a private copy of its memory.
 *
 * An allocator can answer questions about itself whatever its version, but only by running its code. A
 * *replica* is a helper process that runs that code in the target's place. It starts with none of the
 * target's memory. At each page fault it asks us for the page, and maps the copy at the same address. The
 * target, which may be a core file, is neither stopped nor changed. A page that is swapped out stays so, and
 * a call that needs it fails.
 *
 * The code may be hostile. The helper has no privileges and no descriptor but its socket, it can make hardly
 * any system call, and its time and memory are limited. It learns nothing but the target's own memory. What
 * it answers is still the target's word, so the caller must check that for sense.
 *
 * Pages are copied at different moments, so a lock or a list may be caught halfway through a change. The call
 * then fails, and a new replica may do better. */
#pragma once

#include "examine/image.h"
#include "examine/replica/protocol.h"

#define REPLICA_NAME "heapwarden-ask"
#define REPLICA_ARGUMENT "--as-replica"

struct replica;

/* Returns the thread pointer of some thread of the target, or 0. This needs no privileges for a process of
 * one's own. */
uint64_t replica_find_thread_pointer(const struct target *target);

/* `target` is a core, a whole copy (target/memory_copy.h), or a live target on which live_target_open() has
 * been called. It and `image` must outlive the replica. The code runs with the thread-local variables of the
 * thread that has this thread pointer. If the helper cannot start, each call fails. */
struct replica *replica_open(struct target *target, struct image *image, uint64_t thread_pointer);
/* Accepts NULL. */
void replica_close(struct replica *replica);

/* The *scratch* is memory for what a function reads or writes through a pointer. Each call carries it to the
 * helper and back. These give our copy of its REPLICA_SCRATCH_SIZE bytes, and the helper's address of a byte
 * in that copy. */
void *replica_scratch(struct replica *replica);
uint64_t replica_address_of(const struct replica *replica, const void *in_scratch);

/* Calls the function at that address. What it changes stays changed for later calls. After one call has
 * failed, all do. */
bool replica_call(struct replica *replica, uint64_t function, const uint64_t arguments[REPLICA_ARGUMENTS],
                  uint64_t *result);
/* Why the calls fail, in a few words that can follow a colon; or NULL. */
const char *replica_problem(const struct replica *replica);

/* The helper's main function. */
int replica_helper_main(void);
