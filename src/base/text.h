/* Strings, most of which come from a target and cannot be trusted. */
#pragma once

#include "base/memory.h"

/* A copy that is valid UTF-8 and cannot steer a terminal: other bytes become \xNN. */
char *text_printable(const char *text);
/* A copy of a C++ name with its template arguments cut to `<...>`, if it is longer than `limit`. */
char *text_shorten_templates(const char *name, size_t limit);
const char *text_basename(const char *path);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* In place. */
char *text_trim(char *text);
/* The same, and ends the text at a # that follows a space outside double quotes. */
char *text_trim_comment(char *text);
char *text_hex(const void *bytes, size_t size);
/* Appends to a string from malloc, or to NULL. */
void text_append(char **text, const char *format, ...) PRINTF_LIKE(2, 3);

struct short_text {
    char text[32];
};

/* "1.5 MiB" */
struct short_text text_bytes(uint64_t bytes);
/* "SIGSEGV" */
struct short_text text_signal(uint64_t number);
const char *text_plural(uint64_t count);

/* "2", "1.5s", "500ms", "2m", "1h", "7d" */
bool text_parse_duration(const char *text, uint64_t *nanoseconds);
/* "4096", "64K", "1.5GiB" */
bool text_parse_size(const char *text, uint64_t *bytes);
bool text_parse_integer(const char *text, long least, long most, long *value);

/* The pattern may match anywhere. In it `*` is any text, and `^` and `$` are the start and the end. */
bool text_matches(const char *text, const char *pattern);
