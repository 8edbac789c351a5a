#include "output/words/wording.h"

static void append(char **text, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

static void append(char **text, const char *format, va_list arguments)
{
    char *addition = must_vformat(format, arguments);
    text_append(text, "%s", addition);
    free(addition);
}

void add_message(const struct wording *wording, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(&wording->words->message, format, arguments);
    va_end(arguments);
}

void add_hint(const struct wording *wording, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(&wording->words->hint, format, arguments);
    va_end(arguments);
}

void set_title(const struct wording *wording, enum stack_role role, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    free(wording->words->titles[role]);
    wording->words->titles[role] = must_vformat(format, arguments);
    va_end(arguments);
}

const char *culprit_of(const struct wording *wording, enum stack_role role)
{
    return stack_culprit(wording->catalog, wording->finding->stacks[role].stack);
}

void add_python_pool_hint(const struct wording *wording)
{
    add_hint(wording, " Python's own pools hide the use of a freed object, as after one Py_DECREF too many: "
                      "trace it with PYTHONMALLOC=malloc set.");
}
