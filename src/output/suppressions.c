#include "output/suppressions.h"

#include <string.h>

#include "base/caller.h"
#include "base/text.h"
#include "model/stack.h"

#define SIGNATURE_FRAMES 4
#define SIGNATURE_PYTHON_FRAMES 2

char *suppressions_take_line(void *context, char *line, size_t number)
{
    (void)number;
    char *colon = strchr(line, ':');
    if (!colon)
        return must_copy("expected kind:pattern, such as leak:libfoo.so");
    *colon = 0;
    const char *name = text_trim(line), *pattern = text_trim_comment(colon + 1);
    size_t kind = 0;
    while (kind < FINDING_KINDS && strcasecmp(name, finding_kinds[kind].name) != 0)
        kind++;
    if (kind == FINDING_KINDS && strcmp(name, "*") != 0) {
        char *problem = must_format("`%.40s` is no kind of finding; use *", name);
        for (kind = 0; kind < FINDING_KINDS; kind++)
            text_append(&problem, ", %s", finding_kinds[kind].name);
        return problem;
    }
    if (!*pattern)
        return must_copy("the pattern is empty; write * to match everything");
    vec_push((suppression_vec *)context,
             (struct suppression){(enum finding_kind)kind, must_copy(pattern), false});
    return NULL;
}

bool suppressions_read(const char *path, suppression_vec *suppressions)
{
    return caller_read_lines(path, suppressions_take_line, suppressions);
}

static char *line_of(const struct suppression *suppression)
{
    return must_format("%s:%s",
                       suppression->kind == FINDING_KINDS ? "*" : finding_kinds[suppression->kind].name,
                       suppression->pattern);
}

void suppressions_free(suppression_vec *suppressions)
{
    vec_each(suppression, suppressions)
        free(suppression->pattern);
    vec_free(suppressions);
}

/* Names alone, so that it outlasts a rebuild and an edit further up the file. From malloc. */
static char *signature_of(struct catalog *catalog, const struct finding *finding)
{
    uint32_t stack = finding->stacks[STACK_MAIN].stack || !finding->blocked.count
                         ? finding->stacks[STACK_MAIN].stack
                         : finding->blocked.items[0].stack;
    char *names = NULL;
    for (size_t native = 0, python = 0; (stack = stack_skip_runtime(catalog, stack));
         stack = stack_caller(catalog, stack)) {
        const struct frame *frame = stack_frame(catalog, stack);
        bool is_python = frame->roles & FRAME_PYTHON;
        if (is_python ? python++ >= SIGNATURE_PYTHON_FRAMES
                      : python || !frame->module || stack_module_flags(catalog, stack) & MODULE_INTERPRETER ||
                            native++ >= SIGNATURE_FRAMES)
            continue;
        size_t count;
        const struct symbol *symbols = catalog_symbols(catalog, stack_frame_id(catalog, stack), &count);
        bool is_named = count && symbols[count - 1].function;
        text_append(&names, "%s%s", names ? " < " : "",
                    is_named
                        ? function_short_name(catalog, catalog_text(catalog, symbols[count - 1].function))
                        : catalog_module_name(catalog, frame->module));
    }
    char *signature = text_printable(names ? text_trim(names) : "nowhere");
    for (char *comment = signature; (comment = strchr(comment, '#'));)
        *comment = '?';
    free(names);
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
        char *signature = (*finding)->is_suppressed ? NULL : signature_of(catalog, *finding);
        if (signature)
            vec_push(&lines, must_format("%s:=%s", finding_kinds[(*finding)->kind].name, signature));
        free(signature);
    }
    vec_sort(&lines, compare_strings);
    fputs("# Accepted findings, for heapwarden --suppressions. After = come the innermost functions of a "
          "stack.\n",
          out);
    vec_each(line, &lines)
        if (line == lines.items || strcmp(line[-1], *line) != 0)
            fprintf(out, "%s\n", *line);
    string_vec_free(&lines);
}

static bool matches(const struct suppression *suppression, struct catalog *catalog,
                    const struct finding *finding, const char *signature)
{
    if (suppression->kind != FINDING_KINDS && suppression->kind != finding->kind)
        return false;
    if (*suppression->pattern == '=' && !strcmp(suppression->pattern + 1, signature))
        return true;
    if (*suppression->pattern == '=' && strchr(suppression->pattern, '<'))
        return false;
    for (size_t role = 0; role < STACK_ROLES; role++)
        if (stack_matches(catalog, finding->stacks[role].stack, suppression->pattern))
            return true;
    vec_each(thread, &finding->blocked)
        if (stack_matches(catalog, thread->stack, suppression->pattern))
            return true;
    return false;
}

bool suppressions_match(suppression_vec *suppressions, struct catalog *catalog, const struct finding *finding)
{
    bool is_any = false;
    char *signature = suppressions->count ? signature_of(catalog, finding) : NULL;
    vec_each(suppression, suppressions)
        if (!(is_any && suppression->has_matched) && matches(suppression, catalog, finding, signature))
            is_any = suppression->has_matched = true;
    free(signature);
    return is_any;
}

string_vec suppressions_unused(const suppression_vec *suppressions)
{
    string_vec lines = {0};
    vec_each(suppression, suppressions)
        if (!suppression->has_matched)
            vec_push(&lines, line_of(suppression));
    return lines;
}
