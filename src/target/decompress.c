#include "target/decompress.h"

#include <fcntl.h>
#include <unistd.h>
#include <zstd.h>

#include "base/files.h"

#define BUFFER_SIZE 65536

enum progress {
    GOING_WELL,
    INPUT_IS_CORRUPT,
    CANNOT_WRITE,
};

struct decompression {
    ZSTD_DStream *stream;
    int output;
    uint64_t output_size; /* so far */
    char compressed[BUFFER_SIZE];
    char plain[BUFFER_SIZE];
};

/* If the first byte is 0 and each equals the next, all are. */
static bool is_all_zeros(const char *bytes, size_t size)
{
    return size == 0 || (bytes[0] == 0 && !memcmp(bytes, bytes + 1, size - 1));
}

/* Most of a core is zeros, which become holes in the file and take no room. */
static bool write_sparsely(struct decompression *work, size_t size)
{
    work->output_size += size;
    if (is_all_zeros(work->plain, size))
        return lseek(work->output, (off_t)work->output_size, SEEK_SET) >= 0;
    return file_write_all(work->output, work->plain, size);
}

/* Writes out all that the first `size` bytes of `compressed` stand for. */
static enum progress decompress_buffer(struct decompression *work, size_t size)
{
    ZSTD_inBuffer in = {.src = work->compressed, .size = size};
    for (;;) {
        ZSTD_outBuffer out = {.dst = work->plain, .size = BUFFER_SIZE};
        size_t result = ZSTD_decompressStream(work->stream, &out, &in);
        if (!write_sparsely(work, out.pos))
            return CANNOT_WRITE;
        if (ZSTD_isError(result))
            return INPUT_IS_CORRUPT;
        /* If zstd has filled the buffer, it may hold more even when all input is used. */
        if (in.pos == in.size && out.pos < out.size)
            return GOING_WELL;
    }
}

/* Returns false only if the output cannot be written. If the input is cut short or corrupt, what came before
 * that place is kept, since the start of a core is still of use. */
static bool decompress(int input, int output)
{
    struct decompression *work = must_alloc(sizeof(*work));
    work->stream = ZSTD_createDStream();
    work->output = output;
    enum progress progress = GOING_WELL;
    while (work->stream && progress == GOING_WELL) {
        ssize_t size = read(input, work->compressed, BUFFER_SIZE);
        if (size <= 0)
            break;
        progress = decompress_buffer(work, (size_t)size);
    }
    /* A hole at the end does not count until the size is set. */
    bool is_written = progress != CANNOT_WRITE && ftruncate(output, (off_t)work->output_size) == 0;
    ZSTD_freeDStream(work->stream);
    free(work);
    return is_written;
}

const char *decompress_if_needed(int *fd)
{
    uint32_t magic;
    if (!file_read_at(*fd, &magic, sizeof(magic), 0) || magic != ZSTD_MAGICNUMBER)
        return NULL;
    const char *directory = getenv("TMPDIR");
    int copy = open(directory ? directory : "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    bool is_copied = copy >= 0 && decompress(*fd, copy);
    close(*fd);
    *fd = copy;
    return is_copied ? NULL : "there is no room to decompress it in $TMPDIR or /var/tmp";
}
