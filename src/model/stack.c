#include "model/stack.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

/* These mark the runtime's functions even where it is linked into the program. */
#define RUNTIME_ROLES                                                                                        \
    (FRAME_SIGNAL | FRAME_ALLOCATOR | FRAME_NEW | FRAME_THROW | FRAME_ABORT | FRAME_FORK | FRAME_ONCE |      \
     FRAME_GUARD | FRAME_MUTEX | FRAME_RWLOCK | FRAME_CONDITION | FRAME_SEMAPHORE | FRAME_LIBC_LOCK |        \
     FRAME_LOCK_LIBRARY | FRAME_SPAWN | FRAME_LIBC | FRAME_POOL | FRAME_REMARK)
#define SENTENCE_NAME_LENGTH_LIMIT 40

bool is_runtime_code(uint32_t module_flags, uint32_t roles)
{
    return module_flags & MODULE_RUNTIME || roles & RUNTIME_ROLES;
}

static bool is_runtime(const struct catalog *catalog, uint32_t stack)
{
    return is_runtime_code(stack_module_flags(catalog, stack), stack_frame(catalog, stack)->roles);
}

uint32_t stack_find_role(const struct catalog *catalog, uint32_t stack, uint32_t roles)
{
    while (stack && !(stack_frame(catalog, stack)->roles & roles))
        stack = stack_caller(catalog, stack);
    return stack;
}

uint32_t stack_skip_role(const struct catalog *catalog, uint32_t stack, uint32_t roles)
{
    uint32_t rest = stack;
    for (; stack; stack = stack_caller(catalog, stack))
        if (stack_frame(catalog, stack)->roles & roles)
            rest = stack_caller(catalog, stack);
    return rest;
}

uint32_t stack_skip_remark(const struct catalog *catalog, uint32_t stack)
{
    return stack_frame(catalog, stack)->roles & FRAME_REMARK ? stack_caller(catalog, stack) : stack;
}

uint32_t stack_skip_runtime(const struct catalog *catalog, uint32_t stack)
{
    while (stack && is_runtime(catalog, stack))
        stack = stack_caller(catalog, stack);
    return stack;
}

uint32_t stack_outermost_module(const struct catalog *catalog, uint32_t stack)
{
    uint32_t module = 0;
    for (; stack; stack = stack_caller(catalog, stack))
        if (!is_runtime(catalog, stack) && stack_frame(catalog, stack)->module)
            module = stack_frame(catalog, stack)->module;
    return module;
}

/* Extends the hash of a stack by one place in the code, which is a text and a number. */
static uint64_t hash_place(const struct catalog *catalog, uint64_t hash, uint32_t text, uint64_t number)
{
    return hash_combine(hash ^ hash_string(catalog_text(catalog, text)), number);
}

uint64_t stack_fingerprint(struct catalog *catalog, uint32_t stack, size_t depth)
{
    uint64_t hash = 0;
    for (; stack && depth > 0; stack = stack_caller(catalog, stack)) {
        const struct frame *frame = stack_frame(catalog, stack);
        /* The call that a worker works for is not found every time. */
        if (frame->roles & FRAME_WORKER)
            break;
        if (is_runtime(catalog, stack))
            continue;
        const struct module *module = catalog_module(catalog, frame->module);
        /* Generated code has no fixed address, and the interpreter takes other paths as it warms up. */
        bool is_same_in_each_run = frame->module && !(module->flags & MODULE_INTERPRETER);
        if (frame->roles & FRAME_PYTHON) {
            size_t count;
            const struct symbol *symbol =
                catalog_known_symbols(catalog, stack_frame_id(catalog, stack), &count);
            hash = hash_place(catalog, hash, symbol->function, symbol->line);
            depth--;
        } else if (is_same_in_each_run) {
            hash = hash_place(catalog, hash, module->identity, frame->offset);
            depth--;
        }
    }
    return hash;
}

uint64_t stack_identity(struct catalog *catalog, uint32_t stack)
{
    uint64_t hash = 0;
    for (; stack; stack = stack_caller(catalog, stack)) {
        const struct frame *frame = stack_frame(catalog, stack);
        bool is_generated_code = !frame->module && !(frame->roles & FRAME_PYTHON);
        if (!is_generated_code && !is_runtime(catalog, stack))
            hash = hash_place(catalog, hash, catalog_module(catalog, frame->module)->identity, frame->offset);
    }
    return hash;
}

bool stack_has_python_file(const struct catalog *catalog, uint32_t stack, const char *path_ending)
{
    for (; stack; stack = stack_caller(catalog, stack)) {
        if (!(stack_frame(catalog, stack)->roles & FRAME_PYTHON))
            continue;
        size_t count;
        const struct symbol *symbol = catalog_known_symbols(catalog, stack_frame_id(catalog, stack), &count);
        if (count && text_ends_with(catalog_text(catalog, symbol->file), path_ending))
            return true;
    }
    return false;
}

static const char *address_name(struct catalog *catalog, uint32_t id)
{
    const struct frame *frame = catalog_frame(catalog, id);
    uint64_t address = frame->offset - 1;
    if (!frame->module)
        return catalog_keep_text(catalog, must_format("0x%" PRIx64, address));
    const char *module = catalog_module_name(catalog, frame->module);
    return catalog_keep_text(catalog, must_format("%s+0x%" PRIx64, module, address));
}

const char *frame_name(struct catalog *catalog, uint32_t frame)
{
    size_t count;
    const struct symbol *symbols = catalog_symbols(catalog, frame, &count);
    if (count && symbols[count - 1].function)
        return catalog_text(catalog, symbols[count - 1].function);
    return address_name(catalog, frame);
}

