#include "base/progress.h"

#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#define TO_START_OF_LINE "\r"
#define ERASE_TO_END_OF_LINE "\033[K"
#define WRAPPING_OFF "\033[?7l"
#define WRAPPING_ON "\033[?7h"

static bool is_shown;

bool progress_is_visible(void)
{
    /* An editor or a prompt takes the terminal out of canonical mode. */
    struct termios settings;
    if (tcgetattr(STDERR_FILENO, &settings) != 0 || !(settings.c_lflag & ICANON))
        return false;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return false;
    const char *terminal = getenv("TERM");
    return !terminal || strcmp(terminal, "dumb") != 0;
}

void progress_show(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    /* Without wrapping it stays one line on a narrow terminal, so that the next can replace it. */
    fprintf(stderr, TO_START_OF_LINE WRAPPING_OFF "heapwarden: %s" ERASE_TO_END_OF_LINE WRAPPING_ON, text);
    free(text);
    is_shown = true;
}

void progress_clear(void)
{
    if (is_shown)
        fputs(TO_START_OF_LINE ERASE_TO_END_OF_LINE, stderr);
    is_shown = false;
}
