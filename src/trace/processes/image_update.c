#include "trace/processes/image_update.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static bool is_another_users(uint32_t tid)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/map_files", tid);
    return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) && errno == EACCES;
}

/* `earlier_shortages` is what descriptor_shortages() gave before the update. */
static void note_unopened_files(struct tracer *tracer, struct tracee *tracee,
                                const struct image_update *update, uint64_t earlier_shortages)
{
    if (update->image.has_unopened_files && !descriptor_shortages() && is_another_users(update->tid))
        emit_blind_spot(
            &tracer->emitter,
            "the files of %s cannot be opened, so its frees are not judged; add CAP_DAC_READ_SEARCH",
            tracee->name);
    if (descriptor_shortages() != earlier_shortages) {
        tracee->is_stale = true;
        tracee_discard_history(tracer, tracee);
    }
}

struct code_change tracee_update_image_from(struct tracer *tracer, struct tracee *tracee,
                                            const struct target *target, uint32_t stack)
{
    uint64_t shortages = descriptor_shortages();
    struct emitter *emitter = tracee->is_silent ? NULL : &tracer->emitter;
    struct image_update update = {
        .tid = target->tid,
        .image = image_update(&tracee->examined.image, &tracer->modules, target, emitter, stack)};
    if (tracee->is_traced && !tracee->is_withdrawn) {
        note_unopened_files(tracer, tracee, &update, shortages);
        update.may_probe = update.image.is_read;
    }
    activities_call(&tracer->activities, image_updated, tracer, tracee, &update);
    vec_free(&update.image.unreadable);
    return (struct code_change){.has_added = update.image.has_added,
                                .has_removed = update.image.has_removed,
                                .has_new_probes = update.has_new_probes};
}

struct code_change tracee_update_image(struct tracer *tracer, struct tracee *tracee, uint32_t tid,
                                       uint32_t stack)
{
    struct target target = tracee_target(tracer, tracee, tid);
    return tracee_update_image_from(tracer, tracee, &target, stack);
}

bool tracee_needs_new_epoch(const struct tracee *tracee, struct code_change change)
{
    return change.has_removed || (change.has_added && tracee->stacks.shares_epoch);
}

struct snapshot tracee_snapshot(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    uint32_t tid = threads->count ? threads->items[0].tid : 0;
    /* Nothing tells us when a process without probes loads a library. */
    bool hears_of_loads = tracee->is_traced && !tracee->is_withdrawn;
    bool is_up_to_date = hears_of_loads && tracee->examined.image.is_listed;
    if (tid && !is_up_to_date)
        tracee_update_image(tracer, tracee, tid, 0);
    tracee_find_python(tracer, tracee);
    return snapshot_take(&tracee->examined, tracee_target(tracer, tracee, tid), threads);
}
