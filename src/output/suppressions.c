#include "output/suppressions.h"

#include <string.h>

#include "base/caller.h"
#include "base/text.h"
#include "model/stack.h"

#define SIGNATURE_MARK '='
#define SIGNATURE_NATIVE_FRAMES 4
#define SIGNATURE_PYTHON_FRAMES 2

static bool parse_kind(const char *name, enum finding_kind *kind)
{
    for (*kind = 0; *kind < FINDING_KINDS; (*kind)++)
        if (!strcasecmp(name, finding_kinds[*kind].name))
            return true;
    *kind = ANY_FINDING_KIND;
    return !strcmp(name, "*");
}

static char *describe_unknown_kind(const char *name)
{
    char *problem = must_format("`%.40s` is no kind of finding; use *", name);
    for (enum finding_kind kind = 0; kind < FINDING_KINDS; kind++)
        text_append(&problem, ", %s", finding_kinds[kind].name);
    return problem;
}

char *suppressions_take_line(void *context, char *line, size_t number)
{
    suppression_vec *suppressions = context;
    (void)number;
    char *colon = strchr(line, ':');
    if (!colon)
        return must_copy("expected kind:pattern, such as leak:libfoo.so");
    *colon = 0;
    const char *name = text_trim(line), *pattern = text_trim_comment(colon + 1);
    enum finding_kind kind;
    if (!parse_kind(name, &kind))
        return describe_unknown_kind(name);
    if (!*pattern)
        return must_copy("the pattern is empty; write * to match everything");
    vec_push(suppressions, (struct suppression){.kind = kind, .pattern = must_copy(pattern)});
    return NULL;
}

bool suppressions_read(const char *path, suppression_vec *suppressions)
{
    return caller_read_lines(path, suppressions_take_line, suppressions);
}

static char *line_of(const struct suppression *suppression)
{
    const char *kind = suppression->kind == ANY_FINDING_KIND ? "*" : finding_kinds[suppression->kind].name;
    return must_format("%s:%s", kind, suppression->pattern);
}

void suppressions_free(suppression_vec *suppressions)
{
    vec_each(suppression, suppressions)
        free(suppression->pattern);
    vec_free(suppressions);
}

/* A hang may have only the stacks of its threads. */
static uint32_t stack_to_sign(const struct finding *finding)
{
    uint32_t stack = finding->stacks[STACK_MAIN].stack;
    if (!stack && finding->blocked.count)
        return finding->blocked.items[0].stack;
    return stack;
}

/* How many frames a signature has so far. */
struct signature_length {
    size_t native, python;
};

/* A signature has the innermost native frames, and then the innermost Python frames. Native frames of the
 * interpreter, of generated code and of whatever has called Python are left out. Counts the stack's first
 * frame if it belongs. */
static bool take_into_signature(const struct catalog *catalog, uint32_t stack,
                                struct signature_length *length)
{
    const struct frame *frame = stack_frame(catalog, stack);
    if (frame->roles & FRAME_PYTHON)
        return length->python++ < SIGNATURE_PYTHON_FRAMES;
    bool is_interpreter = stack_module_flags(catalog, stack) & MODULE_INTERPRETER;
    if (length->python || !frame->module || is_interpreter)
        return false;
    return length->native++ < SIGNATURE_NATIVE_FRAMES;
}

/* The frame's own function and not one inlined into it, which only debug information would show. Without a
 * symbol its module stands in. */
static const char *name_in_signature(struct catalog *catalog, uint32_t frame)
{
    size_t count;
    const struct symbol *symbols = catalog_symbols(catalog, frame, &count);
    uint32_t function = count ? symbols[count - 1].function : 0;
    if (function)
        return function_short_name(catalog, catalog_text(catalog, function));
    return catalog_module_name(catalog, catalog_frame(catalog, frame)->module);
}

