#include "output/text/text_stack.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"
#include "output/source_text.h"

#define NAME_LENGTH_LIMIT 100
#define INNERMOST_KEPT 3
#define PLACES_PER_FOLD 3
#define LINES_PER_STACK 10
#define LINES_WITHOUT_ORIGIN 3
#define CALLERS_NAMED 3
#define ENTRY_INDENT "              "

/* A long name loses its template arguments and then, if that is not enough, its parameters. From malloc. */
static char *name_to_show(const struct text_report *report, const char *function)
{
    char *name = text_shorten_templates(function, NAME_LENGTH_LIMIT);
    char *parameters = strchr(name, '(');
    bool has_name_before_parameters = parameters && parameters != name;
    if (strlen(name) > NAME_LENGTH_LIMIT && has_name_before_parameters && !report->has_full_stacks)
        *parameters = 0;
    return name;
}

static void put_line(const struct text_report *report, const struct stack_line *line, size_t number)
{
    char *name = name_to_show(report, line->function);
    bool is_runtime = is_runtime_code(line->module_flags, line->roles);
    text_put(report, STYLE_FAINT, "    #%-2zu ", number);
    text_put(report, is_runtime ? STYLE_PLAIN : STYLE_STRONG, "%s", name);
    if (*line->file)
        text_put(report, STYLE_PLAIN, " %s:%u", line->file, line->line);
    if (line->roles & FRAME_PYTHON)
        text_put(report, STYLE_FAINT, " (Python)");
    else if (line->is_inlined)
        text_put(report, STYLE_FAINT, " (inlined)");
    else if (line->is_named && !(line->roles & FRAME_REMARK))
        text_put(report, STYLE_FAINT, " (%s+0x%" PRIx64 ")", text_basename(line->module), line->offset);
    if (line->roles & FRAME_SIGNAL)
        text_put(report, STYLE_FAINT, " (a signal came here)");
    else if (line->roles & FRAME_GUESSED)
        text_put(report, STYLE_FAINT, " (guessed)");
    text_end_line(report);
    free(name);
}

/* The directory or file right below site-packages or the standard library. From malloc, or NULL. */
static char *python_package_of(const char *file)
{
    /* The last is followed by the rest of a version, and then by the slash. */
    static const char *const roots[] = {"/site-packages/", "/dist-packages/", "/lib/python3."};
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        const char *root = strstr(file, roots[i]);
        if (!root)
            continue;
        const char *last_of_root = root + strlen(roots[i]) - 1;
        const char *slash = strchr(last_of_root, '/');
        if (slash)
            return must_format("%.*s", (int)strcspn(slash + 1, "/"), slash + 1);
    }
    return NULL;
}

/* What a fold calls the place of a line: its module, or for Python its package. From malloc. */
static char *place_of(const struct stack_line *line)
{
    if (line->roles & FRAME_WORKER)
        return must_copy("the thread that waited");
    if (!(line->roles & FRAME_PYTHON))
        return must_copy(*line->module ? text_basename(line->module) : "generated code");
    char *package = python_package_of(line->file);
    if (package)
        return package;
    return must_copy(text_starts_with(line->file, "<frozen importlib") ? "importlib"
                                                                       : text_basename(line->file));
}

/* Takes the place. */
static void add_place_once(string_vec *places, char *place)
{
    vec_each(known, places) {
        if (!strcmp(*known, place)) {
            free(place);
            return;
        }
    }
    vec_push(places, place);
}

/* One line for `count` lines, the first of which has this number. */
static void put_fold(const struct text_report *report, const struct stack_line *const *run, size_t count,
                     size_t number)
{
    /* One place more than is named tells that there are further ones. */
    string_vec places = {0};
    for (size_t i = 0; i < count && places.count <= PLACES_PER_FOLD; i++)
        add_place_once(&places, place_of(run[i]));
    text_put(report, STYLE_FAINT, "    #%-2zu ... %zu frames in ", number, count);
    for (size_t i = 0; i < places.count; i++) {
        const char *place = i < PLACES_PER_FOLD ? places.items[i] : "...";
        text_put(report, STYLE_FAINT, "%s%s", i ? ", " : "", place);
    }
    text_end_line(report);
    string_vec_free(&places);
}

typedef VEC(const struct stack_line *) line_list;

