#include "model/origin.h"

#include "base/text.h"

static bool has_any(const char *path, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_matches(path, patterns[i]))
            return true;
    return false;
}

static bool is_installed_path(const char *path)
{
    static const char *const places[] = {"/site-packages/",  "/dist-packages/",
                                         "/lib/python3.*/",  "/lib64/python3.*/",
                                         "^/usr/lib",        "^/usr/local/lib",
                                         "^/usr/local/cuda", "^/usr/bin/",
                                         "^/usr/sbin/",      "^/lib",
                                         "^/bin/",           "^/sbin/",
                                         "^/nix/store/",     "/libcudart.so",
                                         "/libffi.so",       "/libffi-",
                                         "^<frozen ",        "^["};
    return has_any(path, places, COUNT_OF(places));
}

static bool is_installed_source(const char *path)
{
    static const char *const places[] = {
        "^/usr/include/",   "^/usr/lib/", "/include/c++/", "/site-packages/", "/dist-packages/",
        "/include/python3", "/pybind11/", "/nanobind/",    "^/rustc/",        "/.cargo/registry/"};
    return has_any(path, places, COUNT_OF(places));
}

/* PREFIX/bin/python3 and PREFIX/lib/libpython3.so have their libraries in PREFIX/lib, as in conda, and
 * launchers in PREFIX/bin. */
static bool is_in_interpreters_prefix(const struct catalog *catalog, const char *path)
{
    for (const char *rest = strchr(path, '/'); rest; rest = strchr(rest + 1, '/')) {
        size_t length = (size_t)(rest - path);
        if (!text_starts_with(rest, "/lib/") && !text_starts_with(rest, "/bin/"))
            continue;
        vec_each(module, &catalog->modules) {
            const char *other = catalog_text(catalog, module->path);
            if (module->flags & MODULE_INTERPRETER && !strncmp(other, path, length) &&
                (text_starts_with(other + length, "/bin/python") ||
                 text_starts_with(other + length, "/lib/libpython")))
                return true;
        }
    }
    return false;
}

enum ownership {
    OWNERSHIP_UNKNOWN,
    OWNERSHIP_INSTALLED,
    OWNERSHIP_OWN,
};

static bool is_own_file(struct catalog *catalog, const char *path, bool is_installed)
{
    struct map_entry *known = map_put(&catalog->own_files, (uintptr_t)path);
    if (known->value == OWNERSHIP_UNKNOWN)
        known->value =
            is_installed || !*path || is_installed_path(path) || is_in_interpreters_prefix(catalog, path)
                ? OWNERSHIP_INSTALLED
                : OWNERSHIP_OWN;
    return known->value == OWNERSHIP_OWN;
}

/* This needs no symbols. A program may have an interpreter linked into it. */
static bool may_be_own(struct catalog *catalog, const char *module, uint32_t module_flags, uint32_t roles)
{
    if (catalog->own_patterns.count || roles & FRAME_PYTHON)
        return true;
    return !is_runtime_code(module_flags, roles) &&
           is_own_file(catalog, module, module_flags & (MODULE_INTERPRETER | MODULE_CUDA_DRIVER));
}

bool line_is_own(struct catalog *catalog, const struct stack_line *line)
{
    vec_each(pattern, &catalog->own_patterns)
        if (text_matches(line->function, *pattern) || text_matches(line->module, *pattern) ||
            text_matches(line->file, *pattern))
            return !is_runtime_code(0, line->roles);
    if (catalog->own_patterns.count)
        return false;
    if (line->roles & FRAME_PYTHON)
        return is_own_file(catalog, line->file, false);
    return may_be_own(catalog, line->module, line->module_flags, line->roles) &&
           !is_installed_source(line->file) && !text_starts_with(line->function, "std::") &&
           !text_starts_with(line->function, "__gnu_cxx::") && strcmp(line->function, "_start") != 0;
}

static bool find_own_line(struct catalog *catalog, uint32_t stack, struct stack_line *own)
{
    const struct frame *frame = stack_frame(catalog, stack);
    if (!may_be_own(catalog, catalog_module_path(catalog, frame->module), stack_module_flags(catalog, stack),
                    frame->roles))
        return false;
    stack_lines lines = {0};
    bool is_found = false;
    frame_append_lines(catalog, stack_frame_id(catalog, stack), &lines);
    for (size_t i = 0; i < lines.count && !is_found; i++)
        if ((is_found = line_is_own(catalog, &lines.items[i])))
            *own = lines.items[i];
    vec_free(&lines);
    return is_found;
}

