#include "fleet/script_name.h"

#include <fnmatch.h>

#include "base/text.h"

#define INTERPRETERS                                                                                         \
    "@(python|pypy|java|node|nodejs|ruby|perl|php|lua|luajit|R|julia|sh|bash|dash|dotnet)*([-0-9.])?(t)"
#define OPTIONS_WITH_A_VALUE                                                                                 \
    "@(-W|-X|-r|-I|-cp|-classpath|--class-path|--module-path|--add-*([a-z])|--require|--import)"

bool is_interpreter_name(const char *program)
{
    return !fnmatch(INTERPRETERS, text_basename(program), FNM_EXTMATCH);
}

char *script_name(const char *arguments, size_t size)
{
    char *words = must_alloc(size + 1), *name = NULL;
    if (size)
        memcpy(words, arguments, size);
    /* Python's -I takes no value. */
    bool is_python = text_starts_with(text_basename(words), "python"), is_value = false;
    for (size_t at = strlen(words) + 1; at < size && !name; at += strlen(words + at) + 1) {
        const char *word = words + at;
        if (!is_value && (*word != '-' || (text_starts_with(word, "-m") && word[2])))
            name = must_copy(word + (*word == '-' ? 2 : 0));
        is_value =
            !is_value && !fnmatch(OPTIONS_WITH_A_VALUE, word, FNM_EXTMATCH) && !(is_python && word[1] == 'I');
    }
    free(words);
    return name ? name : must_copy("");
}
