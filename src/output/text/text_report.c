#include "output/text/text_report.h"

#include <unistd.h>

#include "base/progress.h"
#include "base/text.h"

#define ANSI_STYLE "\033[%sm"
#define ANSI_RESET "\033[0m"
#define ANSI_HOME_AND_CLEAR "\033[H\033[J"

static bool is_terminal(FILE *out)
{
    const char *terminal = getenv("TERM");
    bool is_dumb = terminal && !strcmp(terminal, "dumb");
    return isatty(fileno(out)) && !is_dumb;
}

struct text_report text_report_to(FILE *out)
{
    const char *no_colour = getenv("NO_COLOR");
    bool refuses_colour = no_colour && *no_colour;
    return (struct text_report){.out = out, .has_colour = is_terminal(out) && !refuses_colour};
}

PRINTF_LIKE(3, 0)
static void put_styled(const struct text_report *report, enum style style, const char *format,
                       va_list arguments)
{
    static const char *const codes[] = {
        [STYLE_STRONG] = "1",     /* bold */
        [STYLE_FAINT] = "2",      /* dim */
        [STYLE_ERROR] = "1;31",   /* bold red */
        [STYLE_WARNING] = "1;33", /* bold yellow */
        [STYLE_HINT] = "32",      /* green */
    };
    char *text = must_vformat(format, arguments);
    char *printable = text_printable(text);
    transcript_add(report->transcript, style, text);
    progress_clear();
    if (report->has_colour && style != STYLE_PLAIN)
        fprintf(report->out, ANSI_STYLE "%s" ANSI_RESET, codes[style], printable);
    else
        fputs(printable, report->out);
    free(printable);
    free(text);
}

void text_end_line(const struct text_report *report)
{
    transcript_end_line(report->transcript);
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
    fputs(ANSI_HOME_AND_CLEAR, report->out);
}
