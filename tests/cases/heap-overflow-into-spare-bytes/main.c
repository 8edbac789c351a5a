#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((noinline)) static char *join_path(const char *folder, const char *name)
{
    char *path = malloc(strlen(folder) + strlen(name));
    sprintf(path, "%s/%s", folder, name);
    return path;
}

int main(void)
{
    puts("ready"), fflush(stdout), getchar();
    for (int i = 0; i < 100; i++) {
        free(memset(malloc(30), 'x', 30));
        free(join_path("/var/spool/batches", "result.csv"));
    }
}
