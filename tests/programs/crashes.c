// Ways to die of a fault, to survive one, and to misuse a block without dying.
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common.h"

struct node {
    struct node *next;
    long (*visit)(struct node *);
    long padding[4], count;
};

static struct node *volatile nowhere;

KEEP static void *make(size_t size)
{
    return malloc(size);
}
KEEP static void *make_bystander(size_t size)
{
    return malloc(size);
}
KEEP static void drop(void *block)
{
    free(block);
}
KEEP static long peek(const volatile long *address)
{
    return *address;
}
KEEP static void poke(volatile long *address, long value)
{
    *address = value;
}
KEEP static long follow(const struct node *node)
{
    return node->next->count;
}

static void null_read(void)
{
    peek(&nowhere->count);
}
static void null_call(void)
{
    static void (*volatile callback)(void);
    callback();
}
static void wild_write(void)
{
    poke((long *)0x12345678000, 1);
}
static void not_an_address(void)
{
    peek((long *)0x4141414141414141);
}
static void read_only(void)
{
    static const long constant = 1;
    poke((long *)&constant, 2);
}
static void divide(void)
{
    exit((int)(peek(&(long){1}) / (long)nowhere));
}
KEEP static void *recurse(void *depth)
{
    drop(make(8));
    return (char *)recurse((char *)depth + 1) + (long)nowhere;
}
static void recursion(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 << 10);
    pthread_create(&thread, &attributes, recurse, NULL);
    pthread_join(thread, NULL);
}
static void huge_frame(void)
{
    long values[8 << 20];
    poke(values, 1);
}
static void short_file(void)
{
    int file = open("table.bin", O_RDWR | O_CREAT, 0600);
    CHECK(!ftruncate(file, 16384));
    long *table = mmap(NULL, 16384, PROT_READ, MAP_SHARED, file, 0);
    CHECK(!ftruncate(file, 100));
    peek(table + 1024);
}
KEEP static void unload(void *library)
{
    dlclose(library);
}
static void unloaded_code(void)
{
    void *library = dlopen("./libgone.so", RTLD_NOW);
    int (*function)(void) = dlsym(library, "gone_function");
    unload(library);
    function();
}
static void unloaded_data(void)
{
    void *library = dlopen("./libgone.so", RTLD_NOW);
    long *variable = dlsym(library, "gone_variable");
    unload(library);
    peek(variable);
}

static sigjmp_buf recovery;
static void on_fault(int number)
{
    const char *way = getenv("WAY");
    if (!strcmp(way, "survive"))
        siglongjmp(recovery, 1);
    signal(number, SIG_DFL);
    if (!strcmp(way, "raise"))
        raise(number);
    else if (!strcmp(way, "kill"))
        kill(getpid(), number);
    else if (!strcmp(way, "abort"))
        abort();
    else if (!strcmp(way, "exit"))
        _exit(3);
}
static void handled(void)
{
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_NODEFER},
              NULL);
    if (!sigsetjmp(recovery, 1))
        null_read();
}
static void survives_then_aborts(void)
{
    handled();
    abort();
}
static void in_child(void)
{
    if (!fork())
        null_read();
    wait(NULL);
}

