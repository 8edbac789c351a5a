#include "trace/processes/image_update.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "arch/code.h"
#include "base/text.h"
#include "trace/heap/pools.h"
#include "trace/probing/debugger.h"
#include "trace/probing/withdrawal.h"

static bool hides_cuda_runtime(const struct binary *binary)
{
    vec_each(needed, &binary->file->needed)
        if (text_starts_with(*needed, "libcudart"))
            return false;
    return binary->file->has_gpu_code && !binary->file->has_symbol_table && !binary->allocator;
}

static bool has_caching_allocator(const char *path)
{
    static const char *const libraries[] = {"libc10_cuda", "libtensorflow_framework", "libmxnet"};
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        if (text_starts_with(text_basename(path), libraries[i]))
            return true;
    return false;
}

static void report_file(struct tracer *tracer, struct module_file *file, const struct tracee *tracee)
{
    if (file->is_reported || !tracee_has_probes(tracer, tracee))
        return;
    pools_note_found(tracer, file);
    file->is_reported = true;
    if (file->problem || !file->binary)
        emit_blind_spot(&tracer->emitter, "%s is not probed: %s", file->path, file->problem);
    else if (file->binary->flags & MODULE_BLOCKED_BY_RSEQ)
        emit_blind_spot(&tracer->emitter,
                        "%s in %s is not followed, since a probe would break a restartable sequence there",
                        file->binary->hidden_allocator ? file->binary->hidden_allocator->name : "some code",
                        file->path);
    else if (file->binary->has_unknown_malloc)
        emit_blind_spot(&tracer->emitter, "%s has a malloc that is not one of the known allocators'",
                        file->path);
    else if (file->binary->hidden_allocator)
        emit_blind_spot(&tracer->emitter, "%s has its own %s, which is %s and not probed", file->path,
                        file->binary->hidden_allocator->name,
                        file->binary->file->has_symbol_table ? "inlined into its callers" : "stripped");
    else if (has_caching_allocator(file->path))
        emit_blind_spot(&tracer->emitter, "%s has a caching allocator, inside which nothing is seen",
                        file->path);
    else if (hides_cuda_runtime(file->binary))
        emit_blind_spot(&tracer->emitter,
                        "%s may have a static CUDA runtime, which is stripped and not probed", file->path);
}

static bool is_another_users(uint32_t tid)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/map_files", tid);
    return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) && errno == EACCES;
}

void tracee_read_hooks(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    uint64_t slot = image_variable(&tracee->examined.image, VARIABLE_FREE_HOOK_SLOT);
    if (!slot)
        return;
    struct target memory = tracee_target(tracer, tracee, tid);
    uint64_t hook = target_word(&memory, target_word(&memory, slot));
    target_close(&memory);
    const struct module_file *libc = image_module_at(&tracee->examined.image, slot)
                                         ? image_module_at(&tracee->examined.image, slot)->file
                                         : NULL;
    const struct loaded_module *owner = image_module_at(&tracee->examined.image, hook);
    bool is_known = owner && owner->file != libc && owner->file->allocator &&
                    binary_roles_at(owner->file->binary, hook - owner->bias) & FRAME_ALLOCATOR;
    tracee->heap.hooked_allocator = is_known ? owner->file->allocator : 0;
    if (!hook || is_known || !libc || tracee->heap.has_unknown_hooks)
        return;
    tracee->heap.has_unknown_hooks = true;
    emit(&tracer->emitter,
         (struct event){
             .pid = tracee->pid, .type = EVENT_UNSEEN_CALL, .tid = tid, .unseen.allocator = libc->allocator});
    emit_blind_spot(&tracer->emitter,
                    "%s has set glibc's malloc hooks, so a free there is judged only if it is fatal",
                    tracee->name);
}

static bool probe_new_files(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    vec_each(module, &tracee->examined.image.parts)
        modules_want_probes(&tracer->modules, module->file);
    if (tracer->modules.unprobed.count && debugger_is_in_the_way(tracee, tid, true)) {
        tracer->modules.unprobed.count = 0;
        debugger_give_way(tracer, tracee);
        emit_blind_spot(
            &tracer->emitter,
            "%s is no longer traced: a debugger has a breakpoint on an instruction that needs a probe",
            tracee->name);
    }
    bool is_any = tracer_probe_new_files(tracer);
    vec_each(module, &tracee->examined.image.parts)
        report_file(tracer, module->file, tracee);
    return is_any;
}

