#include "model/origin.h"

#include <assert.h>

#include "base/text.h"

static bool matches_any(const char *path, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_matches(path, patterns[i]))
            return true;
    return false;
}

static bool is_installed_path(const char *path)
{
    static const char *const places[] = {"/site-packages/",
                                         "/dist-packages/",
                                         "/lib/python3.*/",
                                         "/lib64/python3.*/",
                                         "^/usr/lib",
                                         "^/usr/local/lib",
                                         "^/usr/local/cuda",
                                         "^/usr/bin/",
                                         "^/usr/sbin/",
                                         "^/lib",
                                         "^/bin/",
                                         "^/sbin/",
                                         "^/nix/store/",
                                         "/libcudart.so",
                                         "/libffi.so",
                                         "/libffi-",
                                         "^<frozen ",
                                         "^[",
                                         "^<__array_function__ internals>"};
    return matches_any(path, places, COUNT_OF(places));
}

static bool is_installed_source(const char *path)
{
    static const char *const places[] = {"^/usr/include/",     "^/usr/lib/",         "/include/c++/",
                                         "/site-packages/",    "/dist-packages/",    "/include/python3",
                                         "/pybind11/",         "/nanobind/",         "^/rustc/",
                                         "/.cargo/registry/",  "^library/core/src/", "^library/std/src/",
                                         "^library/alloc/src/"};
    return matches_any(path, places, COUNT_OF(places));
}

/* Whether a loaded Python interpreter is installed under the prefix, which is the start of `path`. */
static bool is_prefix_of_interpreter(const struct catalog *catalog, const char *path, size_t prefix_length)
{
    vec_each(module, &catalog->modules) {
        const char *interpreter = catalog_text(catalog, module->path);
        if (!(module->flags & MODULE_INTERPRETER) || strncmp(interpreter, path, prefix_length) != 0)
            continue;
        const char *rest = interpreter + prefix_length;
        if (text_starts_with(rest, "/bin/python") || text_starts_with(rest, "/lib/libpython"))
            return true;
    }
    return false;
}

/* PREFIX/bin/python3 and PREFIX/lib/libpython3.so have their libraries in PREFIX/lib, as in conda, and
 * launchers in PREFIX/bin. */
static bool is_installed_with_interpreter(const struct catalog *catalog, const char *path)
{
    for (const char *rest = strchr(path, '/'); rest; rest = strchr(rest + 1, '/')) {
        bool may_follow_prefix = text_starts_with(rest, "/lib/") || text_starts_with(rest, "/bin/");
        if (may_follow_prefix && is_prefix_of_interpreter(catalog, path, (size_t)(rest - path)))
            return true;
    }
    return false;
}

/* The values in the catalog's `own_files` and `own_frames`. */
enum ownership {
    OWNERSHIP_UNKNOWN,
    OWNERSHIP_INSTALLED,
    OWNERSHIP_OWN,
};

static bool lies_among_installed(const struct catalog *catalog, const char *path)
{
    return !*path || is_installed_path(path) || is_installed_with_interpreter(catalog, path);
}

/* `path` must be a text of the catalog, because the answer is cached by its address. */
static bool is_own_file(struct catalog *catalog, const char *path, bool is_known_as_installed)
{
    struct map_entry *known = map_put(&catalog->own_files, (uintptr_t)path);
    if (known->value == OWNERSHIP_UNKNOWN) {
        bool is_installed = is_known_as_installed || lies_among_installed(catalog, path);
        known->value = is_installed ? OWNERSHIP_INSTALLED : OWNERSHIP_OWN;
    }
    return known->value == OWNERSHIP_OWN;
}

/* A first test that needs no symbols, so that those of most libraries are never read. */
static bool may_be_own(struct catalog *catalog, const char *module, uint32_t module_flags, uint32_t roles)
{
    if (catalog->own_patterns.count || roles & FRAME_PYTHON)
        return true;
    if (is_runtime_code(module_flags, roles))
        return false;
    return is_own_file(catalog, module, module_flags & (MODULE_INTERPRETER | MODULE_CUDA_DRIVER));
}

