#include "output/suppressions.h"

#include <string.h>

#include "base/files.h"
#include "base/text.h"
#include "model/stack.h"

char *suppressions_take_line(void *context, char *line)
{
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
    return file_read_lines(path, suppressions_take_line, suppressions);
}

void suppressions_free(suppression_vec *suppressions)
{
    vec_each(suppression, suppressions)
        free(suppression->pattern);
    vec_free(suppressions);
}

static bool matches(const struct suppression *suppression, struct catalog *catalog,
                    const struct finding *finding)
{
    if (suppression->kind != FINDING_KINDS && suppression->kind != finding->kind)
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
    vec_each(suppression, suppressions)
        if (!(is_any && suppression->has_matched) && matches(suppression, catalog, finding))
            is_any = suppression->has_matched = true;
    return is_any;
}

string_vec suppressions_unused(const suppression_vec *suppressions)
{
    string_vec lines = {0};
    vec_each(suppression, suppressions) {
        const char *kind = suppression->kind == FINDING_KINDS ? "*" : finding_kinds[suppression->kind].name;
        if (!suppression->has_matched)
            vec_push(&lines, must_format("%s:%s", kind, suppression->pattern));
    }
    return lines;
}
