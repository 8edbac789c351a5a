/* Shorthand for the rows of a table of `struct heap_function`. Each row takes the function's name and the
 * letters for its arguments, and then any of the options. */
#pragma once

#include "allocators/functions.h"

#define ALLOC(symbol, letters, ...) {.name = symbol, .role = HW_ROLE_ALLOC, .arguments = letters, __VA_ARGS__}
#define REALLOC(symbol, letters, ...)                                                                        \
    {.name = symbol, .role = HW_ROLE_REALLOC, .arguments = letters, __VA_ARGS__}
#define FREE(symbol, letters, ...) {.name = symbol, .role = HW_ROLE_FREE, .arguments = letters, __VA_ARGS__}
/* A function whose effect cannot be followed block by block. `what` is an enum unseen_effect. */
#define UNSEEN(symbol, what, ...)                                                                            \
    {.name = symbol, .role = HW_ROLE_UNSEEN, .arguments = "", .effect = what, __VA_ARGS__}
/* A function that asks or tells the allocator something. The hook `control_effect` judges each call. Its
 * letters are p for the name of the request, c for the pointer to the answer, and s for the size of the
 * input. */
#define CONTROL(symbol, letters)                                                                             \
    {.name = symbol,                                                                                         \
     .role = HW_ROLE_UNSEEN,                                                                                 \
     .arguments = letters,                                                                                   \
     .effect = UNSEEN_REUSE,                                                                                 \
     .site_flags = HW_SITE_CONTROL}
/* A function after which the program may use more of a block than it asked for. */
#define SIZE_QUERY(symbol) {.name = symbol, .role = HW_ROLE_SIZE_QUERY, .arguments = "p"}
/* Functions that tell of a device's memory, and are no heap calls. `action` is an enum device_action. A note
 * needs no stack, and a request needs its result too. */
#define DEVICE_ROW(symbol, letters, which, action, ...)                                                      \
    {.name = symbol, .role = which, .arguments = letters, .device_action = action, __VA_ARGS__}
#define DEVICE_NOTE(symbol, letters, action, ...)                                                            \
    DEVICE_ROW(symbol, letters, HW_ROLE_DEVICE_NOTE, action, __VA_ARGS__)
#define DEVICE_CALL(symbol, letters, action, ...)                                                            \
    DEVICE_ROW(symbol, letters, HW_ROLE_DEVICE_CALL, action, __VA_ARGS__)
#define DEVICE_REFUSAL(symbol, letters, action) DEVICE_ROW(symbol, letters, HW_ROLE_DEVICE_REFUSAL, action, )
#define DEVICE_REQUEST(symbol, letters, action, ...)                                                         \
    DEVICE_ROW(symbol, letters, HW_ROLE_DEVICE_REQUEST, action, __VA_ARGS__)

/* The options. */
#define THROWS .may_throw = true
#define ZEROES .zeroes = true
#define HEAP_FORMS .has_heap_forms = true
#define FOREIGN_OK .site_flags = HW_SITE_FOREIGN_OK
