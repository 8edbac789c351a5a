/* Gives libc freed strings, or with an argument only live ones that lie between freed blocks. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa))

static char room[4096];
static volatile size_t sink;

KEEP static char *fill(char *text, size_t size)
{
    memset(text, 'a', size);
    text[size - 1] = 0;
    return text;
}

/* A report names one read for each place that allocates. */
#define STALE(name, use)                                                                                     \
    KEEP static void guarded_##name(void)                                                                    \
    {                                                                                                        \
        char *volatile text = fill(malloc(72), 72);                                                          \
        free(text);                                                                                          \
        sink = (size_t)(use);                                                                                \
    }

STALE(strlen, strlen(text))
STALE(strcmp, strcmp("word", text))
STALE(strcpy, strcpy(room, text))
STALE(memcpy, memcpy(room, text, 72))
STALE(printf, snprintf(room, sizeof(room), "<%s>", text))

KEEP static char *guarded_neighbour(size_t size)
{
    return malloc(size);
}

KEEP static void read_in_every_way(const char *text, size_t length)
{
    sink = strlen(text) + strnlen(text, 1000) + strlen(strcpy(room, text));
    sink =
        strcmp(text, room) + strncmp(room, text, 1000) + strcasecmp(text, room) + memcmp(text, room, length);
    sink =
        !strchr(text, 'b') + !strrchr(text, 'b') + !memchr(text, 'b', length) + !memrchr(text, 'b', length);
    sink = !strstr(text, "ab") + strspn(text, "ab") + strcspn(text, "bc") + !strncpy(room, text, 600);
    sink = !strcat(room, text) + !memcpy(room, text, length) + snprintf(room, sizeof(room), "%s", text);
    /* Nothing is read here, but the pointer is that of the next block. */
    sink = memcmp(text + length + 1, room, sink & 0);
}

static void read_between_freed_blocks(size_t last_size)
{
    for (size_t size = 8; size <= last_size; size += 8) {
        char *below = guarded_neighbour(size), *text = fill(malloc(size), size),
             *above = guarded_neighbour(size);
        free(below);
        free(above);
        read_in_every_way(text, size - 1);
        read_in_every_way(text + size - 3, 2);
        /* These keep the freed blocks from being used for the next string. */
        sink = (size_t)malloc(size) + (size_t)malloc(size);
    }
}

int main(int count, char **arguments)
{
    if (count > 1) {
        read_between_freed_blocks(strtoul(arguments[1], NULL, 10));
        return 0;
    }
    guarded_strlen();
    guarded_strcmp();
    guarded_strcpy();
    guarded_memcpy();
    guarded_printf();
    return 0;
}
