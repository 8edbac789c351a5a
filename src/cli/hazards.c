#include "cli/hazards.h"

#include <string.h>

#include "base/text.h"
#include "target/processes.h"
#include "trace/tracing.h"

#define NAMES_SHOWN 4
#define OPENMP_RUNTIMES (MODULE_GNU_OPENMP | MODULE_LLVM_OPENMP)

struct process_check {
    const struct text_report *report;
    const struct catalog *catalog;
    const struct process *process;
    size_t hazards; /* shown so far */
};

/* The names of the first few modules of some kind, and how many there are in all. */
struct module_list {
    char *names; /* from malloc; NULL while there is none */
    size_t count;
};

PRINTF_LIKE(2, 3) static void put_hazard(struct process_check *check, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    text_put(check->report, STYLE_WARNING, "  hazard  ");
    text_put(check->report, STYLE_PLAIN, "%s", text);
    text_end_line(check->report);
    check->hazards++;
    free(text);
}

/* `remark` follows the name. */
static void list_module(struct module_list *list, const struct catalog *catalog, uint32_t module,
                        const char *remark)
{
    const char *separator = list->count ? ", " : "";
    list->count++;
    if (list->count <= NAMES_SHOWN)
        text_append(&list->names, "%s%s%s", separator, catalog_module_name(catalog, module), remark);
    else if (list->count == NAMES_SHOWN + 1)
        text_append(&list->names, ", ...");
}

/* Such as "malloc, free: glibc; new, delete: tcmalloc". From malloc, or NULL if none of them is bound. */
static char *describe_bindings(const struct module_bindings *bindings)
{
    static const char *const functions[BOUND_FUNCTIONS] = {"malloc", "free", "new", "delete"};
    char *text = NULL;
    const char *previous = NULL;
    for (size_t i = 0; i < BOUND_FUNCTIONS; i++) {
        const char *allocator = bindings->targets[i];
        if (!allocator)
            continue;
        if (!previous)
            text_append(&text, "%s", functions[i]);
        else if (!strcmp(previous, allocator))
            text_append(&text, ", %s", functions[i]);
        else
            text_append(&text, ": %s; %s", previous, functions[i]);
        previous = allocator;
    }
    if (previous)
        text_append(&text, ": %s", previous);
    return text;
}

/* The modules that are bound alike. They share a line. */
struct binding_group {
    char *description;
    struct module_list modules;
};

typedef VEC(struct binding_group) binding_group_vec;

/* Takes the description. The group is good until the next call. */
static struct binding_group *find_or_add_group(binding_group_vec *groups, char *description)
{
    vec_each(group, groups) {
        if (!strcmp(group->description, description)) {
            free(description);
            return group;
        }
    }
    vec_push(groups, (struct binding_group){.description = description});
    return &groups->items[groups->count - 1];
}

static void put_bindings(const struct process_check *check, const bindings_vec *all)
{
    binding_group_vec groups = {0};
    vec_each(bindings, all) {
        char *description = describe_bindings(bindings);
        if (description)
            list_module(&find_or_add_group(&groups, description)->modules, check->catalog, bindings->module,
                        "");
    }
    vec_each(group, &groups) {
        text_put(check->report, STYLE_PLAIN, "  bound   %s (%zu module%s: %s)", group->description,
                 group->modules.count, text_plural(group->modules.count), group->modules.names);
        text_end_line(check->report);
        free(group->description);
        free(group->modules.names);
    }
    vec_free(&groups);
}

