/* Tests, formats and parses strings. Many come from a target, and so may hold any bytes.
 *
 * A function that returns `char *` allocates its result, which the caller frees, unless it works in place. */
#pragma once

#include "base/memory.h"

/* Returns a copy that is valid UTF-8 and has no control characters, so that it is safe to print on a
 * terminal. Other bytes become \xNN. */
char *text_printable(const char *text);
/* The word as a shell needs it, in single quotes unless it is plain. From malloc. */
char *text_for_shell(const char *word);
/* Returns a copy of a C++ name. If that is longer than `limit`, its template arguments become `<...>`. */
char *text_shorten_templates(const char *name, size_t limit);
/* Returns the part of the path after its last slash. */
const char *text_basename(const char *path);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* Cuts white space off both ends, in place, and returns the new start. */
char *text_trim(char *text);
/* The same, but first ends the text at a # that follows white space outside double quotes. */
char *text_trim_comment(char *text);
/* Returns two hexadecimal digits for each byte. */
char *text_hex(const void *bytes, size_t size);
/* Replaces `*text`, which is NULL or from malloc, with a longer string. */
void text_append(char **text, const char *format, ...) PRINTF_LIKE(2, 3);

/* A string that is returned by value, so that there is nothing to free. */
struct short_text {
    char text[32];
};

/* Formats a size, such as "1.5 MiB". */
struct short_text text_bytes(uint64_t bytes);
/* Names a signal, such as "SIGSEGV" or "signal 40". */
struct short_text text_signal(uint64_t number);
/* Returns the ending of a noun for that many things: "" or "s". */
const char *text_plural(uint64_t count);
/* Returns "a" or "an", as it goes before the number when that is spoken: "an 80-byte block". */
const char *text_article(uint64_t number);

/* These three parse what a user typed, and return false unless all of it is valid and in range. */

/* Such as "500ms", "1.5s", "2m", "1h" or "7d". A plain number is in seconds. */
bool text_parse_duration(const char *text, uint64_t *nanoseconds);
/* Such as "4096", "64K" or "1.5GiB". Every unit is a power of 1,024. */
bool text_parse_size(const char *text, uint64_t *bytes);
/* A decimal number from `least` to `most`. `*value` may be overwritten even on failure. */
bool text_parse_integer(const char *text, long least, long most, long *value);

/* Whether the pattern matches some part of the text. In a pattern, `*` stands for any text, a leading `^` for
 * the start and a trailing `$` for the end. */
bool text_matches(const char *text, const char *pattern);
