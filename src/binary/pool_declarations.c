#include "binary/pool_declarations.h"

#include <assert.h>
#include <strings.h>

#include "arch/registers.h"
#include "base/caller.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_FUNCTIONS 256
#define MAX_SYMBOL 400
/* A module's rows go to the parsing helper as one text, which is no longer than a path. */
#define MAX_SYMBOLS_PER_POOL 3000
/* What a row has besides its symbol is no longer than this. */
#define ROW_OVERHEAD 16
#define SPACES " \t"
#define IGNORED_ARGUMENT '_'

/* The functions that read a part of a line return what is wrong with it, from malloc, or else NULL. `rest` is
 * strtok_r()'s position in that line. */
struct declaration_reader {
    pool_function_vec *functions;
    const char *path;
    /* Of the latest `pool` line. The names are NULL before the first. */
    char *pool, *module;
    size_t symbol_bytes;
};

/* A word that can start the line of a function, with the letters of the arguments that it takes. */
static const struct function_kind {
    const char *name;
    enum hw_role role;
    const char *needed, *allowed;
} function_kinds[] = {
    {"alloc", HW_ROLE_POOL_ALLOC, "s", "_scao"},
    {"realloc", HW_ROLE_POOL_REALLOC, "s", "_pscao"},
    {"free", HW_ROLE_POOL_FREE, "p", "_psa"},
    {"reset", HW_ROLE_UNSEEN, "", "_"},
};

static const struct argument_kind {
    const char *name;
    char letter;
} argument_kinds[] = {
    {"_", IGNORED_ARGUMENT}, {"size", 's'},    {"count", 'c'},
    {"alignment", 'a'},      {"pointer", 'p'}, {"result", 'o'},
};

static const struct function_kind *find_function_kind(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(function_kinds); i++)
        if (!strcasecmp(name, function_kinds[i].name))
            return &function_kinds[i];
    return NULL;
}

static const struct argument_kind *find_argument_kind(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(argument_kinds); i++)
        if (!strcasecmp(name, argument_kinds[i].name))
            return &argument_kinds[i];
    return NULL;
}

static const char *name_of_letter(char letter)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(argument_kinds) && argument_kinds[i].letter != letter)
        i++;
    assert(argument_kinds[i].letter == letter);
    return argument_kinds[i].name;
}

/* Appends the letter for `word` to `letters`, which is zeroed beyond its end. */
static char *add_argument(const struct function_kind *function, const char *word, char *letters)
{
    const struct argument_kind *argument = find_argument_kind(word);
    size_t count = strlen(letters);
    if (!argument)
        return must_format("`%.40s` is no kind of argument; use size, count, alignment, pointer, result or _",
                           word);
    if (count == ARGUMENT_REGISTERS)
        return must_format("only the first %d arguments can be read", ARGUMENT_REGISTERS);
    if (!strchr(function->allowed, argument->letter))
        return must_format("`%s` takes no %s; write _ for an argument that does not matter", function->name,
                           argument->name);
    if (argument->letter != IGNORED_ARGUMENT && strchr(letters, argument->letter))
        return must_format("only one argument can be the %s", argument->name);
    letters[count] = argument->letter;
    return NULL;
}

static char *check_needed_arguments(const struct function_kind *function, const char *letters)
{
    bool has_pointer = strchr(letters, 'p');
    bool has_result = strchr(letters, 'o');
    if (function->role == HW_ROLE_POOL_REALLOC && has_pointer == has_result)
        return must_copy("`realloc` needs either a pointer, or a result that has the old pointer at first");
    for (const char *needed = function->needed; *needed; needed++)
        if (!strchr(letters, *needed))
            return must_format(
                "`%s` needs to know which argument is the %s; list them after the symbol, such as `_ %s`",
                function->name, name_of_letter(*needed), name_of_letter(*needed));
    return NULL;
}

