#include "output/text_report.h"

#include <unistd.h>

#include "base/progress.h"
#include "base/text.h"

static bool is_terminal(FILE *out)
{
    const char *terminal = getenv("TERM");
    return isatty(fileno(out)) && !(terminal && !strcmp(terminal, "dumb"));
}

struct text_report text_report_to(FILE *out)
{
    const char *no_colour = getenv("NO_COLOR");
    return (struct text_report){out, .has_colour = is_terminal(out) && !(no_colour && *no_colour)};
}

PRINTF_LIKE(3, 0)
static void put_styled(const struct text_report *report, enum style style, const char *format,
                       va_list arguments)
{
    static const char *const codes[] = {[STYLE_STRONG] = "1",
                                        [STYLE_FAINT] = "2",
                                        [STYLE_ERROR] = "1;31",
                                        [STYLE_WARNING] = "1;33",
                                        [STYLE_HINT] = "32"};
    char *text = must_vformat(format, arguments), *printable = text_printable(text);
    progress_clear();
    if (report->has_colour && style)
        fprintf(report->out, "\033[%sm%s\033[0m", codes[style], printable);
    else
        fputs(printable, report->out);
    free(printable);
    free(text);
}

void text_end_line(const struct text_report *report)
{
    progress_clear();
    fputc('\n', report->out);
}

void text_put(const struct text_report *report, enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    put_styled(report, style, format, arguments);
    va_end(arguments);
}

void text_put_line(const struct text_report *report, enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    put_styled(report, style, format, arguments);
    va_end(arguments);
    text_end_line(report);
}

bool text_can_redraw(const struct text_report *report)
{
    return report->out && is_terminal(report->out);
}

void text_clear_screen(const struct text_report *report)
{
    fputs("\033[H\033[J", report->out);
}
