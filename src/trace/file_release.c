#include "trace/file_release.h"

#include <sys/stat.h>

#include "base/clock.h"

#define RELEASE_INTERVAL (2 * SECOND)
#define NEW_FILES_A_RELEASE 16
/* A build or a test suite keeps coming back to the same programs. */
#define IDLE_FILES_KEPT 48
/* A program is probed before its exec, and is in no process until after. */
#define TIME_TO_START SECOND

static int latest_first(const void *a, const void *b)
{
    return COMPARE((*(struct module_file *const *)b)->last_used,
                   (*(struct module_file *const *)a)->last_used);
}

static bool is_deleted(const struct module_file *file)
{
    struct stat status;
    return file->binary && !fstat(file->binary->file->fd, &status) && !status.st_nlink;
}

static void mark_in_use(struct tracer *tracer, uint64_t now, struct map *roots)
{
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        vec_each(module, &tracee->examined.image.parts)
            module->file->last_used = now;
        vec_each(module, &tracee->examined.image.unloaded)
            module->file->last_used = now;
        if (tracee->sighted.root)
            map_put(roots, (uint64_t)tracee->sighted.root)->value = true;
    }
    vec_each(file, &tracer->modules.unprobed)
        (*file)->last_used = now;
}

void tracer_release_files(struct tracer *tracer)
{
    struct modules *modules = &tracer->modules;
    if (tracer->emitter.time < tracer->next_release &&
        modules->all.count < tracer->files_at_release + NEW_FILES_A_RELEASE)
        return;
    uint64_t now = clock_now();
    size_t room = MIN(IDLE_FILES_KEPT, descriptor_limit() / 8);
    struct map roots = {0};
    mark_in_use(tracer, now, &roots);
    vec_sort(&modules->all, latest_first);
    vec_each(entry, &modules->all) {
        struct module_file *file = *entry;
        bool may_start = file->is_probed && (file->is_expected || now - file->last_used < TIME_TO_START);
        if (file->last_used == now || may_start)
            continue;
        file->is_unwanted = !room || is_deleted(file);
        room -= !file->is_unwanted;
    }
    if (tracer->probes)
        probes_drop_unwanted(tracer->probes);
    modules_release_unwanted(modules, &roots);
    map_free(&roots);
    tracer->files_at_release = modules->all.count;
    tracer->next_release = tracer->emitter.time + RELEASE_INTERVAL;
}
