#include "binary/pool_declarations.h"

#include <strings.h>

#include "arch/registers.h"
#include "base/caller.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_FUNCTIONS 256
#define MAX_SYMBOL 400
/* A module's rows go to the parsing helper as one text, which is no longer than a path. */
#define MAX_SYMBOLS_OF_A_POOL 3000
#define SPACES " \t"

struct declaration_reader {
    pool_function_vec *functions;
    const char *path;
    char *pool, *module;
    size_t symbol_bytes;
};

static const struct {
    const char *name;
    enum hw_role role;
    const char *needed, *allowed;
} roles[] = {
    {"alloc", HW_ROLE_POOL_ALLOC, "s", "_scao"},
    {"realloc", HW_ROLE_POOL_REALLOC, "s", "_pscao"},
    {"free", HW_ROLE_POOL_FREE, "p", "_psa"},
    {"reset", HW_ROLE_UNSEEN, "", "_"},
};

static const struct {
    const char *name;
    char letter;
} argument_names[] = {{"_", '_'},         {"size", 's'},    {"count", 'c'},
                      {"alignment", 'a'}, {"pointer", 'p'}, {"result", 'o'}};

static const char *name_of_letter(char letter)
{
    size_t i = 0;
    while (argument_names[i].letter != letter)
        i++;
    return argument_names[i].name;
}

static char *read_arguments(char **rest, size_t role, char *letters)
{
    size_t count = 0;
    for (const char *word; (word = strtok_r(NULL, SPACES ",", rest)); count++) {
        size_t i = 0;
        while (i < COUNT_OF(argument_names) && strcasecmp(word, argument_names[i].name) != 0)
            i++;
        if (i == COUNT_OF(argument_names))
            return must_format(
                "`%.40s` is no kind of argument; use size, count, alignment, pointer, result or _", word);
        if (count == ARGUMENT_REGISTERS)
            return must_format("only the first %d arguments can be read", ARGUMENT_REGISTERS);
        if (!strchr(roles[role].allowed, argument_names[i].letter))
            return must_format("`%s` takes no %s; write _ for an argument that does not matter",
                               roles[role].name, argument_names[i].name);
        if (i && strchr(letters, argument_names[i].letter))
            return must_format("only one argument can be the %s", argument_names[i].name);
        letters[count] = argument_names[i].letter;
    }
    if (roles[role].role == HW_ROLE_POOL_REALLOC && !strchr(letters, 'p') == !strchr(letters, 'o'))
        return must_copy("`realloc` needs either a pointer, or a result that has the old pointer at first");
    for (const char *needed = roles[role].needed; *needed; needed++)
        if (!strchr(letters, *needed))
            return must_format(
                "`%s` needs to know which argument is the %s; list them after the symbol, such as `_ %s`",
                roles[role].name, name_of_letter(*needed), name_of_letter(*needed));
    return NULL;
}

static char *begin_pool(struct declaration_reader *reader, char **rest)
{
    const char *name = strtok_r(NULL, SPACES, rest), *module = strtok_r(NULL, SPACES, rest);
    if (!module || strtok_r(NULL, SPACES, rest))
        return must_copy("expected `pool NAME MODULE`, such as `pool frames libvideo.so`");
    free(reader->pool);
    free(reader->module);
    *reader =
        (struct declaration_reader){reader->functions, reader->path, must_copy(name), must_copy(module), 0};
    return NULL;
}

static char *take_line(void *context, char *line, size_t number)
{
    struct declaration_reader *reader = context;
    char *rest;
    const char *word = strtok_r(text_trim_comment(line), SPACES, &rest);
    if (!strcasecmp(word, "pool"))
        return begin_pool(reader, &rest);
    size_t role = 0;
    while (role < COUNT_OF(roles) && strcasecmp(word, roles[role].name) != 0)
        role++;
    if (role == COUNT_OF(roles))
        return must_format("`%.40s` is no kind of line; use pool, alloc, realloc, free or reset", word);
    if (!reader->pool)
        return must_copy("this function belongs to no pool; put a line `pool NAME MODULE` before it");
    const char *symbol = strtok_r(NULL, SPACES, &rest);
    if (!symbol || strpbrk(symbol, ":("))
        return must_copy("expected a symbol as `nm` prints it, which for C++ is the mangled name");
    reader->symbol_bytes += strlen(symbol) + 16;
    if (strlen(symbol) > MAX_SYMBOL || reader->symbol_bytes > MAX_SYMBOLS_OF_A_POOL ||
        reader->functions->count >= MAX_FUNCTIONS)
        return must_format(
            "too much is declared; the limits are %d functions, and %d bytes of symbols for a pool",
            MAX_FUNCTIONS, MAX_SYMBOLS_OF_A_POOL);
    struct pool_function function = {.role = roles[role].role};
    char *problem = read_arguments(&rest, role, function.arguments);
    if (problem)
        return problem;
    function.pool = must_copy(reader->pool);
    function.module = must_copy(reader->module);
    function.symbol = must_copy(symbol);
    function.place = must_format("%s:%zu", reader->path, number);
    vec_push(reader->functions, function);
    return NULL;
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

char *pool_declarations_for(const pool_function_vec *functions, const char *path)
{
    char *rows = NULL;
    for (size_t i = 0; functions && i < functions->count; i++) {
        const struct pool_function *function = &functions->items[i];
        if (text_matches(text_basename(path), function->module) ||
            (strchr(function->module, '/') && text_matches(path, function->module)))
            text_append(&rows, "%zu %d %s %s\n", i + 1, function->role,
                        *function->arguments ? function->arguments : "_", function->symbol);
    }
    return rows;
}