static bool is_of_interpreter(const struct stack_line *line)
{
    return line->module_flags & MODULE_INTERPRETER;
}

/* Whether it is the function that ends the process or the interpreter. */
static bool is_ending(const struct stack_line *line)
{
    return line->roles & FRAME_ENDING && !line->is_inlined;
}

/* Python frames say better than the interpreter's own what it was doing, so those are left out. The innermost
 * line always stays. If that is the interpreter's and there is no code of the user's to point at, a
 * few stay. */
static line_list leave_out_interpreter(const stack_lines *lines, bool has_own_code)
{
    line_list chosen = {0};
    bool is_in_interpreter = lines->count && is_of_interpreter(&lines->items[0]);
    size_t always_kept = is_in_interpreter && !has_own_code ? INNERMOST_KEPT : 1;
    for (size_t i = 0; i < lines->count; i++)
        if (i < always_kept || !is_of_interpreter(&lines->items[i]) || is_ending(&lines->items[i]))
            vec_push(&chosen, &lines->items[i]);
    return chosen;
}

static line_list choose_lines(const struct text_report *report, struct catalog *catalog,
                              const stack_lines *lines, bool has_python, bool folds)
{
    line_list chosen = {0};
    if (has_python && !report->has_full_stacks) {
        chosen = leave_out_interpreter(lines, folds);
    } else {
        vec_each(line, lines)
            vec_push(&chosen, line);
    }
    /* What lies beyond the user's outermost frame only starts the thread, unless it ends the process. */
    for (; folds && chosen.count; chosen.count--) {
        const struct stack_line *last = chosen.items[chosen.count - 1];
        if (line_is_own(catalog, last) || is_ending(last))
            break;
    }
    return chosen;
}

static bool is_of_libc(const struct stack_line *line)
{
    return line->module_flags & (MODULE_LIBC | MODULE_LOADER) || line->roles & FRAME_LIBC;
}

/* Whether the line is the public function by which other code has entered libc, as pthread_exit may be. */
static bool is_entry_of_libc(const struct catalog *catalog, const line_list *lines, size_t at)
{
    bool has_other_caller = at + 1 < lines->count && !is_of_libc(lines->items[at + 1]);
    return has_other_caller && is_of_libc(lines->items[at]) && line_is_public(catalog, lines->items[at]);
}

/* Whether the line is the outermost public one before the next of the user's own. */
static bool is_called_by_own_code(struct catalog *catalog, const line_list *lines, size_t at)
{
    if (!line_is_public(catalog, lines->items[at]))
        return false;
    for (at++; at < lines->count; at++) {
        if (line_is_own(catalog, lines->items[at]))
            return true;
        if (line_is_public(catalog, lines->items[at]))
            return false;
    }
    return false;
}

/* The innermost line says what the thread was doing, except inside libc, whose entry says that better. A tail
 * call can hide that entry, as in sem_wait. But every wait ends in a futex, so that line tells nothing. */
static bool is_telling_innermost(const struct catalog *catalog, const line_list *lines)
{
    if (is_of_libc(lines->items[0]) && strstr(lines->items[0]->function, "futex"))
        return false;
    for (size_t at = 0; at < lines->count && is_of_libc(lines->items[at]); at++)
        if (is_entry_of_libc(catalog, lines, at))
            return false;
    return true;
}

/* Whether the line explains something, and so stays out of a fold. */
static bool is_kept(struct catalog *catalog, const line_list *lines, size_t at)
{
    const struct stack_line *line = lines->items[at];
    if (line_is_own(catalog, line) || is_ending(line) || (at == 0 && is_telling_innermost(catalog, lines)))
        return true;
    return is_entry_of_libc(catalog, lines, at) || is_called_by_own_code(catalog, lines, at);
}

/* How many lines in a row, from `first` on, may be folded. */
static size_t count_foldable_lines(struct catalog *catalog, const line_list *lines, size_t first)
{
    size_t end = first;
    while (end < lines->count && !is_kept(catalog, lines, end))
        end++;
    return end - first;
}

