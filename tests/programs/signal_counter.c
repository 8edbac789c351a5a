// Prints each signal that it gets, as "number value". It ends at the end of its input, and `stop` stops it.
// With an argument it first leaves its process group.
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (count > 1)
        setpgid(0, 0);
    struct pollfd inputs[] = {{signalfd(-1, &all, 0), POLLIN}, {STDIN_FILENO, POLLIN}};
    setlinebuf(stdout);
    printf("ready %d\n", getpid());
    while (poll(inputs, 2, -1) > 0) {
        struct signalfd_siginfo info;
        char line[64];
        if (inputs[0].revents && read(inputs[0].fd, &info, sizeof(info)) > 0)
            printf("%u %d\n", info.ssi_signo, info.ssi_code == SI_QUEUE ? info.ssi_int : 0);
        else if (read(STDIN_FILENO, line, sizeof(line)) <= 0)
            return 0;
        else if (!memcmp(line, "stop", 4))
            raise(SIGSTOP);
    }
    return 1;
}