bool frame_is_in_own_file(struct catalog *catalog, uint32_t id)
{
    const struct frame *frame = catalog_frame(catalog, id);
    if (frame->roles & FRAME_PYTHON) {
        size_t count;
        const struct symbol *symbol = catalog_known_symbols(catalog, id, &count);
        return count &&
               is_own_file(catalog, catalog_text(catalog, symbol->file), /*is_known_as_installed=*/false);
    }
    uint32_t flags = catalog_module(catalog, frame->module)->flags;
    return !is_runtime_code(flags, frame->roles) &&
           is_own_file(catalog, catalog_module_path(catalog, frame->module),
                       flags & (MODULE_INTERPRETER | MODULE_CUDA_DRIVER));
}

static bool matches_own_pattern(const struct catalog *catalog, const struct stack_line *line)
{
    vec_each(pattern, &catalog->own_patterns)
        if (stack_line_matches(line, *pattern))
            return true;
    return false;
}

/* Go's runtime, and the wrappers that cgo generates around each call into C. */
static bool is_go_support(const struct stack_line *line)
{
    static const char *const functions[] = {"._Cfunc_", "._C2func_", "._cgo_", "^_cgo_", "^crosscall"};
    bool is_go_source = text_ends_with(line->file, ".go") || text_ends_with(line->file, ".s");
    if (is_go_source && text_starts_with(line->function, "runtime."))
        return true;
    return line->roles & FRAME_STACK_SWITCH || matches_any(line->function, functions, COUNT_OF(functions));
}

/* Templates, inline functions and the start-up code are in the user's binary, but the user did not write
 * them. */
static bool is_compiled_in_from_library(const struct stack_line *line)
{
    if (is_installed_source(line->file) || strcmp(line->function, "_start") == 0 || is_go_support(line))
        return true;
    return text_starts_with(line->function, "std::") || text_starts_with(line->function, "__gnu_cxx::");
}

bool line_is_own(struct catalog *catalog, const struct stack_line *line)
{
    if (catalog->own_patterns.count)
        return matches_own_pattern(catalog, line) && !is_runtime_code(0, line->roles);
    if (line->roles & FRAME_PYTHON)
        return is_own_file(catalog, line->file, /*is_known_as_installed=*/false);
    return may_be_own(catalog, line->module, line->module_flags, line->roles) &&
           !is_compiled_in_from_library(line);
}

/* Looks only at the stack's first frame, which has several lines where functions are inlined. Returns whether
 * one is own code, and sets `own` to the innermost such. */
static bool find_own_line(struct catalog *catalog, uint32_t stack, struct stack_line *own)
{
    const struct frame *frame = stack_frame(catalog, stack);
    if (!may_be_own(catalog, catalog_module_path(catalog, frame->module), stack_module_flags(catalog, stack),
                    frame->roles))
        return false;
    stack_lines lines = {0};
    frame_append_lines(catalog, stack_frame_id(catalog, stack), &lines);
    bool is_found = false;
    vec_each(line, &lines) {
        if (line_is_own(catalog, line)) {
            *own = *line;
            is_found = true;
            break;
        }
    }
    vec_free(&lines);
    return is_found;
}

static bool starts_in_own_code(struct catalog *catalog, uint32_t stack)
{
    uint32_t *known = u32_vec_slot(&catalog->own_frames, stack_frame_id(catalog, stack));
    if (*known == OWNERSHIP_UNKNOWN) {
        struct stack_line line;
        *known = find_own_line(catalog, stack, &line) ? OWNERSHIP_OWN : OWNERSHIP_INSTALLED;
    }
    return *known == OWNERSHIP_OWN;
}

uint32_t stack_from_own_code(struct catalog *catalog, uint32_t stack)
{
    while (stack && !starts_in_own_code(catalog, stack))
        stack = stack_caller(catalog, stack);
    return stack;
}

bool module_is_python_glue(const struct catalog *catalog, uint32_t module)
{
    static const char *const ffi_modules[] = {"^libffi", "^_ctypes.", "^_cffi_backend."};
    if (catalog_module(catalog, module)->flags & MODULE_INTERPRETER)
        return true;
    return matches_any(catalog_module_name(catalog, module), ffi_modules, COUNT_OF(ffi_modules));
}

/* A decorator's function stands between the user's call and the function that the user has named. */
static bool is_python_decorator(const char *function)
{
    static const char *const names[] = {"^wrapper$",  "^wrapped$",          "^inner$",
                                        "^_wrapper$", "^decorate_context$", "^public_api$"};
    /* From Python 3.11 on, the name is a qualified one. */
    const char *last_dot = strrchr(function, '.');
    return matches_any(last_dot ? last_dot + 1 : function, names, COUNT_OF(names));
}

