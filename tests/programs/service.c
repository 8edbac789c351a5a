// service SIGNAL: locks and maps a file, and then dies of that signal. With 0 it exits.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    int signal = atoi(arguments[1]);
    int database = open("database", O_RDWR | O_CREAT, 0600);
    if (flock(database, LOCK_EX) || ftruncate(database, 4096))
        return 1;
    *(char *)mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, database, 0) = 1;
    free(malloc(100));
    // Long enough for a tracer that pauses nothing to have opened the program.
    usleep(300000);
    if (signal == SIGSEGV)
        *(volatile int *)NULL = 1;
    return raise(signal);
}
