// A test program is a table of scenarios. It says "ready", waits for a line, and runs the one named.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), _exit(99)))
#define SCENARIO(name) {#name, name}

struct scenario {
    const char *name;
    void (*run)(void);
};

static inline int run_scenario(const struct scenario *scenarios, const char *name)
{
    puts("ready");
    fflush(stdout);
    getchar();
    while (scenarios->name && strcmp(scenarios->name, name) != 0)
        scenarios++;
    CHECK(scenarios->name);
    scenarios->run();
    return 0;
}
