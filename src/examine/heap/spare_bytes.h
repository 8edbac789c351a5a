/* Judges changes in the spare bytes of live blocks. include/allocators/spare.h says which bytes those are.
 *
 * BPF notes them as a block is handed out, and compares them at its free. At a crash and at the exit they are
 * compared here. A change is an overflow only if all of this holds:
 *
 *   - The ledger has the block as surely live, with the size that BPF has noted.
 *   - The program cannot have learnt how much room the block has. BPF forgets a block whose usable size is
 *     asked for, and the probe for that has been in place all the time (trace/heap/size_queries.h). A size
 *     class says the same of many blocks, so a program that can ask for one is exempt: see
 *     binary/size_class_users.h.
 *   - The byte is within the block's room: it is a sure one, or the allocator's module has measured that.
 *   - It is known what the byte was, and the kernel cannot have changed it. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* Judges one change that BPF has seen in the block at `address`. Returns whether it is an overflow, and then
 * fills in the damage. Only if the thread `is_paused` is the target's memory read. */
bool spare_bytes_judge(struct heap_exam *exam, uint64_t address, const struct hw_spare_change *seen,
                       bool is_paused);
/* The same for a block of the ledger, whose spare bytes this reads. */
bool spare_bytes_check_block(struct heap_exam *exam, uint64_t address, const struct block *block);
/* Checks all of the process's own blocks, and returns whether it has found damage. It prefers damage that is
 * not contained. */
bool spare_bytes_check_all(struct heap_exam *exam);

/* Whether the ledger has the block, which may be NULL, as live beyond doubt, and this process has allocated
 * it. For an inherited one, BPF's tables may have what an earlier process with the same PID left there. */
bool block_is_surely_own(const struct heap_exam *exam, const struct block *block);
/* Whether BPF has the block as live at this moment. The ledger lags behind the threads that are running. */
bool block_is_still_live(const struct heap_exam *exam, uint64_t address, const struct block *block);
/* The same, and with exactly the ledger's size. BPF has that of a large block only along with spare bytes. */
bool block_still_has_its_size(const struct heap_exam *exam, uint64_t address, const struct block *block);
