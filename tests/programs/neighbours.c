/* Heap bugs whose damage or fault lies nearer to an innocent block than to the guilty one.
 *
 * usage: neighbours SCENARIO [WHICH FILL] */
#include <stdlib.h>
#include <string.h>

#define TENSORS 20
#define TENSOR_SIZE 4000
#define TENSOR_ALIGNMENT 64
#define EXCESS 160
#define LARGE_SIZE 8000000
#define APART __attribute__((noipa))

APART static void *make_guilty(size_t size, size_t alignment)
{
    void *block = NULL;
    if (!alignment)
        block = malloc(size);
    else if (posix_memalign(&block, alignment, size))
        abort();
    return block;
}

APART static void *make_innocent(size_t size)
{
    return calloc(1, size);
}

APART static void drop(void *block)
{
    free(block);
}

APART static void fill(volatile float *numbers, size_t size, float first, float step)
{
    for (size_t i = 0; i < size / sizeof(*numbers); i++)
        numbers[i] = first + step * (float)i;
}

/* Each aligned block leaves free chunks beside it, and small blocks take only some of them. */
static void overflow_aligned(int which, float first, float step)
{
    void *tensors[TENSORS], *shapes[TENSORS], *names[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        tensors[i] = make_guilty(TENSOR_SIZE, TENSOR_ALIGNMENT);
        shapes[i] = make_innocent(24);
        names[i] = make_innocent(200);
    }
    fill(tensors[which], TENSOR_SIZE + EXCESS, first, step);
    for (int i = 0; i < TENSORS; i++) {
        drop(shapes[i]);
        drop(names[i]);
    }
    for (int i = TENSORS; i-- > 0;)
        drop(tensors[i]);
}

/* The damage is noticed in a freed block, behind a live one that the write has run over. */
static void overflow_through(void)
{
    make_innocent(200);
    void *guilty = make_guilty(200, 0);
    make_innocent(24);
    void *freed = make_innocent(200);
    make_innocent(24);
    drop(freed);
    fill(guilty, 200 + EXCESS, 1, 0);
    drop(malloc(200));
}

/* Both arrays hold the same number, so the stale write looks like more of the live one. */
static void write_to_freed_twin(void)
{
    fill(make_innocent(TENSOR_SIZE), TENSOR_SIZE, 1, 0);
    void *freed = make_guilty(TENSOR_SIZE, 0);
    make_innocent(TENSOR_SIZE);
    drop(freed);
    fill(freed, TENSOR_SIZE, 1, 0);
    make_innocent(TENSOR_SIZE / 2);
}

/* Mappings are handed out downwards, so the second block ends where the first begins. */
static void write_to_unmapped(size_t offset)
{
    char *upper = make_guilty(LARGE_SIZE, 0);
    fill(make_innocent(LARGE_SIZE), LARGE_SIZE, 1, 0);
    drop(upper);
    fill((float *)(upper + offset), LARGE_SIZE, 1, 0);
}

/* The first store that faults is at the very address that the freed block had. */
static void overflow_to_unmapped(void)
{
    char *upper = make_innocent(LARGE_SIZE);
    char *lower = make_guilty(LARGE_SIZE, 0);
    drop(upper);
    for (volatile char *at = lower;; at += 32)
        *at = 1;
}

/* With musl, the write goes over a header into the spare bytes of the block below, which is freed first. */
static void underflow_into_spare_bytes(void)
{
    enum {
        SIZE = 32,
        SLOT = 48,
        REACH = 12
    };
    char *lower = make_innocent(SIZE), *upper = make_guilty(SIZE, 0);
    while (upper != lower + SLOT) {
        lower = make_innocent(SIZE);
        upper = make_guilty(SIZE, 0);
    }
    for (volatile char *at = upper - REACH; at < upper; at++)
        *at = 'u';
    drop(lower);
}

/* With glibc, a fill with zeros starts too early, and the spare bytes below were zero anyway. */
static void underflow_with_zeros(void)
{
    const size_t size = 176;
    char *lower = make_innocent(size), *upper = make_guilty(size, 0);
    memset(lower, 'l', size);
    for (volatile char *at = upper - 10; at < upper + size; at++)
        *at = 0;
    drop(lower);
}

/* With glibc, the write leaves a header that a large chunk could have, and goes on into the spare bytes. */
static void underflow_with_possible_size(void)
{
    const size_t size = 5922;
    char *lower = make_innocent(size), *upper = make_guilty(size, 0);
    for (int i = -4; i < 0; i++)
        ((volatile int *)upper)[i] = 0x413 + i;
    drop(lower);
}

/* The block is the first thing in its mapping, and nothing is mapped below. */
APART static void underflow_to_unmapped(volatile char *block, long index)
{
    block[index] = 1;
}

int main(int argc, char **argv)
{
    if (argc == 4 && !strcmp(argv[1], "aligned"))
        overflow_aligned((int)strtol(argv[2], NULL, 10), strcmp(argv[3], "zeros") ? 1 : 0,
                         strcmp(argv[3], "ramp") ? 0 : 0.37F);
    else if (argc == 3 && !strcmp(argv[1], "stale"))
        write_to_unmapped(strtoul(argv[2], NULL, 10));
    else if (argc == 2 && !strcmp(argv[1], "through"))
        overflow_through();
    else if (argc == 2 && !strcmp(argv[1], "twin"))
        write_to_freed_twin();
    else if (argc == 2 && !strcmp(argv[1], "strided"))
        overflow_to_unmapped();
    else if (argc == 2 && !strcmp(argv[1], "under"))
        underflow_into_spare_bytes();
    else if (argc == 2 && !strcmp(argv[1], "zeros_before"))
        underflow_with_zeros();
    else if (argc == 2 && !strcmp(argv[1], "possible_size_before"))
        underflow_with_possible_size();
    else if (argc == 2 && !strcmp(argv[1], "before"))
        underflow_to_unmapped(make_guilty(LARGE_SIZE, 0), -24);
    else
        return 2;
    return 0;
}
