/* What the unit tests share: a seeded random source, and an analysis to feed with made-up events. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "detect/dispatch.h"

#define TEST(name)                                                                                           \
    static void name(void **state __attribute__((unused)));                                                  \
    __attribute__((constructor)) static void register_##name(void)                                           \
    {                                                                                                        \
        test_register(#name, name);                                                                          \
    }                                                                                                        \
    static void name(void **state __attribute__((unused)))

void test_register(const char *name, CMUnitTestFunction function);
/* Below `limit`. The same seed gives the same numbers. */
uint64_t random_below(uint64_t *seed, uint64_t limit);

enum {
    PID = 100,
    CHILD = 200,
    IMAGE = 0x400000,
    HEAP = 0x10000000
};

/* One process, traced from its exec or attached late, with a program mapped at IMAGE. */
struct bench {
    struct catalog *catalog;
    struct analysis *analysis;
    uint32_t program, glibc, tcmalloc;
    uint64_t time;
    struct event_sink tap; /* also gets every event, if set */
};

struct bench bench_open(bool is_from_start);
void bench_close(struct bench *bench);
/* Fills in the time, and PID where the event has no pid or tid. */
void bench_send(struct bench *bench, struct event event);
/* A stack of one frame in the program; each `place` is another. */
uint32_t bench_stack(struct bench *bench, uint32_t place, uint32_t roles);
void bench_alloc(struct bench *bench, uint64_t address, uint64_t size);
void bench_free(struct bench *bench, uint64_t address);
size_t bench_count(const struct bench *bench);
/* Checks that there is exactly one finding, of this kind. */
const struct finding *bench_only(const struct bench *bench, enum finding_kind kind);
struct analysis_listener silent_listener(void);