/* Ends the name at the parenthesis that matches its last one. */
static void cut_parameters(char *name)
{
    int depth = 0;
    for (char *at = strrchr(name, ')'); at && at > name; at--) {
        if (*at == ')')
            depth++;
        else if (*at == '(')
            depth--;
        if (depth == 0) {
            *at = '\0';
            return;
        }
    }
}

/* Only a function template's name starts with its return type, as in "std::pair<int, int> f<int>". The type
 * ends at the last space outside brackets that has template arguments after it. The search stops at
 * "operator", after which spaces and brackets are part of the name. */
static void cut_return_type(char *name)
{
    const char *start = name;
    int depth = 0;
    for (const char *at = name; *at && !text_starts_with(at, "operator"); at++) {
        if (*at == '<' || *at == '(')
            depth++;
        else if (*at == '>' || *at == ')')
            depth--;
        else if (*at == ' ' && depth == 0 && strchr(at, '<'))
            start = at + 1;
    }
    memmove(name, start, strlen(start) + 1);
}

const char *function_short_name(struct catalog *catalog, const char *function)
{
    char *name = text_shorten_templates(function, SENTENCE_NAME_LENGTH_LIMIT);
    cut_parameters(name);
    cut_return_type(name);
    return catalog_keep_text(catalog, name);
}

uint32_t stack_from_culprit(const struct catalog *catalog, uint32_t stack)
{
    uint32_t caller = stack_skip_runtime(catalog, stack);
    if (!caller)
        return stack_skip_remark(catalog, stack);
    if (stack_module_flags(catalog, caller) & MODULE_INTERPRETER) {
        uint32_t python_caller = stack_find_role(catalog, caller, FRAME_PYTHON);
        if (python_caller)
            return python_caller;
    }
    return caller;
}

void frame_append_lines(struct catalog *catalog, uint32_t id, stack_lines *lines)
{
    size_t count;
    const struct symbol *symbols = catalog_symbols(catalog, id, &count);
    const struct frame *frame = catalog_frame(catalog, id);
    for (size_t i = 0; i < MAX(count, 1); i++) {
        struct symbol symbol = count ? symbols[i] : (struct symbol){0};
        struct stack_line line = {
            .function = symbol.function ? catalog_text(catalog, symbol.function) : address_name(catalog, id),
            .module = catalog_module_path(catalog, frame->module),
            .file = catalog_text(catalog, symbol.file),
            .line = symbol.line,
            .frame = id,
            .roles = frame->roles,
            .module_flags = catalog_module(catalog, frame->module)->flags,
            .offset = frame->offset - 1,
            .is_inlined = i + 1 < count,
            .is_named = symbol.function != 0,
        };
        vec_push(lines, line);
    }
}

stack_lines stack_expand(struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = {0};
    for (; stack; stack = stack_caller(catalog, stack))
        frame_append_lines(catalog, stack_frame_id(catalog, stack), &lines);
    return lines;
}

bool stack_line_matches(const struct stack_line *line, const char *pattern)
{
    return text_matches(line->function, pattern) || text_matches(line->module, pattern) ||
           text_matches(line->file, pattern);
}

/* Whether the pattern has the form `file:number`, and one of the lines is that place. */
static bool has_source_line(const stack_lines *lines, const char *pattern)
{
    const char *colon = strrchr(pattern, ':');
    long number;
    if (!colon || !text_parse_integer(colon + 1, 1, INT32_MAX, &number))
        return false;
    char *file = must_format("%.*s", (int)(colon - pattern), pattern);
    bool is_found = false;
    vec_each(line, lines)
        if (line->line == number && text_matches(line->file, file))
            is_found = true;
    free(file);
    return is_found;
}

bool stack_matches(struct catalog *catalog, uint32_t stack, const char *pattern)
{
    stack_lines lines = stack_expand(catalog, stack);
    bool is_found = has_source_line(&lines, pattern);
    vec_each(line, &lines)
        if (stack_line_matches(line, pattern))
            is_found = true;
    vec_free(&lines);
    return is_found;
}

/* The next three take an id in `from`, and return the id of the same thing in `to`. */
static uint32_t copy_text(struct catalog *to, const struct catalog *from, uint32_t text)
{
    return catalog_add_text(to, catalog_text(from, text));
}

static uint32_t copy_module(struct catalog *to, const struct catalog *from, uint32_t id)
{
    if (!id)
        return 0;
    const struct module *module = catalog_module(from, id);
    return catalog_add_module(to, catalog_text(from, module->path), catalog_text(from, module->identity),
                              module->flags);
}

static uint32_t copy_frame(struct catalog *to, const struct catalog *from, uint32_t id)
{
    const struct frame *frame = catalog_frame(from, id);
    uint32_t copy = catalog_add_frame(to, copy_module(to, from, frame->module), frame->offset, frame->roles);
    if (!frame->is_resolved || catalog_frame(to, copy)->is_resolved)
        return copy;
    size_t count;
    const struct symbol *symbols = catalog_known_symbols(from, id, &count);
    VEC(struct symbol) copies = {0};
    for (size_t i = 0; i < count; i++)
        vec_push(&copies, (struct symbol){.function = copy_text(to, from, symbols[i].function),
                                          .file = copy_text(to, from, symbols[i].file),
                                          .line = symbols[i].line});
    catalog_set_symbols(to, copy, copies.items, copies.count);
    vec_free(&copies);
    return copy;
}

uint32_t stack_copy(struct catalog *to, const struct catalog *from, uint32_t stack)
{
    u32_vec frames = {0};
    for (; stack; stack = stack_caller(from, stack))
        vec_push(&frames, copy_frame(to, from, stack_frame_id(from, stack)));
    stack = catalog_add_stack(to, frames.items, frames.count);
    vec_free(&frames);
    return stack;
}
