/* Writes before the second of two words that begin a page, and so faults nearer to the first. It needs an
 * allocator without headers. With an argument, the instruction no longer has the block's own address. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#define APART __attribute__((noipa))
#define PAGE 4096

APART static char *make_innocent(void)
{
    return malloc(8);
}

APART static char *make_guilty(void)
{
    return malloc(8);
}

APART static void write_before(volatile char *block)
{
    block[-10] = 1;
}

APART static void write_at(volatile char *place)
{
    *place = 1;
}

int main(int argc, char **argv)
{
    /* Leave the first page of such blocks behind, so that the one below is none of the allocator's own. */
    for (int i = 0; i < PAGE; i++)
        make_innocent();
    char *first;
    do
        first = make_innocent();
    while ((uintptr_t)first % PAGE);
    char *guilty = make_guilty();
    if (guilty != first + 8 || mprotect(first - PAGE, PAGE, PROT_NONE))
        return 2;
    if (argc == 1)
        write_before(guilty);
    else
        write_at(guilty - 10);
    return 0;
}
