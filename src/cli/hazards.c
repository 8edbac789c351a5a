#include "cli/hazards.h"

#include <string.h>

#include "base/text.h"
#include "cli/options.h"
#include "target/processes.h"
#include "trace/tracing.h"

#define NAMES_SHOWN 4

struct checkup {
    const struct text_report *report;
    const struct catalog *catalog;
    const struct process *process;
    size_t hazards;
};

PRINTF_LIKE(2, 3) static void put_hazard(struct checkup *checkup, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    text_put(checkup->report, STYLE_WARNING, "  hazard  ");
    text_put(checkup->report, STYLE_PLAIN, "%s", text);
    text_end_line(checkup->report);
    checkup->hazards++;
    free(text);
}

static void list_module(const struct checkup *checkup, char **list, size_t *count, uint32_t module)
{
    if (++*count <= NAMES_SHOWN)
        text_append(list, "%s%s", *list ? ", " : "", catalog_module_name(checkup->catalog, module));
    else if (*count == NAMES_SHOWN + 1)
        text_append(list, ", ...");
}

/* "malloc, free: glibc; new, delete: tcmalloc", or NULL. */
static char *describe(const struct module_bindings *bindings)
{
    static const char *const names[BOUND_FUNCTIONS] = {"malloc", "free", "new", "delete"};
    char *text = NULL;
    const char *previous = NULL;
    for (size_t i = 0; i < BOUND_FUNCTIONS; i++) {
        const char *target = bindings->targets[i];
        if (!target)
            continue;
        if (previous && strcmp(previous, target) != 0)
            text_append(&text, ": %s; %s", previous, names[i]);
        else
            text_append(&text, "%s%s", previous ? ", " : "", names[i]);
        previous = target;
    }
    if (previous)
        text_append(&text, ": %s", previous);
    return text;
}

/* Modules that are bound alike share a line. */
static void put_bindings(const struct checkup *checkup, const bindings_vec *all)
{
    string_vec descriptions = {0};
    vec_each(bindings, all)
        vec_push(&descriptions, describe(bindings));
    for (size_t first = 0; first < descriptions.count; first++) {
        char *description = descriptions.items[first], *modules = NULL;
        size_t count = 0;
        for (size_t i = first; description && i < descriptions.count; i++) {
            if (!descriptions.items[i] || strcmp(descriptions.items[i], description) != 0)
                continue;
            list_module(checkup, &modules, &count, all->items[i].module);
            if (i != first) {
                free(descriptions.items[i]);
                descriptions.items[i] = NULL;
            }
        }
        if (count) {
            text_put(checkup->report, STYLE_PLAIN, "  bound   %s (%zu module%s: %s)", description, count,
                     text_plural(count), modules);
            text_end_line(checkup->report);
        }
        free(modules);
    }
    string_vec_free(&descriptions);
}

static void check_agreement(struct checkup *checkup, const bindings_vec *all)
{
    const char *first = NULL;
    uint32_t first_module = 0;
    vec_each(bindings, all) {
        for (size_t i = 0; i < BOUND_FUNCTIONS; i++) {
            const char *target = bindings->targets[i];
            /* An allocator's library is bound to itself whether or not anybody uses it. */
            if (!target || catalog_module(checkup->catalog, bindings->module)->flags & MODULE_ALLOCATOR)
                continue;
            if (first && strcmp(first, target) != 0) {
                put_hazard(
                    checkup,
                    "%s uses %s but %s uses %s. A block that passes between them is freed by the wrong "
                    "allocator: preload one allocator, or do without the second.",
                    catalog_module_name(checkup->catalog, first_module), first,
                    catalog_module_name(checkup->catalog, bindings->module), target);
                return;
            }
            first_module = first ? first_module : bindings->module;
            first = target;
        }
    }
}

static void check_copies(struct checkup *checkup, uint32_t flags, const char *what, const char *consequence)
{
    char *modules = NULL;
    size_t count = 0;
    vec_each(mapping, &checkup->process->space->mappings) {
        uint32_t has =
            mapping->is_later_part ? 0 : catalog_module(checkup->catalog, mapping->module)->flags & flags;
        if (has)
            list_module(checkup, &modules, &count, mapping->module);
        if (has & (MODULE_GNU_OPENMP | MODULE_LLVM_OPENMP) && count <= NAMES_SHOWN)
            text_append(&modules, has & MODULE_LLVM_OPENMP ? " (LLVM's)" : " (GNU's)");
    }
    if (count > 1)
        put_hazard(checkup, "There are %zu %s: %s. %s", count, what, modules, consequence);
    free(modules);
}

static void check_forking(struct checkup *checkup)
{
    struct process_status status = {0};
    process_read_status(checkup->process->pid, &status);
    if (status.threads > 1)
        put_hazard(checkup,
                   "It has %u threads, so a forked child may inherit a held lock or a pool without workers. "
                   "Use posix_spawn, or Python's `spawn` start method.",
                   status.threads);
    if (checkup->process->cuda.pid || checkup->process->space->module_flags & MODULE_CUDA_DRIVER)
        put_hazard(checkup,
                   "The CUDA driver is loaded. Once it is initialized, a forked child cannot use it.");
}

static int check(const struct text_report *report, struct tracer *tracer, const struct model *model,
                 uint32_t pid)
{
    struct checkup checkup = {report, model->catalog, model_find_process(model, pid), 0};
    bindings_vec bindings = tracer_read_bindings(tracer, pid);
    text_put(report, STYLE_STRONG, "%s, process %u", catalog_text(model->catalog, checkup.process->name),
             pid);
    text_end_line(report);
    put_bindings(&checkup, &bindings);
    check_agreement(&checkup, &bindings);
    check_copies(&checkup, MODULE_HAS_LIBSTDCXX, "copies of libstdc++",
                 "C++ objects must not pass between them.");
    check_copies(&checkup, MODULE_GNU_OPENMP | MODULE_LLVM_OPENMP, "OpenMP runtimes",
                 "Each starts a pool of its own; link to one.");
    check_forking(&checkup);
    text_put(report, STYLE_PLAIN,
             "%zu hazard%s. A function that a module has not called yet is not bound, and not shown.",
             checkup.hazards, text_plural(checkup.hazards));
    text_end_line(report);
    vec_free(&bindings);
    return EXIT_CLEAN;
}

int hazards_report(const struct text_report *report, uint32_t pid)
{
    struct catalog *catalog = catalog_new();
    struct model *model = model_new(catalog);
    struct tracer *tracer = tracer_open(&(struct tracer_options){.mode = KERNEL_SNAPSHOTS}, model,
                                        (struct event_sink){model_take, model});
    int status = tracer && tracer_observe_family(tracer, pid) && model_find_process(model, pid)
                     ? check(report, tracer, model, pid)
                     : EXIT_TOOL_FAILED;
    tracer_close(tracer);
    model_free(model);
    catalog_free(catalog);
    return status;
}
