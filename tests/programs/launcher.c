/* launcher HOW PROGRAM ARGUMENT...: starts a program by one of the ways that there are to call exec. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    const char *how = arguments[1];
    char **command = arguments + 2, path[32];
    if (!strcmp(how, "fexecve")) {
        fexecve(open(*command, O_RDONLY), command, environ);
    } else if (!strcmp(how, "execveat")) {
        execveat(open("/", O_PATH), *command + 1, command, environ, 0);
    } else if (!strcmp(how, "descriptor")) {
        snprintf(path, sizeof(path), "/proc/self/fd/%d", open(*command, O_RDONLY));
        execv(path, command);
    } else if (!strcmp(how, "syscall")) {
        syscall(SYS_execve, *command, command, environ);
    } else {
        execv(*command, command);
    }
    return 127;
}