/* Shows the first binding that differs from the very first. */
static void check_for_mixed_allocators(struct process_check *check, const bindings_vec *all)
{
    const char *first_allocator = NULL;
    uint32_t first_module = 0;
    vec_each(bindings, all) {
        /* An allocator's library is bound to itself whether or not anybody uses it. */
        if (catalog_module(check->catalog, bindings->module)->flags & MODULE_ALLOCATOR)
            continue;
        for (size_t i = 0; i < BOUND_FUNCTIONS; i++) {
            const char *allocator = bindings->targets[i];
            if (!allocator)
                continue;
            if (!first_allocator) {
                first_allocator = allocator;
                first_module = bindings->module;
            } else if (strcmp(first_allocator, allocator) != 0) {
                put_hazard(
                    check,
                    "%s uses %s but %s uses %s. A block that passes between them is freed by the wrong "
                    "allocator: preload one allocator, or do without the second.",
                    catalog_module_name(check->catalog, first_module), first_allocator,
                    catalog_module_name(check->catalog, bindings->module), allocator);
                return;
            }
        }
    }
}

/* The name of an OpenMP runtime's file does not always tell whose it is. */
static const char *remark_on_runtime(uint32_t flags)
{
    if (flags & MODULE_LLVM_OPENMP)
        return " (LLVM's)";
    if (flags & MODULE_GNU_OPENMP)
        return " (GNU's)";
    return "";
}

/* It is a hazard if several modules have any of these flags. */
static void check_for_copies(struct process_check *check, uint32_t flags, const char *what,
                             const char *consequence)
{
    struct module_list copies = {0};
    vec_each(mapping, &check->process->space->mappings) {
        if (mapping->is_later_part)
            continue;
        uint32_t matching = catalog_module(check->catalog, mapping->module)->flags & flags;
        if (matching)
            list_module(&copies, check->catalog, mapping->module, remark_on_runtime(matching));
    }
    if (copies.count > 1)
        put_hazard(check, "There are %zu %s: %s. %s", copies.count, what, copies.names, consequence);
    free(copies.names);
}

static void check_for_unsafe_fork(struct process_check *check)
{
    struct process_status status = {0};
    process_read_status(check->process->pid, &status);
    if (status.threads > 1)
        put_hazard(check,
                   "It has %u threads, so a forked child may inherit a held lock or a pool without workers. "
                   "Use posix_spawn, or Python's `spawn` start method.",
                   status.threads);
    bool has_cuda_driver = check->process->space->module_flags & MODULE_CUDA_DRIVER;
    if (has_cuda_driver || check->process->cuda.pid)
        put_hazard(check, "The CUDA driver is loaded. Once it is initialized, a forked child cannot use it.");
}

static void check_process(const struct text_report *report, struct tracer *tracer,
                          const struct catalog *catalog, const struct process *process)
{
    struct process_check check = {.report = report, .catalog = catalog, .process = process};
    bindings_vec bindings = tracer_read_bindings(tracer, process->pid);
    text_put(report, STYLE_STRONG, "%s, process %u", catalog_text(catalog, process->name), process->pid);
    text_end_line(report);
    put_bindings(&check, &bindings);
    check_for_mixed_allocators(&check, &bindings);
    check_for_copies(&check, MODULE_HAS_LIBSTDCXX, "copies of libstdc++",
                     "C++ objects must not pass between them.");
    check_for_copies(&check, OPENMP_RUNTIMES, "OpenMP runtimes",
                     "Each starts a pool of its own; link to one.");
    check_for_unsafe_fork(&check);
    text_put(report, STYLE_PLAIN,
             "%zu hazard%s. A function that a module has not called yet is not bound, and not shown.",
             check.hazards, text_plural(check.hazards));
    text_end_line(report);
    vec_free(&bindings);
}

bool hazards_report(const struct text_report *report, uint32_t pid)
{
    /* No detector is needed, so the events go straight into a model. */
    struct catalog *catalog = catalog_new();
    struct model *model = model_new(catalog);
    struct tracer *tracer = tracer_open(&(struct tracer_options){.plan = PLAN_INSPECT}, model,
                                        (struct event_sink){model_take, model});
    bool is_observed = tracer && tracer_observe_family(tracer, pid);
    const struct process *process = is_observed ? model_find_process(model, pid) : NULL;
    bool is_found = process != NULL;
    if (is_found)
        check_process(report, tracer, catalog, process);
    tracer_close(tracer);
    model_free(model);
    catalog_free(catalog);
    return is_found;
}