void text_put_stack(const struct text_report *report, struct catalog *catalog, uint32_t stack, size_t limit)
{
    stack_lines lines = stack_expand(catalog, stack_skip_remark(catalog, stack));
    bool has_python = stack_find_role(catalog, stack, FRAME_PYTHON);
    /* Without code of the user's own, folding would leave nothing. */
    bool folds = !report->has_full_stacks && stack_from_own_code(catalog, stack);
    line_list chosen = choose_lines(report, catalog, &lines, has_python, folds);
    if (report->has_full_stacks)
        limit = SIZE_MAX;
    size_t at = 0;
    for (size_t shown = 0; at < chosen.count && shown < limit;) {
        size_t number = (size_t)(chosen.items[at] - lines.items);
        size_t run = folds ? count_foldable_lines(catalog, &chosen, at) : 0;
        transcript_note_frame(report->transcript, stack);
        if (run > 1)
            put_fold(report, chosen.items + at, run, number);
        else
            put_line(report, chosen.items[at], number);
        /* A library's lines count as one together, so that they do not push the user's own out. */
        bool is_own = !folds || line_is_own(catalog, chosen.items[at]);
        at += MAX(run, 1);
        shown += is_own || (at < chosen.count && line_is_own(catalog, chosen.items[at]));
    }
    assert(at <= chosen.count);
    if (at < chosen.count) {
        transcript_note_frame(report->transcript, stack);
        text_put_line(report, STYLE_FAINT, "        and %zu more; --full-stacks shows all",
                      chosen.count - at);
    }
    vec_free(&chosen);
    vec_free(&lines);
}

void text_put_origin_rest(const struct text_report *report, const struct catalog *catalog,
                          const struct origin *origin)
{
    char *source = origin->is_own ? source_text_of(catalog, report->pid, &origin->line) : NULL;
    if (origin->library_function)
        text_put(report, STYLE_PLAIN, ", calling %s", origin->library_function);
    if (source)
        text_put(report, STYLE_HINT, ":  %s", source);
    text_end_line(report);
    free(source);
}

/* The origin may be only a wrapper of the user's own, such as xmalloc, so its callers are named too. */
static void put_own_callers(const struct text_report *report, struct catalog *catalog, uint32_t stack)
{
    stack_lines lines = stack_expand(catalog, stack_from_own_code(catalog, stack));
    bool is_past_origin = false;
    size_t named = 0;
    for (size_t i = 0; i < lines.count && named < CALLERS_NAMED; i++) {
        if (!line_is_own(catalog, &lines.items[i]))
            continue;
        if (is_past_origin) {
            struct origin caller = {.line = lines.items[i]};
            text_put(report, STYLE_FAINT, "%s%s", named ? " < " : ENTRY_INDENT "reached most from ",
                     origin_describe(catalog, &caller));
            named++;
        }
        is_past_origin = true;
    }
    if (named)
        text_end_line(report);
    vec_free(&lines);
}

/* The allocator's frames are the same in every entry, so the stack starts beyond them. */
static void put_stack_of_entry(const struct text_report *report, struct catalog *catalog, uint32_t stack)
{
    uint32_t start =
        report->has_full_stacks ? stack_skip_runtime(catalog, stack) : stack_from_culprit(catalog, stack);
    size_t limit = report->grouping == GROUP_BY_STACK ? LINES_PER_STACK : LINES_WITHOUT_ORIGIN;
    text_put_stack(report, catalog, start ? start : stack, limit);
}

void text_put_entry(const struct text_report *report, struct catalog *catalog, const char *amount,
                    uint32_t stack, const char *note)
{
    /* An entry for a whole function or module has no one line. */
    struct origin origin = {0};
    if (report->grouping == GROUP_BY_LINE || report->grouping == GROUP_BY_STACK)
        origin = stack_origin(catalog, stack);
    transcript_note_entry(report->transcript, stack);
    text_put(report, STYLE_STRONG, "  %10s  %s", amount, entry_title(catalog, report->grouping, stack));
    text_put_origin_rest(report, catalog, &origin);
    if (note)
        text_put_line(report, STYLE_FAINT, ENTRY_INDENT "%s", note);
    if (stack_find_role(catalog, stack, FRAME_WORKER))
        text_put_line(report, STYLE_FAINT,
                      ENTRY_INDENT "includes what a library's worker threads took for this call");
    bool is_stack_asked_for = report->has_full_stacks || report->grouping == GROUP_BY_STACK;
    bool lacks_own_code = origin.line.function && !origin.is_own;
    if (is_stack_asked_for || lacks_own_code)
        put_stack_of_entry(report, catalog, stack);
    else if (origin.is_own)
        put_own_callers(report, catalog, stack);
}
