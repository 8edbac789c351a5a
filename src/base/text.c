#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LAST_CODE_POINT 0x10ffff
#define ESCAPE_LENGTH 4 /* of \xNN */
#define KIB 1024

/* Returns how many bytes a character of UTF-8 has, given its first, or 0 if none starts with that. */
static size_t utf8_length(unsigned char first)
{
    if (first < 0x80) /* 0xxxxxxx */
        return 1;
    if ((first & 0xe0) == 0xc0) /* 110xxxxx */
        return 2;
    if ((first & 0xf0) == 0xe0) /* 1110xxxx */
        return 3;
    if ((first & 0xf8) == 0xf0) /* 11110xxx */
        return 4;
    return 0;
}

/* Decodes the character at `text` and returns its length, or 0 if it is not valid UTF-8. */
static size_t utf8_decode(const unsigned char *text, uint32_t *point)
{
    static const uint32_t least_of_length[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t length = utf8_length(text[0]);
    *point = text[0];
    if (length <= 1)
        return length;
    *point &= 0x7f >> length;
    for (size_t i = 1; i < length; i++) {
        bool is_continuation = (text[i] & 0xc0) == 0x80; /* 10xxxxxx */
        if (!is_continuation)
            return 0;
        *point = *point << 6 | (text[i] & 0x3f);
    }
    bool is_overlong = *point < least_of_length[length];
    bool is_surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return is_overlong || is_surrogate || *point > LAST_CODE_POINT ? 0 : length;
}

static bool is_printable(uint32_t point)
{
    static const struct {
        uint32_t first, last;
    } controls[] = {
        {0x00, 0x1f},     /* those of ASCII */
        {0x7f, 0x9f},     /* delete, and the second set, which can start an escape sequence too */
        {0x2028, 0x202e}, /* separators of lines, and changes of the direction of text */
        {0x2066, 0x2069}, /* more changes of direction */
    };
    for (size_t i = 0; i < COUNT_OF(controls) && point >= controls[i].first; i++)
        if (point <= controls[i].last)
            return false;
    return true;
}

char *text_printable(const char *text)
{
    char *copy = must_alloc(ESCAPE_LENGTH * strlen(text) + 1);
    char *out = copy;
    const unsigned char *in = (const unsigned char *)text;
    while (*in) {
        uint32_t point;
        size_t length = utf8_decode(in, &point);
        if (length > 0 && is_printable(point)) {
            out = mempcpy(out, in, length);
            in += length;
        } else {
            out += snprintf(out, ESCAPE_LENGTH + 1, "\\x%02x", *in);
            in++;
        }
    }
    return copy;
}

/* Given a `<`, returns the `>` that closes it, or the end of the text if none does. */
static const char *find_closing_bracket(const char *opening)
{
    size_t depth = 0;
    const char *at = opening;
    for (; *at; at++) {
        if (*at == '<')
            depth++;
        else if (*at == '>')
            depth--;
        if (depth == 0)
            break;
    }
    return at;
}

char *text_shorten_templates(const char *name, size_t limit)
{
    static const char elision[] = "<...";
    if (strlen(name) <= limit)
        return must_copy(name);
    char *copy = must_alloc(strlen(elision) * strlen(name) + 1);
    char *out = copy;
    const char *in = name;
    while (*in) {
        if (text_starts_with(in, "operator")) {
            /* The brackets of operator<< or operator-> belong to no template. */
            size_t length = strlen("operator") + strspn(in + strlen("operator"), "<>=-");
            out = mempcpy(out, in, length);
            in += length;
        } else if (*in == '<') {
            out = stpcpy(out, elision);
            in = find_closing_bracket(in);
        } else {
            *out++ = *in++;
        }
    }
    *out = '\0';
    return copy;
}

const char *text_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* This avoids strlen(): a large library has millions of names to test, and most differ within a
 * few letters. */
bool text_starts_with(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix) {
        text++;
        prefix++;
    }
    return *prefix == '\0';
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    size_t suffix_length = strlen(suffix);
    return length >= suffix_length && !strcmp(text + length - suffix_length, suffix);
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    char *end = text + strlen(text);
    while (end > text && isspace((unsigned char)end[-1]))
        end--;
    *end = '\0';
    return text;
}

char *text_trim_comment(char *text)
{
    bool is_quoted = false;
    for (char *at = text; *at; at++) {
        if (*at == '"')
            is_quoted = !is_quoted;
        if (!is_quoted && isspace((unsigned char)at[0]) && at[1] == '#') {
            at[1] = '\0';
            break;
        }
    }
    return text_trim(text);
}

char *text_hex(const void *bytes, size_t size)
{
    char *text = must_alloc(2 * size + 1);
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);
    return text;
}

void text_append(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *tail = must_vformat(format, arguments);
    va_end(arguments);
    char *whole = must_format("%s%s", *text ? *text : "", tail);
    free(tail);
    free(*text);
    *text = whole;
}

