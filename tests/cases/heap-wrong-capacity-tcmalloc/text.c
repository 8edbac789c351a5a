#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define KEEP __attribute__((noipa))
struct text {
    char *bytes;
    size_t used, room;
};
/* Records more room than it allocates, so appending does not grow the buffer in time. */
KEEP void text_begin(struct text *text, size_t size)
{
    *text = (struct text){malloc(size), 0, 2 * size};
}
KEEP void text_append(struct text *text, const char *piece)
{
    size_t size = strlen(piece);
    if (text->used + size > text->room)
        text->bytes = realloc(text->bytes, text->room = 2 * (text->used + size));
    memcpy(text->bytes + text->used, piece, size);
    text->used += size;
}
KEEP void *new_node(void)
{
    return memset(malloc(200), 0, 200);
}
KEEP void parse_long_string(void)
{
    struct text text;
    text_begin(&text, 200);
    for (int i = 0; i < 15; i++)
        text_append(&text, "sixteen letters ");
}
KEEP void parse_document(void)
{
    for (int i = 0; i < 20; i++)
        new_node();
    parse_long_string();
    for (int i = 0; i < 200; i++)
        new_node();
}
int main(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    parse_document();
}
