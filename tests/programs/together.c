/* together COUNT: so many processes each lose a block, and then all exit at the same moment.
 * With a second argument it waits for a line of input before it starts them, and before it lets them exit. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile kept;

static void lose_a_block(void)
{
    kept = malloc(1000);
    kept = NULL;
    free(malloc(100));
}

static void announce_and_wait(const char *word)
{
    puts(word);
    fflush(stdout);
    getchar();
}

int main(int count, char **arguments)
{
    int processes = count > 1 ? atoi(arguments[1]) : 1;
    int started[2], gate[2];
    char byte;
    if (count > 2)
        announce_and_wait("ready");
    if (pipe(started) || pipe(gate))
        return 1;
    for (int i = 0; i < processes; i++) {
        if (fork() == 0) {
            close(gate[1]);
            lose_a_block();
            close(started[1]);
            exit((int)read(gate[0], &byte, 1));
        }
    }
    /* Each read ends when the last writer has closed its end of the pipe. */
    close(started[1]);
    if (read(started[0], &byte, 1))
        return 1;
    if (count > 2)
        announce_and_wait("started");
    close(gate[1]);
    while (wait(NULL) > 0)
        continue;
    return 0;
}
