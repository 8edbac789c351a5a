/* Allocation that cannot fail, and growable arrays, which are called *vectors*.
 *
 * Running out of memory ends the tracer. That is safe for its targets, because the probes go with it.
 * The macros here may evaluate an argument more than once, so give them none with a side effect. */
#pragma once

#include <assert.h>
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

/* These are calloc, realloc, strdup, asprintf and vasprintf. The caller frees the result. */
void *must_alloc(size_t size) __attribute__((returns_nonnull, malloc));
void *must_resize(void *block, size_t size) __attribute__((returns_nonnull));
char *must_copy(const char *text) __attribute__((returns_nonnull));
char *must_format(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
char *must_vformat(const char *format, va_list arguments) PRINTF_LIKE(1, 0) __attribute__((returns_nonnull));

/* The type of a vector. A zeroed one is empty. It owns its array, but nothing that the items point at.
 * Growing moves the array, so a pointer to an item is good only until the next is added. */
#define VEC(type)                                                                                            \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }

/* For vec_reserve(): returns the array with room for at least `wanted` items, and updates the capacity. */
void *vec_grow(void *items, size_t *capacity, size_t wanted, size_t item_size)
    __attribute__((returns_nonnull));

/* Makes room for `wanted` items in all. The count stays as it is. */
#define vec_reserve(vec, wanted)                                                                             \
    do {                                                                                                     \
        if ((wanted) > (vec)->capacity)                                                                      \
            (vec)->items =                                                                                   \
                vec_grow((vec)->items, &(vec)->capacity, (wanted), sizeof(__typeof__(*(vec)->items)));       \
    } while (0)

/* Appends one item. It is passed as `...` so that it may be a compound literal, which has commas. */
#define vec_push(vec, ...)                                                                                   \
    do {                                                                                                     \
        vec_reserve(vec, (vec)->count + 1);                                                                  \
        (vec)->items[(vec)->count] = __VA_ARGS__;                                                            \
        (vec)->count++;                                                                                      \
    } while (0)

/* Declares `item`, and points it at each item in turn. The vector must not grow meanwhile. */
#define vec_each(item, vec)                                                                                  \
    for (__typeof__((vec)->items[0]) *item = (vec)->items; item && item < (vec)->items + (vec)->count; item++)

/* Inserts one item before `index`, which may be the count. */
#define vec_insert(vec, index, ...)                                                                          \
    do {                                                                                                     \
        size_t at_ = (index);                                                                                \
        assert(at_ <= (vec)->count);                                                                         \
        vec_reserve(vec, (vec)->count + 1);                                                                  \
        memmove((vec)->items + at_ + 1, (vec)->items + at_, ((vec)->count - at_) * sizeof(*(vec)->items));   \
        (vec)->count++;                                                                                      \
        (vec)->items[at_] = __VA_ARGS__;                                                                     \
    } while (0)

/* Removes the item at `index`, and keeps the others in order. */
#define vec_remove_at(vec, index)                                                                            \
    do {                                                                                                     \
        size_t at_ = (index);                                                                                \
        assert(at_ < (vec)->count);                                                                          \
        (vec)->count--;                                                                                      \
        memmove((vec)->items + at_, (vec)->items + at_ + 1, ((vec)->count - at_) * sizeof(*(vec)->items));   \
    } while (0)

/* Removes the item that `item` points at, by moving the last one into its place. */
#define vec_remove(vec, item) (*(item) = (vec)->items[--(vec)->count])

/* `compare` is as for qsort(), which must not be given the NULL array of an empty vector. */
#define vec_sort(vec, compare)                                                                               \
    ((vec)->count > 1 ? qsort((vec)->items, (vec)->count, sizeof(__typeof__(*(vec)->items)), compare)        \
                      : (void)0)

/* Leaves the vector empty, and fit for use. */
#define vec_free(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->capacity = 0)

/* Appends a copy of each item of another vector. */
#define vec_append(to, from)                                                                                 \
    do {                                                                                                     \
        vec_each(appended_, from)                                                                            \
            vec_push(to, *appended_);                                                                        \
    } while (0)

/* A binary search in a vector that is sorted by `field`, a uint64_t. Returns how many items have that at or
 * below `value`, so the last such item has the index one less. */
#define vec_count_up_to(vec, field, value)                                                                   \
    count_up_to((vec)->items, (vec)->count, sizeof(*(vec)->items),                                           \
                offsetof(__typeof__(*(vec)->items), field), value)
size_t count_up_to(const void *items, size_t count, size_t item_size, size_t field, uint64_t value);

/* Gives -1, 0 or 1, as a function for qsort() must. Subtracting could overflow. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

typedef VEC(uint32_t) u32_vec;
typedef VEC(uint64_t) u64_vec;
typedef VEC(uint8_t) byte_vec;
typedef VEC(char *) string_vec;

/* Returns the item at `index`. If the vector is too short, it is first extended with zeros. */
static inline uint32_t *u32_vec_slot(u32_vec *vec, uint32_t index)
{
    if (index >= vec->count) {
        vec_reserve(vec, (size_t)index + 1);
        memset(vec->items + vec->count, 0, (index + 1 - vec->count) * sizeof(*vec->items));
        vec->count = (size_t)index + 1;
    }
    return &vec->items[index];
}

/* For vec_sort(). The first also sorts structs by their first member, if that is a uint64_t. */
int compare_u64(const void *a, const void *b);
int compare_strings(const void *a, const void *b);

/* These two search the whole vector, so they are for short ones. */
void u32_vec_add_once(u32_vec *vec, uint32_t value);
bool u64_vec_contains(const u64_vec *vec, uint64_t value);

void bytes_append(byte_vec *bytes, const void *data, size_t size);
/* Frees the strings too. */
void string_vec_free(string_vec *strings);
