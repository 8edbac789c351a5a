/* exit_among_threads SCENARIO: spoils a block's header and exits, while another thread is in some state. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Under glibc a block of this size has no spare bytes, so only the header shows the overflow. */
#define SIZE 1000

static char *volatile kept;
static _Atomic pid_t other_tid;

static void *ends(void *unused)
{
    return unused;
}

static void *sleeps(void *unused)
{
    other_tid = gettid();
    for (;;)
        syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
    return unused;
}

static void sleep_in_handler(int signal)
{
    (void)signal;
    sleeps(NULL);
}

static void *sleeps_in_handler(void *unused)
{
    signal(SIGUSR1, sleep_in_handler);
    raise(SIGUSR1);
    return unused;
}

static void *runs(void *unused)
{
    for (;;)
        other_tid = 0;
    return unused;
}

/* The file names a system call only while the thread is blocked in it. */
static void wait_until_other_sleeps(void)
{
    char path[64], text[16] = "";
    while (atoi(text) != SYS_ppoll) {
        usleep(1000);
        snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", other_tid);
        int file = open(path, O_RDONLY);
        if (read(file, text, sizeof(text) - 1) <= 0)
            text[0] = 0;
        close(file);
    }
}

__attribute__((noipa)) static void into_header(void)
{
    char *block = malloc(SIZE);
    kept = malloc(SIZE);
    memset(block, 'a', SIZE + sizeof(size_t));
}

int main(int count, char **arguments)
{
    const char *scenario = arguments[count - 1];
    pthread_t thread;
    if (!strcmp(scenario, "ended")) {
        pthread_create(&thread, NULL, ends, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(scenario, "running")) {
        pthread_create(&thread, NULL, runs, NULL);
    } else {
        pthread_create(&thread, NULL, strcmp(scenario, "in_handler") ? sleeps : sleeps_in_handler, NULL);
        wait_until_other_sleeps();
    }
    into_header();
    return 0;
}
