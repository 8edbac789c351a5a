/* Loses cycles whose three members come from three functions, and a block that hangs on each. */
#include <stdlib.h>

#define KEEP __attribute__((noipa))
#define CYCLES 500

struct member {
    struct member *next;
    void *data;
};

/* It keeps its callers from jumping to calloc, so that they stay in the stack. */
KEEP static void *unchanged(void *block)
{
    return block;
}

KEEP static struct member *new_session(void)
{
    return unchanged(calloc(1, 48));
}

KEEP static struct member *new_timer(void)
{
    return unchanged(calloc(1, 80));
}

KEEP static struct member *new_callback(void)
{
    return unchanged(calloc(1, 32));
}

KEEP static void *new_buffer(void)
{
    return unchanged(calloc(1, 200));
}

KEEP static void lose_cycle(void)
{
    struct member *session = new_session();
    session->next = new_timer();
    session->next->next = new_callback();
    session->next->next->next = session;
    session->data = new_buffer();
}

int main(void)
{
    for (int i = 0; i < CYCLES; i++)
        lose_cycle();
}
