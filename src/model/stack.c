#include "model/stack.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

#define RUNTIME_ROLES                                                                                        \
    (FRAME_SIGNAL | FRAME_ALLOCATOR | FRAME_NEW | FRAME_THROW | FRAME_ABORT | FRAME_FORK | FRAME_ONCE |      \
     FRAME_GUARD | FRAME_MUTEX | FRAME_RWLOCK | FRAME_CONDITION | FRAME_SEMAPHORE | FRAME_LIBC_LOCK |        \
     FRAME_SPAWN | FRAME_LIBC | FRAME_POOL)
#define SENTENCE_NAME_LIMIT 40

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
    for (uint32_t found; (found = stack_find_role(catalog, stack, roles));)
        stack = stack_caller(catalog, found);
    return stack;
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

uint64_t stack_fingerprint(struct catalog *catalog, uint32_t stack, size_t depth)
{
    uint64_t hash = 0;
    for (; (stack = stack_skip_runtime(catalog, stack)) && depth; stack = stack_caller(catalog, stack)) {
        const struct frame *frame = stack_frame(catalog, stack);
        const struct module *module = catalog_module(catalog, frame->module);
        if (frame->roles & FRAME_PYTHON) {
            size_t count;
            const struct symbol *symbol =
                catalog_known_symbols(catalog, stack_frame_id(catalog, stack), &count);
            hash = hash_combine(hash ^ hash_string(catalog_text(catalog, symbol->function)), symbol->line);
            depth--;
        } else if (frame->module && !(module->flags & MODULE_INTERPRETER)) {
            /* The interpreter takes other paths as it warms up, and generated code has no fixed address. */
            hash = hash_combine(hash ^ hash_string(catalog_text(catalog, module->identity)), frame->offset);
            depth--;
        }
    }
    return hash;
}

uint64_t stack_identity(struct catalog *catalog, uint32_t stack)
{
    uint64_t hash = 0;
    for (; (stack = stack_skip_runtime(catalog, stack)); stack = stack_caller(catalog, stack)) {
        const struct frame *frame = stack_frame(catalog, stack);
        uint32_t file = catalog_module(catalog, frame->module)->identity;
        if (frame->module || frame->roles & FRAME_PYTHON)
            hash = hash_combine(hash ^ hash_string(catalog_text(catalog, file)), frame->offset);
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
    return catalog_keep_text(catalog,
                             must_format("%s%s0x%" PRIx64, catalog_module_name(catalog, frame->module),
                                         frame->module ? "+" : "", frame->offset - 1));
}

const char *frame_name(struct catalog *catalog, uint32_t frame)
{
    size_t count;
    const struct symbol *symbols = catalog_symbols(catalog, frame, &count);
    if (count && symbols[count - 1].function)
        return catalog_text(catalog, symbols[count - 1].function);
    return address_name(catalog, frame);
}

/* Cuts at the parenthesis that matches the last one. */
static void cut_parameters(char *name)
{
    char *at = strrchr(name, ')');
    for (int depth = 0; at && at > name; at--) {
        depth += (*at == ')') - (*at == '(');
        if (!depth) {
            *at = 0;
            return;
        }
    }
}

/* A template's name starts with one. */
static void cut_return_type(char *name)
{
    const char *start = name;
    int depth = 0;
    for (const char *at = name; *at && !text_starts_with(at, "operator"); at++) {
        depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
        start = *at == ' ' && !depth && strchr(at, '<') ? at + 1 : start;
    }
    memmove(name, start, strlen(start) + 1);
}

const char *function_short_name(struct catalog *catalog, const char *function)
{
    char *name = text_shorten_templates(function, SENTENCE_NAME_LIMIT);
    cut_parameters(name);
    cut_return_type(name);
    return catalog_keep_text(catalog, name);
}

uint32_t stack_culprit_frame(const struct catalog *catalog, uint32_t stack)
{
    uint32_t own = stack_skip_runtime(catalog, stack);
    if (own && stack_module_flags(catalog, own) & MODULE_INTERPRETER &&
        stack_find_role(catalog, own, FRAME_PYTHON))
        own = stack_find_role(catalog, own, FRAME_PYTHON);
    return own ? own : stack;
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
            .is_named = symbol.function,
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

bool stack_matches(struct catalog *catalog, uint32_t stack, const char *pattern)
{
    stack_lines lines = stack_expand(catalog, stack);
    bool found = false;
    char *file = must_copy(pattern), *colon = strrchr(file, ':');
    long number = 0;
    if (colon && text_parse_integer(colon + 1, 1, INT32_MAX, &number))
        *colon = 0;
    vec_each(line, &lines)
        found |= number && line->line == number && text_matches(line->file, file);
    free(file);
    vec_each(line, &lines)
        found |= text_matches(line->function, pattern) || text_matches(line->module, pattern) ||
                 text_matches(line->file, pattern);
    vec_free(&lines);
    return found;
}

static uint32_t copy_frame(struct catalog *to, const struct catalog *from, const struct frame *frame)
{
    const struct module *module = catalog_module(from, frame->module);
    uint32_t id = catalog_add_frame(to,
                                    frame->module ? catalog_add_module(to, catalog_text(from, module->path),
                                                                       catalog_text(from, module->identity),
                                                                       module->flags)
                                                  : 0,
                                    frame->offset, frame->roles);
    if (!frame->is_resolved || catalog_frame(to, id)->is_resolved)
        return id;
    VEC(struct symbol) symbols = {0};
    for (size_t i = 0; i < frame->symbol_count; i++) {
        const struct symbol *symbol = &from->symbols.items[frame->first_symbol + i];
        vec_push(&symbols,
                 (struct symbol){catalog_add_text(to, catalog_text(from, symbol->function)),
                                 catalog_add_text(to, catalog_text(from, symbol->file)), symbol->line});
    }
    catalog_set_symbols(to, id, symbols.items, symbols.count);
    vec_free(&symbols);
    return id;
}

uint32_t stack_copy(struct catalog *to, const struct catalog *from, uint32_t stack)
{
    u32_vec frames = {0};
    for (; stack; stack = stack_caller(from, stack))
        vec_push(&frames, copy_frame(to, from, stack_frame(from, stack)));
    stack = catalog_add_stack(to, frames.items, frames.count);
    vec_free(&frames);
    return stack;
}
