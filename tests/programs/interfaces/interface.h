// How resizing.c uses an allocator's own functions, beside those of standard C.
//
// Each other file here defines the `own_` functions for one allocator, and -DINTERFACE=NAME picks one.
// Without that flag no feature is ever used, and no random number is drawn for one.
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// Some features make a tracer stop judging a process. So each seed has only a few, and other seeds are
// judged.
enum feature {
    FEATURE_OWN_CALLS = 1 << 0,   // allocates, resizes and frees with them
    FEATURE_USABLE_SIZE = 1 << 1, // asks for a block's usable size, and writes all of it
    FEATURE_SIZE_CLASS = 1 << 2,  // asks for the size class beforehand, and writes all of that
    FEATURE_IN_PLACE = 1 << 3,    // resizes blocks with a function that cannot move them
    FEATURE_HEAPS = 1 << 4,       // has arenas, caches or heaps of its own
    FEATURE_DESTROY = 1 << 5,     // releases one of those with its blocks still in it
    FEATURE_CONTROLS = 1 << 6,    // trims, flushes, reads figures and changes settings
    ALL_FEATURES = (1 << 7) - 1
};

// The family of functions that must free a block.
enum form {
    FORM_MALLOC,
    FORM_NEW,
    FORM_NEW_ARRAY
};

struct block {
    void *address;
    size_t size;      // as it was asked for
    size_t alignment; // 0 unless one was asked for
    enum form form;
};

static unsigned features;

static size_t below(size_t limit)
{
    return (size_t)random() % limit;
}

// Whether to use the feature this time.
static bool uses(enum feature feature)
{
    return (features & feature) && below(2);
}

// The same for a feature that is slow.
static bool seldom_uses(enum feature feature)
{
    return (features & feature) && !below(200);
}

static size_t some_alignment(void)
{
    return (size_t)32 << below(8);
}

static void fill_usable_size(void *address, size_t usable_size)
{
    memset(address, (int)below(256), usable_size);
}

#ifdef INTERFACE
#define QUOTED(text) #text
// clang-format off
#define HEADER_OF(name) QUOTED(name.h)
// clang-format on
#include HEADER_OF(INTERFACE)

static void choose_features(void)
{
    features = below(ALL_FEATURES + 1);
    if (below(2))
        features &= below(ALL_FEATURES + 1);
}
#else
#include "libc.h"

static void choose_features(void)
{
}
#endif
