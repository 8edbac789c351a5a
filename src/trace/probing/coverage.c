#include "trace/probing/coverage.h"

#include "base/text.h"
#include "trace/heap/pools.h"
#include "trace/processes/image_update.h"

static bool hides_cuda_runtime(const struct binary *binary)
{
    vec_each(needed, &binary->file->needed)
        if (text_starts_with(*needed, "libcudart"))
            return false;
    return binary->file->has_gpu_code && !binary->file->has_symbol_table && !binary->allocator;
}

static bool has_caching_allocator(const char *path)
{
    return text_starts_with(text_basename(path), "libmxnet");
}

static const char *const obstacle_reasons[SITE_OBSTACLES] = {
    [OBSTACLE_RSEQ] = "a probe would break a restartable sequence there",
    [OBSTACLE_REFUSED] = "the kernel cannot probe one of its instructions",
    [OBSTACLE_UNWIND_TABLES] = "its unwind tables do not match its code",
    [OBSTACLE_OUT_OF_REACH] = "its code lies outside the first 4 GiB of the file",
    [OBSTACLE_TOO_MANY] = "the file would need too many probes",
};

static bool has_unjudged_heap(const struct binary *binary)
{
    const struct allocator_kind *kind = binary->allocator;
    return kind && !kind->traits.is_device && !allocator_judges_freed_blocks(kind);
}

/* Notes only the gravest of a file's blind spots. */
static void note_blind_spot_of_file(struct emitter *emitter, const struct module_file *file)
{
    const struct binary *binary = file->binary;
    if (file->problem || !binary)
        emit_blind_spot(emitter, "%s is not probed: %s", file->path, file->problem);
    else if (binary->obstacle != OBSTACLE_NONE)
        emit_blind_spot(emitter, "%s in %s is not followed, since %s",
                        binary->hidden_allocator ? binary->hidden_allocator->name : "some code", file->path,
                        obstacle_reasons[binary->obstacle]);
    else if (binary->has_unknown_malloc)
        emit_blind_spot(emitter, "%s has a malloc that is not one of the known allocators'", file->path);
    else if (binary->hidden_allocator)
        emit_blind_spot(emitter, "%s has its own %s, which is %s and not probed", file->path,
                        binary->hidden_allocator->name,
                        binary->file->has_symbol_table ? "inlined into its callers" : "stripped");
    else if (binary->lacks_a_site)
        emit_blind_spot(emitter,
                        "a call such as fork, dlopen or an initializer's may go unseen in %s, "
                        "since one of its instructions cannot be probed",
                        file->path);
    else if (has_caching_allocator(file->path))
        emit_blind_spot(emitter, "%s has a caching allocator, inside which nothing is seen", file->path);
    else if (hides_cuda_runtime(binary))
        emit_blind_spot(emitter, "%s may have a static CUDA runtime, which is stripped and not probed",
                        file->path);
    else if (has_unjudged_heap(binary))
        emit_blind_spot(
            emitter, "%s has %s, whose layout is not known, so stray writes in its heap are not looked for",
            file->path, binary->allocator->name);
}

static void report_file_once(struct tracer *tracer, struct module_file *file)
{
    if (file->is_reported)
        return;
    file->is_reported = true;
    pools_note_file(tracer, file);
    note_blind_spot_of_file(&tracer->emitter, file);
}

static void report_files(struct tracer *tracer, struct tracee *tracee, struct image_update *update)
{
    if (!tracee_has_probes(tracer, tracee))
        return;
    vec_each(file, &update->image.unreadable)
        report_file_once(tracer, *file);
    if (update->may_probe)
        vec_each(module, &tracee->examined.image.parts)
            report_file_once(tracer, module->file);
}

/* A program that never allocates never trips a probe, and so has no image. It is covered if its own file has
 * an allocator, or has a loader that would have brought one. */
static bool is_idle_program_covered(const struct tracer *tracer, const struct tracee *tracee)
{
    vec_each(entry, &tracer->modules.all) {
        const struct module_file *file = *entry;
        bool is_program = file->status.st_ino == tracee->program_inode && file->binary;
        if (is_program && (file->allocator || file->binary->file->interpreter))
            return true;
    }
    return false;
}

static bool has_probed_allocator(const struct tracer *tracer, const struct tracee *tracee)
{
    vec_each(module, &tracee->examined.image.parts)
        if (module->file->allocator && module->file->is_probed)
            return true;
    return !tracee->examined.image.is_listed && is_idle_program_covered(tracer, tracee);
}

/* Such a file has a blind spot of its own, which gives the true reason. */
static bool has_unfollowed_allocator(const struct tracee *tracee)
{
    vec_each(module, &tracee->examined.image.parts) {
        const struct binary *binary = module->file->binary;
        if (binary && binary->has_unknown_malloc && module->file->is_reported)
            return true;
    }
    return false;
}

static void check_program(struct tracer *tracer, struct tracee *tracee)
{
    /* A shortage of descriptors has a blind spot of its own, and would explain this one. */
    if (!tracee_has_heap_probes(tracer, tracee) || tracee->is_launcher || descriptor_shortages())
        return;
    if (has_probed_allocator(tracer, tracee) || has_unfollowed_allocator(tracee))
        return;
    const char *advice = tracer_lacks_pauses(tracer)
                             ? ". This kernel cannot pause an exec, so give a static program to `run` itself"
                             : "";
    emit_blind_spot(&tracer->emitter,
                    "no allocator was probed in %s; if it is static and stripped, trace a copy that "
                    "keeps its symbols%s",
                    tracee->name, advice);
}

static struct attach_failure check_at_attach(struct tracer *tracer, struct tracee *tracee)
{
    check_program(tracer, tracee);
    return (struct attach_failure){0};
}

/* The tracee still has the program that is being replaced. */
static void check_at_exec(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    (void)record, (void)size;
    check_program(tracer, tracee);
}

static const struct activity coverage_activity = {
    .id = ACTIVITY_COVERAGE,
    .on_record = {[HW_EXEC] = check_at_exec},
    .attach = check_at_attach,
    .image_updated = report_files,
    .process_ends = check_program,
    .detach = check_program,
};

void coverage_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &coverage_activity);
}
