#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#define KEEP __attribute__((noipa))
static sem_t used, unloaded;
KEEP void *pool_worker(void *library)
{
    ((int (*)(void))dlsym(library, "client_lookup"))();
    sem_post(&used);
    sem_wait(&unloaded);
    return NULL;
}
KEEP void unload_client(void *library)
{
    dlclose(library);
}
int main(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    void *library = dlopen("./libclient.so", RTLD_NOW);
    pthread_t worker;
    pthread_create(&worker, NULL, pool_worker, library);
    sem_wait(&used);
    unload_client(library);
    sem_post(&unloaded);
    pthread_join(worker, NULL);
}
