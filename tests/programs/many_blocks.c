// Frees a block twice, or keeps so many blocks that a tracer needs hundreds of megabytes to remember them.
#include "common.h"

static void twice(void)
{
    void *block = malloc(100);
    free(block);
    free(block);
}

static void keeps(void)
{
    for (long i = 0; i < 12000000; i++)
        CHECK(malloc(1));
    getchar();
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(twice), SCENARIO(keeps), {0}};
    return run_scenario(scenarios, arguments[1]);
}