struct short_text text_bytes(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    struct short_text out;
    if (bytes < KIB) {
        snprintf(out.text, sizeof(out.text), "%u B", (unsigned)bytes);
        return out;
    }
    double scaled = (double)bytes / KIB;
    size_t unit = 0;
    while (scaled >= KIB && unit + 1 < COUNT_OF(units)) {
        scaled /= KIB;
        unit++;
    }
    snprintf(out.text, sizeof(out.text), "%.1f %s", scaled, units[unit]);
    return out;
}

struct short_text text_signal(uint64_t number)
{
    struct short_text name;
    const char *abbreviation = sigabbrev_np((int)number);
    if (abbreviation)
        snprintf(name.text, sizeof(name.text), "SIG%s", abbreviation);
    else
        snprintf(name.text, sizeof(name.text), "signal %d", (int)number);
    return name;
}

const char *text_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

const char *text_article(uint64_t number)
{
    while (number >= 1000)
        number /= 1000;
    bool starts_with_eight = number == 8 || number / 10 == 8 || number / 100 == 8;
    return starts_with_eight || number == 11 || number == 18 ? "an" : "a";
}

struct unit {
    const char *suffix;
    double factor;
};

/* Parses a number that may have a fraction, and then one of the units. Their list ends with a NULL suffix. */
static bool parse_scaled(const char *text, const struct unit *units, uint64_t *value)
{
    const double limit = 0x1p62; /* so that callers can add a few such values */
    /* strtod() would also take a sign, white space, "inf" and "nan". */
    if (!isdigit((unsigned char)*text) && *text != '.')
        return false;
    char *suffix;
    double number = strtod(text, &suffix);
    if (suffix == text)
        return false;
    suffix += strspn(suffix, " ");
    for (const struct unit *unit = units; unit->suffix; unit++) {
        double scaled = number * unit->factor;
        if (!strcasecmp(suffix, unit->suffix) && scaled < limit) {
            *value = (uint64_t)(scaled + 0.5);
            return true;
        }
    }
    return false;
}

bool text_parse_duration(const char *text, uint64_t *nanoseconds)
{
    static const struct unit units[] = {{"", 1e9},     {"s", 1e9},    {"ms", 1e6},    {"m", 60e9},
                                        {"min", 60e9}, {"h", 3600e9}, {"d", 86400e9}, {NULL, 0}};
    return parse_scaled(text, units, nanoseconds);
}

bool text_parse_size(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {{"", 1},         {"B", 1},       {"K", 0x1p10},   {"KB", 0x1p10},
                                        {"KiB", 0x1p10}, {"M", 0x1p20},  {"MB", 0x1p20},  {"MiB", 0x1p20},
                                        {"G", 0x1p30},   {"GB", 0x1p30}, {"GiB", 0x1p30}, {NULL, 0}};
    return parse_scaled(text, units, bytes);
}

bool text_parse_integer(const char *text, long least, long most, long *value)
{
    char *end;
    errno = 0;
    *value = strtol(text, &end, 10);
    bool is_number = end != text && *end == '\0' && errno == 0;
    return is_number && *value >= least && *value <= most;
}

/* The part of a pattern between two stars. */
struct literal {
    const char *bytes;
    size_t length;
    bool must_start_text, must_end_text;
};

/* Returns the first place in the text where the literal is and may be, or NULL. */
static const char *find_literal(const char *text, size_t text_length, struct literal literal)
{
    if (literal.length > text_length)
        return NULL;
    if (!literal.must_start_text && !literal.must_end_text)
        return memmem(text, text_length, literal.bytes, literal.length);
    const char *place = literal.must_end_text ? text + text_length - literal.length : text;
    if (literal.must_start_text && place != text)
        return NULL;
    return memcmp(place, literal.bytes, literal.length) == 0 ? place : NULL;
}

/* Each literal takes its earliest place after the one before. That leaves the most text for the others, so
 * there is never a need to go back. */
bool text_matches(const char *text, const char *pattern)
{
    bool has_start_anchor = pattern[0] == '^';
    bool has_end_anchor = text_ends_with(pattern, "$");
    const char *pattern_start = has_start_anchor ? pattern + 1 : pattern;
    const char *pattern_end = pattern + strlen(pattern) - (has_end_anchor ? 1 : 0);
    const char *text_end = text + strlen(text);
    for (const char *at = pattern_start;;) {
        const char *star = strchr(at, '*');
        struct literal literal = {.bytes = at,
                                  .length = (size_t)((star ? star : pattern_end) - at),
                                  .must_start_text = has_start_anchor && at == pattern_start,
                                  .must_end_text = has_end_anchor && !star};
        const char *found = find_literal(text, (size_t)(text_end - text), literal);
        if (!found)
            return false;
        if (!star)
            return true;
        text = found + literal.length;
        at = star + 1;
    }
}

char *text_for_shell(const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
    if (*word && !word[strspn(word, plain)])
        return must_copy(word);
    byte_vec quoted = {0};
    vec_push(&quoted, '\'');
    for (; *word; word++) {
        if (*word == '\'')
            bytes_append(&quoted, "'\\'", strlen("'\\'"));
        vec_push(&quoted, (uint8_t)*word);
    }
    bytes_append(&quoted, "'", sizeof("'"));
    return (char *)quoted.items;
}
