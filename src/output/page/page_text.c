#include "output/page/page_text.h"

static const char *const section_names[TEXT_SECTIONS] = {
    [SECTION_FINDING] = "finding",         [SECTION_THREADS] = "threads", [SECTION_COMPARISON] = "comparison",
    [SECTION_MEMORY] = "memory",           [SECTION_PROFILE] = "profile", [SECTION_DEVICES] = "devices",
    [SECTION_BLIND_SPOTS] = "blind-spots", [SECTION_SUMMARY] = "summary",
};

static const char *const style_names[] = {
    [STYLE_PLAIN] = "",      [STYLE_STRONG] = "strong",   [STYLE_FAINT] = "faint",
    [STYLE_ERROR] = "error", [STYLE_WARNING] = "warning", [STYLE_HINT] = "hint",
};

static void add_line(json_object *lines, struct page_stacks *stacks, const struct transcript_line *line)
{
    json_object *object = json_append_object(lines);
    json_object *spans = json_add_array(object, "spans");
    vec_each(span, &line->spans) {
        json_object_array_add(spans, json_text(style_names[span->style]));
        json_object_array_add(spans, json_text(span->text));
    }
    if (line->stack)
        json_add_number(object, "stack", page_whole_stack(stacks, line->stack));
    json_add_flag(object, "is_frame", line->is_frame);
}

void page_add_text(json_object *data, struct page_stacks *stacks, const struct transcript *transcript)
{
    json_object *passages = json_add_array(data, "text");
    json_object *lines = NULL;
    vec_each(line, &transcript->lines) {
        if (line->begins_section == SECTION_ONLY_IN_TEXT) {
            lines = NULL;
        } else if (line->begins_section) {
            json_object *passage = json_append_object(passages);
            json_add_text(passage, "section", section_names[line->begins_section]);
            lines = json_add_array(passage, "lines");
        }
        if (lines)
            add_line(lines, stacks, line);
    }
}
