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
    vec_push((suppression_vec *)context, (struct suppression){(enum finding_kind)kind, must_copy(pattern)});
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

bool suppressions_match(const suppression_vec *suppressions, struct catalog *catalog,
                        const struct finding *finding)
{
    vec_each(suppression, suppressions) {
        if (suppression->kind != FINDING_KINDS && suppression->kind != finding->kind)
            continue;
        for (size_t role = 0; role < STACK_ROLES; role++)
            if (stack_matches(catalog, finding->stacks[role].stack, suppression->pattern))
                return true;
        vec_each(thread, &finding->blocked)
            if (stack_matches(catalog, thread->stack, suppression->pattern))
                return true;
    }
    return false;
}