static char *read_arguments(char **rest, const struct function_kind *function, char *letters)
{
    for (;;) {
        const char *word = strtok_r(NULL, SPACES ",", rest);
        if (!word)
            return check_needed_arguments(function, letters);
        char *problem = add_argument(function, word, letters);
        if (problem)
            return problem;
    }
}

static char *begin_pool(struct declaration_reader *reader, char **rest)
{
    const char *name = strtok_r(NULL, SPACES, rest);
    const char *module = strtok_r(NULL, SPACES, rest);
    if (!module || strtok_r(NULL, SPACES, rest))
        return must_copy("expected `pool NAME MODULE`, such as `pool frames libvideo.so`");
    free(reader->pool);
    free(reader->module);
    reader->pool = must_copy(name);
    reader->module = must_copy(module);
    reader->symbol_bytes = 0;
    return NULL;
}

static char *add_function(struct declaration_reader *reader, const struct function_kind *kind, char **rest,
                          size_t line_number)
{
    if (!reader->pool)
        return must_copy("this function belongs to no pool; put a line `pool NAME MODULE` before it");
    const char *symbol = strtok_r(NULL, SPACES, rest);
    if (!symbol || strpbrk(symbol, ":("))
        return must_copy("expected a symbol as `nm` prints it, which for C++ is the mangled name");
    reader->symbol_bytes += strlen(symbol) + ROW_OVERHEAD;
    if (strlen(symbol) > MAX_SYMBOL || reader->symbol_bytes > MAX_SYMBOLS_PER_POOL ||
        reader->functions->count >= MAX_FUNCTIONS)
        return must_format(
            "too much is declared; the limits are %d functions, and %d bytes of symbols for a pool",
            MAX_FUNCTIONS, MAX_SYMBOLS_PER_POOL);
    struct pool_function function = {.role = kind->role};
    char *problem = read_arguments(rest, kind, function.arguments);
    if (problem)
        return problem;
    function.pool = must_copy(reader->pool);
    function.module = must_copy(reader->module);
    function.symbol = must_copy(symbol);
    function.place = must_format("%s:%zu", reader->path, line_number);
    vec_push(reader->functions, function);
    return NULL;
}

static char *take_line(void *context, char *line, size_t number)
{
    struct declaration_reader *reader = context;
    char *rest;
    const char *word = strtok_r(text_trim_comment(line), SPACES, &rest);
    if (!strcasecmp(word, "pool"))
        return begin_pool(reader, &rest);
    const struct function_kind *kind = find_function_kind(word);
    if (!kind)
        return must_format("`%.40s` is no kind of line; use pool, alloc, realloc, free or reset", word);
    return add_function(reader, kind, &rest, number);
}

bool pool_declarations_read(const char *path, pool_function_vec *functions)
{
    struct declaration_reader reader = {functions, .path = path};
    size_t before = functions->count;
    bool ok = caller_read_lines(path, take_line, &reader);
    if (ok && functions->count == before)
        log_error("%s declares no function; write `pool NAME MODULE`, and under it lines such as `alloc "
                  "SYMBOL size`",
                  path);
    free(reader.pool);
    free(reader.module);
    return ok && functions->count > before;
}

void pool_declarations_free(pool_function_vec *functions)
{
    vec_each(function, functions) {
        free(function->pool);
        free(function->module);
        free(function->symbol);
        free(function->place);
    }
    vec_free(functions);
}

/* A pattern with a slash may match the whole path. */
static bool is_for_file(const struct pool_function *function, const char *path)
{
    if (text_matches(text_basename(path), function->module))
        return true;
    return strchr(function->module, '/') && text_matches(path, function->module);
}

char *pool_declarations_for(const pool_function_vec *functions, const char *path)
{
    char *rows = NULL;
    for (size_t i = 0; functions && i < functions->count; i++) {
        const struct pool_function *function = &functions->items[i];
        if (!is_for_file(function, path))
            continue;
        const char *letters = *function->arguments ? function->arguments : "_";
        text_append(&rows, "%zu %d %s %s\n", i + 1, function->role, letters, function->symbol);
    }
    return rows;
}
