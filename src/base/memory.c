#include "base/memory.h"

#include <stdio.h>
#include <string.h>

#include "base/fatal.h"

static void *or_die(void *block)
{
    if (!block)
        fatal("out of memory; trace fewer processes, or lower --depth");
    return block;
}

void *must_alloc(size_t size)
{
    return or_die(calloc(1, size ? size : 1));
}

void *must_resize(void *block, size_t size)
{
    return or_die(realloc(block, size ? size : 1));
}

char *must_copy(const char *text)
{
    return or_die(strdup(text));
}

char *must_vformat(const char *format, va_list arguments)
{
    char *text;
    return or_die(vasprintf(&text, format, arguments) < 0 ? NULL : text);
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
    *capacity = MAX(wanted, *capacity + *capacity / 2 + 4);
    return or_die(reallocarray(items, *capacity, item_size));
}

size_t count_up_to(const void *items, size_t count, size_t item_size, size_t field, uint64_t value)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (*(const uint64_t *)((const char *)items + middle * item_size + field) <= value)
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
