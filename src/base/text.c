#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The length of the printable character at `text`, or 0. */
static size_t printable_length(const unsigned char *text)
{
    if (*text < 0x80)
        return *text >= 0x20 && *text != 0x7f;
    if (*text < 0xc2 || *text > 0xf4)
        return 0;
    size_t length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;
    uint32_t point = *text & (0xff >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3f);
    }
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    bool reorders_text = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return point < least[length] || point > 0x10ffff || is_surrogate || reorders_text ? 0 : length;
}

char *text_printable(const char *text)
{
    char *copy = must_alloc(4 * strlen(text) + 1), *out = copy;
    for (const unsigned char *in = (const unsigned char *)text; *in;) {
        size_t length = printable_length(in);
        if (length)
            out = mempcpy(out, in, length);
        else
            out += snprintf(out, 5, "\\x%02x", *in);
        in += length ? length : 1;
    }
    return copy;
}

char *text_shorten_templates(const char *name, size_t limit)
{
    if (strlen(name) <= limit)
        return must_copy(name);
    char *copy = must_alloc(4 * strlen(name) + 1), *out = copy;
    size_t depth = 0;
    for (const char *in = name; *in; in++) {
        if (!depth && text_starts_with(in, "operator")) {
            size_t length = strlen("operator") + strspn(in + strlen("operator"), "<>=-");
            out = mempcpy(out, in, length);
            in += length - 1;
        } else if (*in == '<') {
            if (!depth++)
                out = stpcpy(out, "<...");
        } else if (!depth || (*in == '>' && !--depth)) {
            *out++ = *in;
        }
    }
    *out = 0;
    return copy;
}

const char *text_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* A large library has millions of names to test, and most differ within a few letters. */
bool text_starts_with(const char *text, const char *prefix)
{
    for (; *prefix && *text == *prefix; prefix++)
        text++;
    return !*prefix;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && !strcmp(text + length - tail, suffix);
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = 0;
    return text;
}

char *text_trim_comment(char *text)
{
    bool is_quoted = false;
    for (char *at = text; *at; at++) {
        is_quoted ^= *at == '"';
        if (!is_quoted && isspace((unsigned char)*at) && at[1] == '#')
            at[1] = 0;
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
    double scaled = (double)bytes / 1024;
    size_t unit = 0;
    for (; scaled >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        scaled /= 1024;
    if (bytes < 1024)
        snprintf(out.text, sizeof(out.text), "%u B", (unsigned)bytes);
    else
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

struct unit {
    const char *suffix;
    double factor;
};

static bool parse_scaled(const char *text, const struct unit *units, uint64_t *value)
{
    char *suffix;
    if (!isdigit((unsigned char)*text) && *text != '.')
        return false;
    double number = strtod(text, &suffix);
    if (suffix == text)
        return false;
    for (suffix += strspn(suffix, " "); units->suffix; units++) {
        if (!strcasecmp(suffix, units->suffix) && number * units->factor < 0x1p62) {
            *value = (uint64_t)(number * units->factor + 0.5);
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
    return end != text && !*end && !errno && *value >= least && *value <= most;
}

bool text_matches(const char *text, const char *pattern)
{
    bool at_start = *pattern == '^', at_end = text_ends_with(pattern, "$");
    const char *end = pattern + strlen(pattern) - at_end, *text_end = text + strlen(text);
    for (pattern += at_start;; at_start = false) {
        size_t length = MIN(strcspn(pattern, "*"), (size_t)(end - pattern)), left = (size_t)(text_end - text);
        bool is_last = pattern + length == end;
        if (length > left)
            return false;
        const char *found = is_last && at_end ? text_end - length : memmem(text, left, pattern, length);
        if (!found || memcmp(found, pattern, length) != 0 || (at_start && found != text))
            return false;
        if (is_last)
            return true;
        text = found + length;
        pattern += length + 1;
    }
}
