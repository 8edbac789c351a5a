/* Writing Python's pickle format, as far as lists and dicts of numbers and texts need it.
 *
 * A pickle is a program for a stack machine. Each function here pushes one value, and a container takes all
 * that were pushed between its begin and its end. */
#pragma once

#include <stdint.h>
#include <stdio.h>

/* One value goes between these two. */
void pickle_begin(FILE *out);
void pickle_end(FILE *out);

void pickle_number(FILE *out, uint64_t number);
/* The text is made valid UTF-8. */
void pickle_text(FILE *out, const char *text);

void pickle_begin_list(FILE *out);
void pickle_end_list(FILE *out);
/* Moves the items so far into the list. A reader in JavaScript cannot take very many at once. */
void pickle_continue_list(FILE *out);
/* Between these come a key and a value for each item. */
void pickle_begin_dict(FILE *out);
void pickle_end_dict(FILE *out);
/* These push a key and its value. */
void pickle_number_item(FILE *out, const char *key, uint64_t number);
void pickle_text_item(FILE *out, const char *key, const char *text);

/* Remembers the latest value under a number, and pushes one that was remembered. */
void pickle_remember(FILE *out, uint32_t number);
void pickle_recall(FILE *out, uint32_t number);
