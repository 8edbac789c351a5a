/* Allocation that cannot fail, and growable arrays. Out of memory ends the tracer, which is safe for its
 * targets: the probes go with it. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(format_index, first) __attribute__((format(printf, format_index, first)))

/* Zeroed. */
void *must_alloc(size_t size) __attribute__((returns_nonnull, malloc));
void *must_resize(void *block, size_t size) __attribute__((returns_nonnull));
char *must_copy(const char *text) __attribute__((returns_nonnull));
char *must_format(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
char *must_vformat(const char *format, va_list arguments) PRINTF_LIKE(1, 0) __attribute__((returns_nonnull));

/* A zeroed VEC is empty. Growing moves its items. */
#define VEC(type)                                                                                            \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }

void *vec_grow(void *items, size_t *capacity, size_t wanted, size_t item_size)
    __attribute__((returns_nonnull));

#define vec_reserve(vec, wanted)                                                                             \
    ((void)((wanted) > (vec)->capacity && ((vec)->items = vec_grow((vec)->items, &(vec)->capacity, (wanted), \
                                                                   sizeof(__typeof__(*(vec)->items))))))
#define vec_push(vec, ...)                                                                                   \
    do {                                                                                                     \
        vec_reserve(vec, (vec)->count + 1);                                                                  \
        (vec)->items[(vec)->count] = __VA_ARGS__;                                                            \
        (vec)->count++;                                                                                      \
    } while (0)
#define vec_each(item, vec)                                                                                  \
    for (__typeof__((vec)->items[0]) *item = (vec)->items; item && item < (vec)->items + (vec)->count; item++)
#define vec_insert(vec, index, ...)                                                                          \
    do {                                                                                                     \
        size_t at_ = (index);                                                                                \
        vec_reserve(vec, (vec)->count + 1);                                                                  \
        memmove((vec)->items + at_ + 1, (vec)->items + at_, ((vec)->count++ - at_) * sizeof(*(vec)->items)); \
        (vec)->items[at_] = __VA_ARGS__;                                                                     \
    } while (0)

#define vec_remove_at(vec, index)                                                                            \
    memmove((vec)->items + (index), (vec)->items + (index) + 1,                                              \
            (--(vec)->count - (index)) * sizeof(*(vec)->items))

/* Does not keep the order. */
#define vec_remove(vec, item) (*(item) = (vec)->items[--(vec)->count])
#define vec_sort(vec, compare)                                                                               \
    ((vec)->count > 1 ? qsort((vec)->items, (vec)->count, sizeof(__typeof__(*(vec)->items)), compare)        \
                      : (void)0)
#define vec_free(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->capacity = 0)
#define vec_append(to, from)                                                                                 \
    do {                                                                                                     \
        vec_each(appended_, from)                                                                            \
            vec_push(to, *appended_);                                                                        \
    } while (0)

/* How many items of a sorted vector have `field` at or below `value`. */
#define vec_count_up_to(vec, field, value)                                                                   \
    count_up_to((vec)->items, (vec)->count, sizeof(*(vec)->items),                                           \
                offsetof(__typeof__(*(vec)->items), field), value)
size_t count_up_to(const void *items, size_t count, size_t item_size, size_t field, uint64_t value);

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

typedef VEC(uint32_t) u32_vec;
typedef VEC(uint64_t) u64_vec;
typedef VEC(uint8_t) byte_vec;
typedef VEC(char *) string_vec;

/* For a vector that serves as an index: it grows, with zeros, to have the item. */
static inline uint32_t *u32_vec_slot(u32_vec *vec, uint32_t index)
{
    if (index >= vec->count) {
        vec_reserve(vec, (size_t)index + 1);
        memset(vec->items + vec->count, 0, (index + 1 - vec->count) * sizeof(*vec->items));
        vec->count = (size_t)index + 1;
    }
    return &vec->items[index];
}

int compare_u64(const void *a, const void *b);
int compare_strings(const void *a, const void *b);
void u32_vec_add_once(u32_vec *vec, uint32_t value);
bool u64_vec_contains(const u64_vec *vec, uint64_t value);
void bytes_append(byte_vec *bytes, const void *data, size_t size);
/* Frees the strings too. */
void string_vec_free(string_vec *strings);
