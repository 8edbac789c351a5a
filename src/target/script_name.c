#include "target/script_name.h"

#include <fnmatch.h>

#include "base/text.h"

/* These are ksh patterns for fnmatch(). A name may have a version behind it, and then the `t` of a Python
 * without the GIL. */
#define INTERPRETERS                                                                                         \
    "@(python|pypy|java|node|nodejs|ruby|perl|php|lua|luajit|R|julia|sh|bash|dash|dotnet)*([-0-9.])?(t)"
#define OPTIONS_WITH_A_VALUE                                                                                 \
    "@(-W|-X|-r|-I|-cp|-classpath|--class-path|--module-path|--add-*([a-z])|--require|--import)"

bool is_interpreter_name(const char *program)
{
    return !fnmatch(INTERPRETERS, text_basename(program), FNM_EXTMATCH);
}

/* Whether the next word belongs to this option. */
static bool takes_value(const char *option, bool is_python)
{
    /* For Perl and Ruby it names a directory, but Python's stands alone. */
    if (is_python && !strcmp(option, "-I"))
        return false;
    return fnmatch(OPTIONS_WITH_A_VALUE, option, FNM_EXTMATCH) == 0;
}

/* The first word that is neither an option nor an option's value, or the module in "-mMODULE". Since -m and
 * -c count as options without a value, what follows them is found too. */
static const char *find_script(const char *words, size_t size)
{
    bool is_python = text_starts_with(text_basename(words), "python");
    bool is_value = false;
    const char *after_interpreter = words + strlen(words) + 1;
    for (const char *word = after_interpreter; word < words + size; word += strlen(word) + 1) {
        if (is_value) {
            is_value = false;
            continue;
        }
        if (word[0] != '-')
            return word;
        if (text_starts_with(word, "-m") && strlen(word) > strlen("-m"))
            return word + strlen("-m");
        is_value = takes_value(word, is_python);
    }
    return "";
}

char *script_name(const char *arguments, size_t size)
{
    /* The copy ends in a NUL even if the last word was cut off. */
    char *words = must_alloc(size + 1);
    if (size)
        memcpy(words, arguments, size);
    char *name = must_copy(find_script(words, size));
    free(words);
    return name;
}
