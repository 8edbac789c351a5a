#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#include "base/text.h"
#include "binary/demangle.h"

#define MAX_NAME 4096

struct output {
    char text[MAX_NAME];
    size_t length;
    jmp_buf when_full;
};

/* A short mangled name can stand for an exponentially long one, so we jump out of the demangler once the
 * output is full. Its callback interface allocates nothing, so that leaks nothing. */
static void take_piece(const char *piece, size_t length, void *context)
{
    struct output *output = context;
    size_t room = sizeof(output->text) - output->length;
    size_t taken = MIN(length, room);
    memcpy(output->text + output->length, piece, taken);
    output->length += taken;
    if (length >= room)
        longjmp(output->when_full, 1);
}

/* Rust comes first, because its older names are valid C++ names too, which end in a hash. */
static bool expand(const char *mangled, struct output *output)
{
    if (setjmp(output->when_full))
        return true;
    if (rust_demangle_callback(mangled, 0, take_piece, output))
        return true;
    output->length = 0;
    return cplus_demangle_v3_callback(mangled, DMGL_PARAMS | DMGL_ANSI, take_piece, output);
}

bool name_is_mangled(const char *name)
{
    return text_starts_with(name, "_Z") || text_starts_with(name, "_R");
}

char *demangle(const char *name)
{
    char *symbol = must_format("%.*s", (int)MIN(strcspn(name, "@"), MAX_NAME), name);
    struct output output;
    output.length = 0;
    if (!name_is_mangled(symbol) || !expand(symbol, &output))
        return symbol;
    free(symbol);
    return must_format("%.*s", (int)output.length, output.text);
}

/* The Itanium ABI gives that text a symbol of its own, which is `_ZTS` and the text. */
char *demangle_type(const char *name)
{
    static const char opening[] = "typeinfo name for ";
    char *symbol = must_format("_ZTS%s", name);
    char *phrase = demangle(symbol);
    char *type = must_copy(text_starts_with(phrase, opening) ? phrase + strlen(opening) : name);
    free(phrase);
    free(symbol);
    return type;
}
