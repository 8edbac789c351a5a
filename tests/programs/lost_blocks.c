/* SEED [stay]: a random heap of lists, trees and cycles, of which some parts are held in odd places and some
 * are lost. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define STRUCTURES 60
#define HIDDEN(pointer) (~(uintptr_t)(pointer))

struct node {
    struct node *links[2];
};

static unsigned seed;
static void *globals[STRUCTURES], **mapping, **read_only;
static __thread void *locals[STRUCTURES];
static sem_t is_holding;

static size_t draw(size_t limit)
{
    return (size_t)rand_r(&seed) % limit;
}

KEEP static struct node *new_node(void)
{
    return calloc(1, sizeof(struct node) + (draw(30) ? draw(200) : draw(300000)));
}

KEEP static struct node *new_tree(int depth)
{
    struct node *node = new_node();
    for (int i = 0; i < 2 && depth; i++)
        node->links[i] = draw(4) ? new_tree(depth - 1) : NULL;
    return node;
}

KEEP static struct node *new_list(void)
{
    struct node *last = new_node(), *first = last;
    for (size_t left = draw(20); left; left--) {
        struct node *node = new_node();
        node->links[0] = first;
        first->links[1] = draw(2) ? node : NULL;
        first = node;
    }
    last->links[0] = draw(2) ? first : NULL;
    return first;
}

KEEP static void scrub_stack(void)
{
    volatile char below[16384];
    for (size_t i = 0; i < sizeof(below); i++)
        below[i] = 0;
}

KEEP static void *hold_in_register(void *hidden)
{
    sem_post(&is_holding);
    __asm__ volatile("mov %0, %%r12; not %%r12; 1: mov %1, %%eax; syscall; jmp 1b"
                     :
                     : "r"(hidden), "i"(SYS_pause)
                     : "r12", "rax", "rcx", "r11");
    return NULL;
}

KEEP static void *hold_in_other_thread(void *hidden)
{
    locals[0] = (void *)HIDDEN(hidden);
    sem_post(&is_holding);
    for (;;)
        pause();
}

KEEP static void place(int index, int with_threads)
{
    struct node *root = draw(2) ? new_list() : new_tree(4), **holder;
    pthread_t thread;
    size_t how = draw(10);
    if (how == 0)
        globals[index] = root;
    else if (how == 1)
        globals[index] = (char *)root + 1 + draw(sizeof(*root) - 1);
    else if (how == 2)
        locals[index] = root;
    else if (how == 3)
        mapping[index] = root;
    else if (how == 5 && with_threads &&
             !pthread_create(&thread, NULL, draw(2) ? hold_in_register : hold_in_other_thread,
                             (void *)HIDDEN(root)))
        sem_wait(&is_holding);
    else if (how == 6 && (holder = malloc(40 + draw(3000)))) /* the only pointer is in a freed block */
        holder[4] = root, free(holder);
}

KEEP static void give_to_epoll(void)
{
    epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, STDIN_FILENO,
              &(struct epoll_event){EPOLLIN, {.ptr = malloc(77)}});
}

/* Every block is reachable at all times, but its pointer keeps moving. */
KEEP static void *shuffle(void *unused)
{
    enum {
        BLOCKS = 20000,
        SLOTS = 1 << 20
    };
    void **slots = calloc(SLOTS, sizeof(*slots));
    for (int i = 0; i < BLOCKS; i++)
        slots[i] = calloc(1, 32);
    sem_post(&is_holding);
    for (;;) {
        size_t a = draw(SLOTS), b = draw(SLOTS);
        void *moved = slots[a];
        slots[a] = slots[b];
        slots[b] = moved;
    }
    return unused;
}

KEEP static void *end_at_once(void *unused)
{
    return unused;
}

KEEP static void *lose_one(void)
{
    return (void *)HIDDEN(malloc(1234));
}

int main(int count, char **arguments)
{
    static pthread_t to_join_later;
    pthread_t thread;
    seed = (unsigned)atoi(arguments[1]);
    mapping = mmap(NULL, 4096, PROT_READ | PROT_WRITE, (seed % 2 ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS,
                   -1, 0);
    read_only = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    puts("ready");
    fflush(stdout);
    getchar();
    if (count == 2) {
        int with_threads = seed % 4 < 2;
        for (int i = 0; i < STRUCTURES; i++)
            place(i, with_threads), scrub_stack();
        mapping[STRUCTURES] = malloc(8 << 20);
        usleep(20000);
        return 0;
    }
    pthread_create(&to_join_later, NULL, end_at_once, NULL);
    pthread_create(&thread, NULL, end_at_once, NULL);
    pthread_detach(thread);
    /* Valgrind takes these two for lost. */
    read_only[0] = malloc(66);
    mprotect(read_only, 4096, PROT_READ);
    give_to_epoll();
    lose_one();
    scrub_stack();
    if (!strcmp(arguments[2], "shuffle") && !pthread_create(&thread, NULL, shuffle, NULL))
        sem_wait(&is_holding);
    usleep(400000);
    puts("done");
    fflush(stdout);
    getchar();
    return pthread_join(to_join_later, NULL);
}