uint32_t stack_own_frame(struct catalog *catalog, uint32_t stack)
{
    for (struct stack_line line; stack; stack = stack_caller(catalog, stack)) {
        uint32_t frame = stack_frame_id(catalog, stack);
        if (*u32_vec_slot(&catalog->own_frames, frame) == OWNERSHIP_UNKNOWN)
            catalog->own_frames.items[frame] =
                find_own_line(catalog, stack, &line) ? OWNERSHIP_OWN : OWNERSHIP_INSTALLED;
        if (catalog->own_frames.items[frame] == OWNERSHIP_OWN)
            break;
    }
    return stack;
}

static bool is_named(struct catalog *catalog, uint32_t stack)
{
    size_t count;
    const struct symbol *symbols = catalog_symbols(catalog, stack_frame_id(catalog, stack), &count);
    return count && symbols[count - 1].function;
}

static bool is_glue(const struct catalog *catalog, uint32_t stack)
{
    static const char *const modules[] = {"^libffi", "^_ctypes.", "^_cffi_backend."};
    return stack_module_flags(catalog, stack) & MODULE_INTERPRETER ||
           has_any(catalog_module_name(catalog, stack_frame(catalog, stack)->module), modules,
                   COUNT_OF(modules));
}

/* What the code at `own` has called, past the interpreter, FFI glue and libc's internal names. */
static const char *name_library_function(struct catalog *catalog, uint32_t stack, uint32_t own)
{
    u32_vec callees = {0};
    const char *name = NULL;
    for (; stack != own; stack = stack_caller(catalog, stack))
        vec_push(&callees, stack);
    while (callees.count && !name) {
        uint32_t callee = callees.items[--callees.count];
        const struct frame *frame = stack_frame(catalog, callee);
        bool is_runtime = is_runtime_code(stack_module_flags(catalog, callee), frame->roles);
        if (is_glue(catalog, callee) || !is_named(catalog, callee))
            continue;
        name = function_short_name(catalog, frame_name(catalog, stack_frame_id(catalog, callee)));
        name = is_runtime && *name == '_' ? NULL : !strcmp(name, "_find_and_load") ? "import" : name;
    }
    vec_free(&callees);
    return name;
}

struct stack_line stack_origin_line(struct catalog *catalog, uint32_t stack)
{
    struct stack_line line = {0};
    uint32_t own = stack_own_frame(catalog, stack);
    if (stack && !(own && find_own_line(catalog, own, &line))) {
        stack_lines lines = {0};
        frame_append_lines(catalog, stack_frame_id(catalog, stack_culprit_frame(catalog, stack)), &lines);
        line = lines.items[lines.count - 1];
        vec_free(&lines);
    }
    return line;
}

struct origin stack_origin(struct catalog *catalog, uint32_t stack)
{
    uint32_t own = stack_own_frame(catalog, stack);
    return (struct origin){
        stack_origin_line(catalog, stack), own,
        name_library_function(catalog, stack, own ? own : stack_culprit_frame(catalog, stack))};
}

const char *stack_culprit_function(struct catalog *catalog, uint32_t stack)
{
    uint32_t innermost = stack_culprit_frame(catalog, stack), own = stack_own_frame(catalog, innermost);
    return stack ? function_short_name(catalog,
                                       frame_name(catalog, stack_frame_id(catalog, own ? own : innermost)))
                 : "unknown code";
}

const char *stack_culprit(struct catalog *catalog, uint32_t stack)
{
    uint32_t innermost = stack_culprit_frame(catalog, stack), own = stack_own_frame(catalog, innermost);
    const char *name = stack_culprit_function(catalog, stack),
               *called = own ? name_library_function(catalog, innermost, own) : NULL;
    return called ? catalog_keep_text(catalog, must_format("%s (through %s)", name, called)) : name;
}

const char *origin_describe(struct catalog *catalog, const struct origin *origin)
{
    const struct stack_line *line = &origin->line;
    if (!line->function)
        return "(no stack was taken)";
    const char *name = function_short_name(catalog, line->function);
    char *text =
        *line->file && line->line ? must_format("%s:%u in %s", text_basename(line->file), line->line, name)
        : line->is_named && *line->module ? must_format("%s in %s", name, text_basename(line->module))
                                          : must_copy(name);
    return catalog_keep_text(catalog, text);
}
