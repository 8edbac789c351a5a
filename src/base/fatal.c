#include "base/fatal.h"

#include <stdio.h>
#include <unistd.h>

static int failure_status = 2;

void fatal_set_status(int status)
{
    failure_status = status;
}

void fatal(const char *message)
{
    fprintf(stderr, "heapwarden: error: %s\n", message);
    _exit(failure_status);
}
