#include "base/memory.h"

#include <stdio.h>
#include <string.h>

#include "base/fatal.h"

static void *exit_if_null(void *block)
{
    if (!block)
        fatal("out of memory; trace fewer processes, or lower --depth");
    return block;
}

/* Here and in must_resize(), a size of 0 is avoided because it may give NULL without any failure. */
void *must_alloc(size_t size)
{
    return exit_if_null(calloc(1, MAX(size, 1)));
}

void *must_resize(void *block, size_t size)
{
    return exit_if_null(realloc(block, MAX(size, 1)));
}

char *must_copy(const char *text)
{
    return exit_if_null(strdup(text));
}

char *must_vformat(const char *format, va_list arguments)
{
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    return exit_if_null(text);
}

char *must_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = must_vformat(format, arguments);
    va_end(arguments);
    return text;
}

void *vec_grow(void *items, size_t *capacity, size_t wanted, size_t item_size)
{
    /* Growing by half keeps the cost of each push constant, and the rest lets a new vector skip the smallest
     * sizes. */
    size_t grown = *capacity + *capacity / 2 + 4;
    *capacity = MAX(wanted, grown);
    return exit_if_null(reallocarray(items, *capacity, item_size));
}

size_t count_up_to(const void *items, size_t count, size_t item_size, size_t field, uint64_t value)
{
    /* The items before `low` are at or below the value, and those from `high` on are above it. */
    size_t low = 0;
    size_t high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const char *item = (const char *)items + middle * item_size;
        if (*(const uint64_t *)(item + field) <= value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int compare_u64(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool u64_vec_contains(const u64_vec *vec, uint64_t value)
{
    vec_each(item, vec)
        if (*item == value)
            return true;
    return false;
}

void bytes_append(byte_vec *bytes, const void *data, size_t size)
{
    if (!size)
        return;
    vec_reserve(bytes, bytes->count + size);
    memcpy(bytes->items + bytes->count, data, size);
    bytes->count += size;
}

void string_vec_free(string_vec *strings)
{
    vec_each(string, strings)
        free(*string);
    vec_free(strings);
}

void u32_vec_add_once(u32_vec *vec, uint32_t value)
{
    vec_each(known, vec)
        if (*known == value)
            return;
    vec_push(vec, value);
}