bool line_is_public(const struct catalog *catalog, const struct stack_line *line)
{
    if (line->roles & FRAME_PYTHON)
        return !is_python_decorator(line->function);
    if (!line->is_named || line->roles & FRAME_REMARK)
        return false;
    if (module_is_python_glue(catalog, catalog_frame(catalog, line->frame)->module))
        return false;
    return !is_runtime_code(line->module_flags, line->roles) || line->function[0] != '_';
}

static const char *short_name_of_frame(struct catalog *catalog, uint32_t stack)
{
    return function_short_name(catalog, frame_name(catalog, stack_frame_id(catalog, stack)));
}

/* Returns the line of the function that holds the stack's first frame, not of one that is inlined into it. */
static struct stack_line outermost_line_of_frame(struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = {0};
    frame_append_lines(catalog, stack_frame_id(catalog, stack), &lines);
    struct stack_line line = lines.items[lines.count - 1];
    vec_free(&lines);
    return line;
}

/* Returns the name by which a user knows the frame's function, or NULL for one that they would not know. */
static const char *public_name(struct catalog *catalog, uint32_t stack)
{
    /* This test comes first, so that the interpreter's symbols need not be read. */
    if (module_is_python_glue(catalog, stack_frame(catalog, stack)->module))
        return NULL;
    struct stack_line line = outermost_line_of_frame(catalog, stack);
    if (!line_is_public(catalog, &line))
        return NULL;
    const char *name = short_name_of_frame(catalog, stack);
    /* This is the function of importlib that an import statement calls. */
    if (strcmp(name, "_find_and_load") == 0)
        return "import";
    return name;
}

/* Returns the outermost public function that `caller`, which is a tail of the stack, has called; or NULL. */
static const char *name_library_function(struct catalog *catalog, uint32_t stack, uint32_t caller)
{
    u32_vec callees = {0};
    for (; stack != caller; stack = stack_caller(catalog, stack)) {
        assert(stack != 0);
        vec_push(&callees, stack);
    }
    const char *name = NULL;
    for (size_t i = callees.count; i > 0 && !name; i--)
        name = public_name(catalog, callees.items[i - 1]);
    vec_free(&callees);
    return name;
}

struct stack_line stack_origin_line(struct catalog *catalog, uint32_t stack)
{
    struct stack_line line = {0};
    if (!stack)
        return line;
    uint32_t own = stack_from_own_code(catalog, stack);
    if (own && find_own_line(catalog, own, &line))
        return line;
    return outermost_line_of_frame(catalog, stack_from_culprit(catalog, stack));
}

struct origin stack_origin(struct catalog *catalog, uint32_t stack)
{
    uint32_t own = stack_from_own_code(catalog, stack);
    uint32_t origin = own ? own : stack_from_culprit(catalog, stack);
    return (struct origin){.line = stack_origin_line(catalog, stack),
                           .is_own = own != 0,
                           .library_function = name_library_function(catalog, stack, origin)};
}

const char *stack_culprit_function(struct catalog *catalog, uint32_t stack)
{
    if (!stack)
        return "unknown code";
    uint32_t innermost = stack_from_culprit(catalog, stack);
    uint32_t own = stack_from_own_code(catalog, innermost);
    return short_name_of_frame(catalog, own ? own : innermost);
}

const char *stack_culprit(struct catalog *catalog, uint32_t stack)
{
    const char *name = stack_culprit_function(catalog, stack);
    uint32_t innermost = stack_from_culprit(catalog, stack);
    uint32_t own = stack_from_own_code(catalog, innermost);
    if (!own)
        return name;
    const char *called = name_library_function(catalog, innermost, own);
    if (!called)
        return name;
    return catalog_keep_text(catalog, must_format("%s (through %s)", name, called));
}

const char *origin_describe(struct catalog *catalog, const struct origin *origin)
{
    const struct stack_line *line = &origin->line;
    if (!line->function)
        return "(no stack was taken)";
    const char *name = function_short_name(catalog, line->function);
    if (*line->file && line->line)
        return catalog_keep_text(catalog,
                                 must_format("%s:%u in %s", text_basename(line->file), line->line, name));
    if (line->is_named && *line->module)
        return catalog_keep_text(catalog, must_format("%s in %s", name, text_basename(line->module)));
    return name;
}
