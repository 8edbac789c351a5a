/* reads_file PATH: exits with 3 if a private mapping of the file differs from what read() gives. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    int fd = open(arguments[1], O_RDONLY);
    size_t size = lseek(fd, 0, SEEK_END);
    char *mapped = memcpy(malloc(size), mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0), size);
    char *stored = malloc(size);
    pread(fd, stored, size, 0);
    return memcmp(mapped, stored, size) ? 3 : 0;
}
