#include <stdio.h>
#include <stdlib.h>
#include <string.h>
__attribute__((noipa)) char *make_buffer(size_t size)
{
    return malloc(size);
}
int main(void)
{
    static char source[100];
    puts("ready");
    fflush(stdout);
    getchar();
    for (size_t size = 1; size < sizeof source; size++) {
        char *buffer = make_buffer(size);
        memset(buffer, 0, size);
        memcpy(buffer, source, size);
        free(buffer);
    }
}
