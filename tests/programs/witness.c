/* witness LOCK ENDING: holds a lock and allocates until a line comes. It then says which signals it has had,
 * and ends with an exit status or, if ENDING is negative, by that signal. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

static void tell_signal(int number)
{
    char line[] = {'0' + number / 10, '0' + number % 10, '\n'};
    write(STDOUT_FILENO, line, sizeof(line));
}

static unsigned work(void)
{
    unsigned sum = 0;
    for (int size = 1; size < 3000; size += 37) {
        unsigned char *block = memset(realloc(calloc(1, size), 2 * size), size, 2 * size);
        for (int i = 0; i < 2 * size; i++)
            sum = sum * 31 + block[i];
        free(block);
    }
    return sum;
}

int main(int count, char **arguments)
{
    int ending = atoi(arguments[2]), status;
    int rest = atoi(getenv("WITNESS_REST_MS"));
    unsigned expected = work();
    flock(open(arguments[1], O_RDWR), LOCK_EX);
    signal(SIGUSR1, tell_signal);
    signal(SIGUSR2, tell_signal);
    signal(SIGHUP, tell_signal);
    signal(SIGALRM, tell_signal);
    dprintf(STDOUT_FILENO, "%d\n", getpid());
    while (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, rest) <= 0)
        if (work() != expected)
            abort();
    if (!fork())
        _exit(work() == expected ? 7 : 1);
    wait(&status);
    dprintf(STDOUT_FILENO, "sum %u, child %d\n", expected, status);
    if (ending == -SIGSEGV)
        *(volatile int *)8 = 1;
    if (ending == -SIGABRT)
        abort();
    if (ending < 0)
        raise(-ending);
    return ending;
}