struct code_change tracee_sync_with(struct tracer *tracer, struct tracee *tracee, const struct target *target,
                                    uint32_t stack)
{
    uint32_t tid = target->tid;
    uint64_t shortages = descriptor_shortages();
    struct image_change image = image_update(&tracee->examined.image, &tracer->modules, target,
                                             tracee->is_silent ? NULL : &tracer->emitter, stack);
    struct code_change change = {.has_added = image.has_added, .has_removed = image.has_removed};
    vec_each(file, &image.unreadable)
        report_file(tracer, *file, tracee);
    vec_free(&image.unreadable);
    if (!tracee->is_traced || tracee->breakpoints.is_withdrawn)
        return change;
    if (image.has_unopened_files && !descriptor_shortages() && is_another_users(tid))
        emit_blind_spot(
            &tracer->emitter,
            "the files of %s cannot be opened, so its frees are not judged; add CAP_DAC_READ_SEARCH",
            tracee->name);
    if (descriptor_shortages() != shortages) {
        tracee->is_stale = true;
        tracer_distrust(tracer, tracee);
    }
    if (image.is_read && tracer->probes) {
        change.has_new_probes = probe_new_files(tracer, tracee, tid);
        tracee_read_hooks(tracer, tracee, tid);
    }
    return change;
}

struct code_change tracee_sync(struct tracer *tracer, struct tracee *tracee, uint32_t tid, uint32_t stack)
{
    struct target target = tracee_target(tracer, tracee, tid);
    return tracee_sync_with(tracer, tracee, &target, stack);
}

static struct hazard find_missing_breakpoint(struct tracer *tracer, const struct tracee *tracee, uint32_t tid)
{
    struct target memory = tracee_target(tracer, tracee, tid);
    struct hazard missing = hazard_of_missing_breakpoints(&tracee->examined.image, &memory);
    target_close(&memory);
    return missing;
}

void tracee_verify_probes(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    if (!tracee_has_probes(tracer, tracee) ||
        find_missing_breakpoint(tracer, tracee, tid).kind == HAZARD_NONE)
        return;
    /* The code may have gone, or the process may have done something to it that rules breakpoints out. */
    tracee_sync(tracer, tracee, tid, 0);
    tracee_recheck_hazards(tracer, tracee);
    if (!tracee_has_probes(tracer, tracee) ||
        find_missing_breakpoint(tracer, tracee, tid).kind == HAZARD_NONE)
        return;

    if (!probes_cover(tracer->probes, tracer->kernel, tracee->pid))
        emit_blind_spot(&tracer->emitter, "%s has lost its probes: %s", tracee->name, strerror(errno));
    struct hazard missing = find_missing_breakpoint(tracer, tracee, tid);
    if (missing.kind != HAZARD_NONE) {
        tracee_withdraw(tracer, tracee, missing);
        return;
    }
    emit_blind_spot(&tracer->emitter, "%s ran for a moment without probes", tracee->name);
    tracee->covered_at = tracer->kernel->support == SUPPORT_OLD ? clock_now() : 0;
    tracer_distrust(tracer, tracee);
}

static bool sees_an_allocator(const struct tracer *tracer, const struct tracee *tracee)
{
    vec_each(loaded, &tracee->examined.image.parts)
        if (loaded->file->allocator && loaded->file->is_probed)
            return true;
    /* A static program that never allocates never trips a probe. */
    vec_each(file, &tracer->modules.all)
        if (!tracee->examined.image.is_listed && (*file)->status.st_ino == tracee->program_inode &&
            (*file)->binary && ((*file)->allocator || (*file)->binary->file->interpreter))
            return true;
    return false;
}

void tracee_check_coverage(struct tracer *tracer, const struct tracee *tracee)
{
    if (tracee_has_probes(tracer, tracee) && !tracee->is_launcher && !descriptor_shortages() &&
        !sees_an_allocator(tracer, tracee))
        emit_blind_spot(&tracer->emitter,
                        "no allocator was probed in %s; if it is static and stripped, trace a copy that "
                        "keeps its symbols%s",
                        tracee->name,
                        tracer->kernel->support == SUPPORT_OLD
                            ? ". This kernel cannot pause an exec, so give a static program to `run` itself"
                            : "");
}

struct snapshot tracee_snapshot(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads)
{
    uint32_t tid = threads->count ? threads->items[0].tid : 0;
    /* Nothing tells us when a process without probes loads a library. */
    if (tid && (!tracee->is_traced || tracee->breakpoints.is_withdrawn || !tracee->examined.image.is_listed))
        tracee_sync(tracer, tracee, tid, 0);
    tracee_find_python(tracer, tracee);
    return snapshot_take(&tracee->examined, tracee_target(tracer, tracee, tid), threads);
}
