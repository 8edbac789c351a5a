#include "examine/deaths/symbol_clash.h"

#include "base/text.h"

/* So many calls from one module into another are looked at, from the crash outwards. */
#define CALLS_SEARCHED 2
#define MAX_DEPENDENCIES 64

static struct exported_function export_of(struct modules *modules, struct module_file *file, const char *name)
{
    struct exported_function function = {0};
    if (!file->has_failed_parser)
        function = parser_exported_function(modules->parser, module_file_source(file), name);
    modules_note_failure(modules, file);
    return function;
}

static bool has_file(const module_file_vec *files, const struct module_file *file)
{
    vec_each(known, files)
        if (*known == file)
            return true;
    return false;
}

static struct module_file *find_needed(const struct image *image, const char *name)
{
    vec_each(module, &image->parts) {
        const char *soname = module->file->binary->file->soname;
        if (strcmp(soname ? soname : text_basename(module->file->path), text_basename(name)) == 0)
            return module->file;
    }
    return NULL;
}

/* The caller and all that it needs, in the order in which the loader would search them if they were alone. */
static module_file_vec list_own_scope(const struct image *image, struct module_file *caller)
{
    module_file_vec scope = {0};
    vec_push(&scope, caller);
    for (size_t i = 0; i < scope.count && scope.count < MAX_DEPENDENCIES; i++) {
        const struct elf_file *file = scope.items[i]->binary->file;
        vec_each(name, &file->needed) {
            struct module_file *needed = find_needed(image, *name);
            if (needed && !has_file(&scope, needed))
                vec_push(&scope, needed);
        }
    }
    return scope;
}

/* Replacing a function of libc or of an allocator is done on purpose. The C++ library's templates differ with
 * the compiler's options alone, so they count only in a second copy of that library. */
static bool may_clash(const char *name, const struct module_file *running, const struct module_file *meant)
{
    if (meant->binary->flags & (MODULE_LIBC | MODULE_LOADER | MODULE_ALLOCATOR))
        return false;
    static const char *const standard_prefixes[] = {"_ZSt", "_ZNS", "_ZNKS", "_ZN9__gnu_cxx", "_Zn", "_Zd"};
    for (size_t i = 0; i < COUNT_OF(standard_prefixes); i++)
        if (text_starts_with(name, standard_prefixes[i]))
            return running->binary->flags & meant->binary->flags & MODULE_HAS_LIBSTDCXX;
    return true;
}

static bool describe_clash(struct examined_process *process, const struct walked_frame *caller,
                           const char *name, struct event *clash)
{
    struct examiner *examiner = process->examiner;
    struct module_file *running = caller[-1].file;
    struct exported_function bound = export_of(examiner->modules, running, name);
    if (!bound.address)
        return false;
    module_file_vec scope = list_own_scope(&process->image, caller->file);
    struct module_file *meant = NULL;
    struct exported_function own = {0};
    for (size_t i = 0; i < scope.count && !own.address; i++) {
        meant = scope.items[i];
        own = export_of(examiner->modules, meant, name);
    }
    vec_free(&scope);
    if (!own.address || own.code == bound.code || !may_clash(name, running, meant))
        return false;
    /* A frame's offset is one past its address. */
    uint32_t frames[] = {catalog_add_frame(examiner->catalog, running->id, bound.address + 1, FRAME_DATA),
                         frame_id(examiner, caller)};
    *clash = (struct event){.type = EVENT_SYMBOL_CLASH,
                            .stack = catalog_add_stack(examiner->catalog, frames, COUNT_OF(frames)),
                            .clash.module = meant->id};
    return true;
}

static bool is_call_between_modules(const struct walked_frame *caller)
{
    const struct walked_frame *callee = caller - 1;
    if (!callee->file || !caller->file || callee->file == caller->file)
        return false;
    bool is_into_libc = callee->file->binary->flags & (MODULE_LIBC | MODULE_LOADER);
    bool is_into_allocator = frame_is_allocator(callee) || callee->roles & FRAME_NEW;
    return !is_into_libc && !is_into_allocator && !(caller->roles & (FRAME_GUESSED | FRAME_SIGNAL));
}

bool symbol_clash_find(struct examined_process *process, const frame_vec *frames, struct event *clash)
{
    struct modules *modules = process->examiner->modules;
    size_t calls = 0;
    bool is_found = false;
    for (size_t i = 1; i < frames->count && calls < CALLS_SEARCHED && !is_found; i++) {
        const struct walked_frame *caller = &frames->items[i];
        if (!is_call_between_modules(caller) || caller->file->has_failed_parser)
            continue;
        calls++;
        char *name = parser_linked_call(modules->parser, module_file_source(caller->file), caller->offset);
        modules_note_failure(modules, caller->file);
        is_found = name && describe_clash(process, caller, name, clash);
        free(name);
    }
    return is_found;
}