static void through_freed(void)
{
    struct node *node = make(sizeof(*node));
    node->next = (struct node *)8;
    make_bystander(sizeof(*node));
    drop(node);
    follow((struct node *)&node->visit);
}
static void unmapped_block(void)
{
    long *block = make(40 << 20);
    drop(block);
    poke(block + 1000, 1);
}
static void silent_until_reuse(void)
{
    struct node *node = memset(make(sizeof(*node)), 7, sizeof(*node));
    make_bystander(sizeof(*node));
    usleep(1000);
    drop(node);
    poke(&node->padding[2], 0x1234567);
    for (int i = 0; i < 1000 && make_bystander(sizeof(*node)) != node; i++)
        continue;
}
static void silent_until_exit(void)
{
    struct node *node = memset(make(sizeof(*node)), 7, sizeof(*node));
    make_bystander(sizeof(*node));
    usleep(1000);
    drop(node);
    poke(&node->padding[2], 0x1234567);
}
// SIZE picks the list, and OFFSET the link.
static void spoil_link(void)
{
    size_t size = atoi(getenv("SIZE"));
    void *others[8];
    for (int i = 0; i < 8; i++) {
        others[i] = make_bystander(size);
        make_bystander(500);
    }
    long *block = make(size);
    make_bystander(500);
    for (int i = 0; i < (getenv("FULL") ? 8 : 1); i++)
        drop(others[i]);
    drop(block);
    if (getenv("SORT"))
        make_bystander(100000);
    poke(block + atoi(getenv("OFFSET")) / 8, 0x4142434445464748);
    for (int i = 0; i < 5000; i++)
        make_bystander(size);
}
static void *spoil_link_main(void *unused)
{
    spoil_link();
    return unused;
}
static void spoil_link_in_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, spoil_link_main, NULL);
    pthread_join(thread, NULL);
}
static void skip_header(void)
{
    long(*pairs)[2] = make(2008), *neighbour = make_bystander(2000);
    make_bystander(2000);
    drop(neighbour);
    for (int i = 0; i <= 126; i++)
        poke(&pairs[i][0], 1000 + i);
    make_bystander(2000);
}
KEEP static void spill(char *block, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile char *)block)[i] = "spilled text, "[i % 14];
}
static void into_live_neighbour(void)
{
    char *block = NULL;
    struct node *node = NULL;
    while ((char *)node - block - 1UL > 80) {
        block = make(sizeof(*node) - 4);
        node = make_bystander(sizeof(*node));
    }
    node->next = node;
    spill(block, (char *)node - block + 8);
    follow(node);
}
static void before_start(void)
{
    memset(make_bystander(100), 1, 100);
    long *block = make(100);
    poke(block - 1, -1);
    drop(block);
}
static void one_of_many(void)
{
    char *blocks[50];
    for (volatile int i = 0; i < 50; i++)
        blocks[i] = make(40);
    spill(blocks[20], 48);
    for (int i = 0; i < 50; i++)
        drop(blocks[i]);
}
static void read_freed(void)
{
    long *block = make(40);
    drop(block);
    peek(block);
}
static void read_past_end(void)
{
    peek((long *)make(32) + 4);
}
static void reads_as_libc_does(void)
{
    for (size_t size = 1; size < 70; size++) {
        char *text = memset(make(size), 'a', size);
        text[size - 1] = 0;
        CHECK(strlen(text) == size - 1 && !strchr(text, 'b'));
        drop(text);
    }
    malloc_trim(0);
}

int main(int count, char **arguments)
{
    static const struct scenario scenarios[] = {SCENARIO(null_read),
                                                SCENARIO(null_call),
                                                SCENARIO(wild_write),
                                                SCENARIO(not_an_address),
                                                SCENARIO(read_only),
                                                SCENARIO(divide),
                                                SCENARIO(recursion),
                                                SCENARIO(huge_frame),
                                                SCENARIO(short_file),
                                                SCENARIO(unloaded_code),
                                                SCENARIO(unloaded_data),
                                                SCENARIO(handled),
                                                SCENARIO(survives_then_aborts),
                                                SCENARIO(in_child),
                                                SCENARIO(through_freed),
                                                SCENARIO(unmapped_block),
                                                SCENARIO(silent_until_reuse),
                                                SCENARIO(silent_until_exit),
                                                SCENARIO(spoil_link),
                                                SCENARIO(spoil_link_in_thread),
                                                SCENARIO(skip_header),
                                                SCENARIO(into_live_neighbour),
                                                SCENARIO(before_start),
                                                SCENARIO(one_of_many),
                                                SCENARIO(read_freed),
                                                SCENARIO(read_past_end),
                                                SCENARIO(reads_as_libc_does),
                                                {0}};
    return run_scenario(scenarios, arguments[1]);
}
