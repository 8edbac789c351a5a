#include "base/progress.h"

#include <stdio.h>
#include <termios.h>
#include <unistd.h>

static bool is_shown;

bool progress_is_visible(void)
{
    struct termios settings;
    const char *terminal = getenv("TERM");
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return !tcgetattr(STDERR_FILENO, &settings) && settings.c_lflag & ICANON &&
           (foreground <= 0 || foreground == getpgrp()) && !(terminal && !strcmp(terminal, "dumb"));
}

void progress_show(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    /* With wrapping off, so that it stays one line on a narrow terminal. */
    fprintf(stderr, "\r\033[?7lheapwarden: %s\033[K\033[?7h", text);
    free(text);
    is_shown = true;
}

void progress_clear(void)
{
    if (is_shown)
        fputs("\r\033[K", stderr);
    is_shown = false;
}
