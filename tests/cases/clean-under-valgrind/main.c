#include <stdio.h>
#include <stdlib.h>
int main(void)
{
    puts("ready"), fflush(stdout), getchar();
    for (int i = 0; i < 100; i++)
        free(realloc(calloc(1, 40), 400));
}
