#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define KEEP __attribute__((noipa))
enum {
    ITEMS = 2000
};
static void *decoded[ITEMS], *summaries[ITEMS];
KEEP void *decode_item(void)
{
    return memset(malloc(50000), 1, 50000);
}
KEEP void *keep_summary(void)
{
    return memset(malloc(48), 2, 48);
}
KEEP void discard_decoded(void)
{
    for (int i = 0; i < ITEMS; i++)
        free(decoded[i]);
}
KEEP void refresh_state(void)
{
    for (int i = 0; i < ITEMS; i++) {
        decoded[i] = decode_item();
        summaries[i] = keep_summary(); /* small and lasting, between blocks that are large and brief */
    }
    discard_decoded();
}
int main(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    refresh_state();
    puts("done");
    fflush(stdout);
    getchar();
    for (int i = 0; i < ITEMS; i++)
        free(summaries[i]);
}
