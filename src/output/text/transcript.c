#include "output/text/transcript.h"

#include "base/text.h"

static void line_free(struct transcript_line *line)
{
    vec_each(span, &line->spans)
        free(span->text);
    vec_free(&line->spans);
}

void transcript_free(struct transcript *transcript)
{
    vec_each(line, &transcript->lines)
        line_free(line);
    vec_free(&transcript->lines);
    line_free(&transcript->open);
}

void transcript_add(struct transcript *transcript, enum style style, const char *text)
{
    if (transcript)
        vec_push(&transcript->open.spans, (struct transcript_span){style, must_copy(text)});
}

void transcript_end_line(struct transcript *transcript)
{
    if (!transcript)
        return;
    vec_push(&transcript->lines, transcript->open);
    transcript->open = (struct transcript_line){0};
}

void transcript_move(struct transcript *to, struct transcript *from)
{
    if (!to)
        return;
    /* A section that has just begun must do so before these lines. */
    if (to->open.begins_section)
        transcript_end_line(to);
    vec_append(&to->lines, &from->lines);
    vec_free(&from->lines);
}

void transcript_begin_section(struct transcript *transcript, enum text_section section)
{
    if (transcript)
        transcript->open.begins_section = section;
}

void transcript_note_entry(struct transcript *transcript, uint32_t stack)
{
    if (transcript)
        transcript->open.stack = stack;
}

void transcript_note_frame(struct transcript *transcript, uint32_t stack)
{
    transcript_note_entry(transcript, stack);
    if (transcript)
        transcript->open.is_frame = true;
}
