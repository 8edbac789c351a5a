/* An overflow that runs through whole live blocks. Only the block from make_guilty is ever misused.
 *
 * usage: passing_overflow GUILTY_SIZE INNOCENT_SIZE FILL ENDING
 *
 * The two sizes must share a size class. FILL is `text`, `byte` or `count`. With the ENDING `free`, the
 * blocks that were overrun are freed, the highest first. With `reuse`, the write ends in a freed block, which
 * is then handed out again. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))
#define BLOCKS 200
#define BLOCKS_OVERRUN 3
#define BYTES_INTO_LAST 32
#define MOST_ALLOCATIONS 4000

static char *blocks[BLOCKS];

APART static char *make_guilty(size_t size)
{
    return malloc(size);
}

APART static char *make_innocent(size_t size)
{
    return memset(malloc(size), 0, size);
}

static int compare_addresses(const void *one, const void *other)
{
    uintptr_t a = *(const uintptr_t *)one, b = *(const uintptr_t *)other;
    return (a > b) - (a < b);
}

/* The first of enough blocks that lie side by side. */
static char **find_row(size_t size)
{
    qsort(blocks, BLOCKS, sizeof(*blocks), compare_addresses);
    int length = 0;
    for (int i = BLOCKS / 2; i < BLOCKS; i++) {
        length = (size_t)(blocks[i] - blocks[i - 1]) < size + size / 4 ? length + 1 : 0;
        if (length == BLOCKS_OVERRUN + 2)
            return &blocks[i - length];
    }
    exit(2);
}

/* Not every allocator hands out first what was freed last. musl may also shift a block within its slot. */
static char *replace_with_guilty(char *innocent, size_t size)
{
    uintptr_t address = (uintptr_t)innocent;
    free(innocent);
    for (int i = 0; i < MOST_ALLOCATIONS; i++) {
        char *block = make_guilty(size);
        if ((uintptr_t)block + size / 2 - address < size)
            return block;
    }
    exit(2);
}

APART static void fill(volatile char *block, size_t length, const char *style)
{
    static const char text[] = "the quick brown fox jumps over a lazy dog, ";
    for (size_t i = 0; i < length; i++) {
        uint32_t count = 0x41414141 + (uint32_t)i / 4;
        if (!strcmp(style, "text"))
            block[i] = text[i % (sizeof(text) - 1)];
        else
            block[i] = (char)(strcmp(style, "byte") ? count >> i % 4 * 8 : 'x');
    }
}

int main(int count, char **arguments)
{
    if (count != 5)
        return 2;
    size_t guilty_size = strtoul(arguments[1], NULL, 10), size = strtoul(arguments[2], NULL, 10);
    int is_reused = !strcmp(arguments[4], "reuse");
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = make_innocent(size);
    char **row = find_row(size);
    char *guilty = replace_with_guilty(row[0], guilty_size);
    size_t length = (size_t)(row[BLOCKS_OVERRUN + 1] - guilty) + BYTES_INTO_LAST;
    if (is_reused)
        free(row[BLOCKS_OVERRUN + 1]);
    fill(guilty, length, arguments[3]);
    for (int i = 0; is_reused && i < MOST_ALLOCATIONS; i++)
        make_innocent(size);
    for (int i = BLOCKS_OVERRUN; i > 0; i--)
        free(row[i]);
    return 0;
}
