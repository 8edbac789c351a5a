/* Keeping a tracee's *image*, which is the list of its files of code, in step with what it has mapped.
 *
 * Each update tells the model what has come and gone, and then calls the `image_updated` hooks. In a session
 * with probes, that is when new files get theirs. */
#pragma once

#include "examine/threads/snapshot.h"
#include "trace/tracer.h"

struct code_change {
    bool has_added, has_removed; /* files */
    bool has_new_probes;
};

/* What the `image_updated` hooks get. */
struct image_update {
    uint32_t tid; /* the thread through which the process can be read */
    struct image_change image;
    bool may_probe;      /* the mappings could be read, and the process is traced and not withdrawn */
    bool has_new_probes; /* a hook sets it */
};

/* Brings the image up to date as thread `tid` sees it. `stack` is that of the load, or 0. */
struct code_change tracee_update_image(struct tracer *tracer, struct tracee *tracee, uint32_t tid,
                                       uint32_t stack);
/* The same, with the mappings that `target` lists. */
struct code_change tracee_update_image_from(struct tracer *tracer, struct tracee *tracee,
                                            const struct target *target, uint32_t stack);
/* Whether the process needs a new code epoch after that change. Cached unwind rules stay good while code is
 * only added, and only if no parent or child shares the epoch: that one may load other code at those
 * addresses. */
bool tracee_needs_new_epoch(const struct tracee *tracee, struct code_change change);
/* As snapshot_take(), after bringing the image and the Python runtime up to date. */
struct snapshot tracee_snapshot(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads);
