/* Starts threads that end at once. It joins some, detaches some and forgets the others. */
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>

#define KEEP __attribute__((noipa))

static void *do_nothing(void *argument)
{
    return argument;
}

KEEP static pthread_t start(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    pthread_create(&thread, &attributes, do_nothing, NULL);
    return thread;
}

KEEP static int start_and_forget(void)
{
    return start() != 0;
}

static int count_threads(void)
{
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *entry = readdir(tasks); entry; entry = readdir(tasks))
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

int main(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    for (int i = 0; i < 30; i++) {
        pthread_join(start(), NULL);
        pthread_detach(start());
        start_and_forget();
    }
    while (count_threads() > 1)
        sched_yield();
    puts("done");
    fflush(stdout);
    getchar();
}
