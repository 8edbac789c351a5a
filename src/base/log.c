#include "base/log.h"

#include <stdio.h>
#include <unistd.h>

#include "base/progress.h"
#include "base/text.h"

PRINTF_LIKE(2, 0) static void log_line(const char *prefix, const char *format, va_list arguments)
{
    char *message = must_vformat(format, arguments);
    char *printable = text_printable(message);
    progress_clear();
    fprintf(stderr, "heapwarden: %s%s\n", prefix, printable);
    free(printable);
    free(message);
}

void log_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line("", format, arguments);
    va_end(arguments);
}

void log_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_line("error: ", format, arguments);
    va_end(arguments);
}

bool log_is_debugging(void)
{
    return getenv("HEAPWARDEN_DEBUG") != NULL;
}
