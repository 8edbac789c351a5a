#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
int cudaDriverGetVersion(int *version), cudaSetDevice(int device);
const char *cudaGetErrorString(int error);
int main(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    int version, status;
    puts(cudaGetErrorString(cudaDriverGetVersion(&version)));
    fflush(stdout);
    if (fork() == 0)
        _exit(cudaSetDevice(0));
    wait(&status);
    return WEXITSTATUS(status);
}