/* It has names alone, so that it outlasts a rebuild and an edit further up the file. From malloc. */
static char *signature_of(struct catalog *catalog, const struct finding *finding)
{
    struct signature_length length = {0};
    char *names = NULL;
    for (uint32_t stack = stack_to_sign(finding); stack; stack = stack_caller(catalog, stack)) {
        uint32_t roles = stack_frame(catalog, stack)->roles;
        /* The call that a worker works for is not found every time. */
        if (roles & FRAME_WORKER)
            break;
        if (!is_runtime_code(stack_module_flags(catalog, stack), roles) &&
            take_into_signature(catalog, stack, &length))
            text_append(&names, "%s%s", names ? " < " : "",
                        name_in_signature(catalog, stack_frame_id(catalog, stack)));
    }
    /* Lost objects from Python's pools have no stack. */
    if (!names && finding->kind == FINDING_LEAK && finding->object_type)
        names = must_format("%s objects", catalog_text(catalog, finding->object_type));
    char *signature = text_printable(names ? text_trim(names) : "nowhere");
    free(names);
    /* In the file, a # could start a comment. */
    for (char *at = signature; *at; at++)
        if (*at == '#')
            *at = '?';
    return signature;
}

void suppressions_write(FILE *out, const suppression_vec *kept, struct catalog *catalog,
                        const struct finding_list *findings)
{
    string_vec lines = {0};
    vec_each(suppression, kept)
        if (suppression->has_matched)
            vec_push(&lines, line_of(suppression));
    vec_each(finding, &findings->in_order) {
        if ((*finding)->is_suppressed)
            continue;
        char *signature = signature_of(catalog, *finding);
        vec_push(&lines,
                 must_format("%s:%c%s", finding_kinds[(*finding)->kind].name, SIGNATURE_MARK, signature));
        free(signature);
    }
    vec_sort(&lines, compare_strings);
    fputs("# Accepted findings, for heapwarden --suppressions. After = come the innermost functions of a "
          "stack.\n",
          out);
    for (size_t i = 0; i < lines.count; i++) {
        bool is_repeat = i > 0 && !strcmp(lines.items[i - 1], lines.items[i]);
        if (!is_repeat)
            fprintf(out, "%s\n", lines.items[i]);
    }
    string_vec_free(&lines);
}

static bool matches_any_frame(const char *pattern, struct catalog *catalog, const struct finding *finding)
{
    for (size_t role = 0; role < STACK_ROLES; role++)
        if (stack_matches(catalog, finding->stacks[role].stack, pattern))
            return true;
    vec_each(thread, &finding->blocked)
        if (stack_matches(catalog, thread->stack, pattern))
            return true;
    vec_each(task, &finding->blocked_tasks.tasks)
        if (stack_matches(catalog, task->stack, pattern))
            return true;
    return false;
}

static bool matches(const struct suppression *suppression, struct catalog *catalog,
                    const struct finding *finding, const char *signature)
{
    const char *pattern = suppression->pattern;
    if (suppression->kind != ANY_FINDING_KIND && suppression->kind != finding->kind)
        return false;
    if (*pattern == SIGNATURE_MARK) {
        if (!strcmp(pattern + 1, signature))
            return true;
        /* With only one name it may also be an ordinary pattern, meant for an `operator==`. */
        if (strchr(pattern, '<'))
            return false;
    }
    return matches_any_frame(pattern, catalog, finding);
}

bool suppressions_match(suppression_vec *suppressions, struct catalog *catalog, const struct finding *finding)
{
    if (!suppressions->count)
        return false;
    bool is_suppressed = false;
    char *signature = signature_of(catalog, finding);
    vec_each(suppression, suppressions) {
        /* After the first match, the only thing left to learn is which other lines are in use. */
        if (is_suppressed && suppression->has_matched)
            continue;
        if (matches(suppression, catalog, finding, signature)) {
            suppression->has_matched = true;
            is_suppressed = true;
        }
    }
    free(signature);
    return is_suppressed;
}

string_vec suppressions_unused(const suppression_vec *suppressions)
{
    string_vec lines = {0};
    vec_each(suppression, suppressions)
        if (!suppression->has_matched)
            vec_push(&lines, line_of(suppression));
    return lines;
}
