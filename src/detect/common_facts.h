/* Facts that several detectors take from the model in the same way. */
#pragma once

#include "detect/analysis.h"

/* Sets the finding's allocator from a block, live or freed. If its allocation was seen, that also gives the
 * size and STACK_ALLOC. */
void finding_set_block(const struct analysis *analysis, struct finding *finding, const struct block *block);
/* Sets STACK_FREE from a freed block. */
void finding_set_free(const struct analysis *analysis, struct finding *finding, const struct block *block);
/* Does both, as far as they apply, for an access at `address` in or beside a block. The finding's address
 * becomes the block's, and its offset the distance from there. */
void finding_set_access(const struct analysis *analysis, struct finding *finding, struct located_block found,
                        uint64_t address);
/* Appends a thread to the finding's blocked threads. `links` is the list of the thread's snapshot. */
void finding_add_waiter(const struct analysis *analysis, struct finding *finding,
                        const struct process *process, const struct thread_view *thread,
                        const event_vec *links);

/* The block of a finished lifetime, as the ledger had it just after the free. */
struct block freed_block_of(const struct lifetime *lifetime);
/* The module whose code made a call: that of the innermost frame outside the C and C++ runtime. */
uint32_t calling_module(const struct catalog *catalog, uint32_t stack);
/* The variable at an address in a module's data, loaded or recently unloaded. Returns 0 for any
 * other memory. */
uint32_t variable_at(struct catalog *catalog, const struct process *process, uint64_t address);
/* The global mutex, read-write lock or once flag that a thread waits on, or 0. */
uint32_t lock_variable_of(struct catalog *catalog, const struct process *process,
                          const struct thread_view *thread);
struct initializer_facts initializer_facts_of(struct catalog *catalog, const struct process *process,
                                              const struct initializer *initializer);
/* Whether the crash may come from a freed object that Python's own pools hide from us. */
bool may_use_python_pools(const struct model *model, const struct process *process,
                          const struct event *crash);
/* Whether a stack's innermost frame is in the program or the Python interpreter. Those do everything, so
 * unlike a frame in a library, such a frame says nothing about whose threads the code depends on. */
bool is_general_code(const struct catalog *catalog, uint32_t stack);

/* The parent's thread with this id at the time of a fork, or NULL. */
const struct thread_view *parent_thread(const struct fork_state *fork, uint32_t tid);
/* One of the parent's threads that this library had started, or NULL. */
const struct thread_view *parent_worker_of(const struct fork_state *fork, uint32_t library);
