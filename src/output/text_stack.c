#include "output/text_stack.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/source_text.h"

#define NAME_LIMIT 100
#define INNERMOST_KEPT 3
#define PLACES_IN_A_FOLD 3
#define LINES_OF_A_STACK 10
#define LINES_WITHOUT_ORIGIN 3
#define CALLERS_NAMED 3

static void put_line(const struct text_report *report, const struct stack_line *line, size_t number)
{
    char *name = text_shorten_templates(line->function, NAME_LIMIT);
    if (strlen(name) > NAME_LIMIT && strchr(name, '(') > name && !report->has_full_stacks)
        *strchr(name, '(') = 0;
    text_put(report, STYLE_FAINT, "    #%-2zu ", number);
    text_put(report, is_runtime_code(line->module_flags, line->roles) ? STYLE_PLAIN : STYLE_STRONG, "%s",
             name);
    if (*line->file)
        text_put(report, STYLE_PLAIN, " %s:%u", line->file, line->line);
    if (line->roles & FRAME_PYTHON)
        text_put(report, STYLE_FAINT, " (Python)");
    else if (line->is_inlined)
        text_put(report, STYLE_FAINT, " (inlined)");
    else if (line->is_named)
        text_put(report, STYLE_FAINT, " (%s+0x%" PRIx64 ")", text_basename(line->module), line->offset);
    if (line->roles & (FRAME_GUESSED | FRAME_SIGNAL))
        text_put(report, STYLE_FAINT, line->roles & FRAME_SIGNAL ? " (a signal came here)" : " (guessed)");
    text_end_line(report);
    free(name);
}

/* Where Python frames say what the interpreter was doing, its own frames say nothing. */
static bool is_folded(const struct stack_line *line, bool has_python)
{
    return has_python && line->module_flags & MODULE_INTERPRETER;
}

/* A Python file by its package, and anything else by its file. From malloc. */
static char *place_of(const struct stack_line *line)
{
    static const char *const roots[] = {"/site-packages/", "/dist-packages/", "/lib/python3."};
    if (!(line->roles & FRAME_PYTHON))
        return must_copy(*line->module ? text_basename(line->module) : "generated code");
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        const char *root = strstr(line->file, roots[i]),
                   *package = root ? strchr(root + strlen(roots[i]) - 1, '/') : NULL;
        if (package)
            return must_format("%.*s", (int)strcspn(package + 1, "/"), package + 1);
    }
    return must_copy(text_starts_with(line->file, "<frozen importlib") ? "importlib"
                                                                       : text_basename(line->file));
}

static void put_fold(const struct text_report *report, const struct stack_line *const *run, size_t count,
                     const struct stack_line *first_of_stack)
{
    string_vec places = {0};
    for (size_t i = 0; i < count && places.count <= PLACES_IN_A_FOLD; i++) {
        char *place = place_of(run[i]);
        bool is_new = true;
        vec_each(known, &places)
            is_new &= strcmp(*known, place) != 0;
        if (is_new)
            vec_push(&places, place);
        else
            free(place);
    }
    text_put(report, STYLE_FAINT, "    #%-2zu ... %zu frames in ", (size_t)(run[0] - first_of_stack), count);
    for (size_t i = 0; i < places.count; i++)
        text_put(report, STYLE_FAINT, "%s%s", i ? ", " : "", i < PLACES_IN_A_FOLD ? places.items[i] : "...");
    text_end_line(report);
    string_vec_free(&places);
}

typedef VEC(const struct stack_line *) line_list;

/* Unless it has crashed right there, the interpreter's own frames go. What only starts a thread goes too. */
static line_list choose_lines(const struct text_report *report, struct catalog *catalog,
                              const stack_lines *lines, bool has_python, bool folds)
{
    line_list chosen = {0};
    size_t kept = lines->count && is_folded(lines->items, has_python) && !folds ? INNERMOST_KEPT : 1;
    vec_each(line, lines)
        if (report->has_full_stacks || line < lines->items + kept || !is_folded(line, has_python))
            vec_push(&chosen, line);
    while (folds && chosen.count && !line_is_own(catalog, chosen.items[chosen.count - 1]))
        chosen.count--;
    return chosen;
}

void text_put_stack(const struct text_report *report, struct catalog *catalog, uint32_t stack, size_t limit)
{
    stack_lines lines = stack_expand(catalog, stack);
    bool folds = !report->has_full_stacks && stack_own_frame(catalog, stack);
    line_list chosen =
        choose_lines(report, catalog, &lines, stack_find_role(catalog, stack, FRAME_PYTHON), folds);
    size_t at = 0;
    for (size_t shown = 0; at < chosen.count && (shown < limit || report->has_full_stacks); shown++) {
        size_t run = 0;
        while (folds && at && at + run < chosen.count && !line_is_own(catalog, chosen.items[at + run]))
            run++;
        if (run > 1)
            put_fold(report, chosen.items + at, run, lines.items);
        else
            put_line(report, chosen.items[at], (size_t)(chosen.items[at] - lines.items));
        at += MAX(run, 1);
    }
    if (at < chosen.count)
        text_put_line(report, STYLE_FAINT, "        and %zu more; --full-stacks shows all",
                      chosen.count - at);
    vec_free(&chosen);
    vec_free(&lines);
}

void text_put_origin_rest(const struct text_report *report, const struct origin *origin)
{
    char *source = origin->is_own ? source_text_of(&origin->line) : NULL;
    if (origin->library_function)
        text_put(report, STYLE_PLAIN, ", calling %s", origin->library_function);
    if (source)
        text_put(report, STYLE_HINT, ":  %s", source);
    text_end_line(report);
    free(source);
}

/* The origin may be a wrapper of the user's own, such as xmalloc. */
static void put_own_callers(const struct text_report *report, struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = stack_expand(catalog, stack_own_frame(catalog, stack));
    size_t seen = 0;
    vec_each(line, &lines)
        if (seen <= CALLERS_NAMED && line_is_own(catalog, line) && seen++)
            text_put(report, STYLE_FAINT, "%s%s", seen == 2 ? "              reached most from " : " < ",
                     origin_describe(catalog, &(struct origin){.line = *line}));
    if (seen > 1)
        text_end_line(report);
    vec_free(&lines);
}

void text_put_entry(const struct text_report *report, struct catalog *catalog, const char *amount,
                    uint32_t stack, const char *note)
{
    struct origin origin = report->grouping == GROUP_BY_LINE || report->grouping == GROUP_BY_STACK
                               ? stack_origin(catalog, stack)
                               : (struct origin){0};
    text_put(report, STYLE_STRONG, "  %10s  %s", amount, entry_title(catalog, report->grouping, stack));
    text_put_origin_rest(report, &origin);
    if (note)
        text_put_line(report, STYLE_FAINT, "              %s", note);
    uint32_t beyond_runtime =
        report->has_full_stacks ? stack_skip_runtime(catalog, stack) : stack_culprit_frame(catalog, stack);
    if (report->has_full_stacks || report->grouping == GROUP_BY_STACK ||
        (origin.line.function && !origin.is_own))
        text_put_stack(report, catalog, beyond_runtime ? beyond_runtime : stack,
                       report->grouping == GROUP_BY_STACK ? LINES_OF_A_STACK : LINES_WITHOUT_ORIGIN);
    else if (origin.is_own)
        put_own_callers(report, catalog, stack);
}
