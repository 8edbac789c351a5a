#include "target/decompress.h"

#include <fcntl.h>
#include <unistd.h>
#include <zstd.h>

#include "base/files.h"

#define PIECE 65536

static bool put_piece(int to, const char *bytes, size_t size, uint64_t *length)
{
    bool is_zero = !size || (!bytes[0] && !memcmp(bytes, bytes + 1, size - 1));
    *length += size;
    return is_zero ? lseek(to, (off_t)*length, SEEK_SET) >= 0 : file_write_all(to, bytes, size);
}

/* What comes before a cut or a corrupt place is kept. */
static bool decompress(int from, int to)
{
    char *packed = must_alloc(2 * PIECE), *plain = packed + PIECE;
    ZSTD_DStream *stream = ZSTD_createDStream();
    uint64_t length = 0;
    bool is_written = true, is_sound = stream;
    for (ssize_t got; is_written && is_sound && (got = read(from, packed, PIECE)) > 0;) {
        ZSTD_inBuffer in = {packed, (size_t)got, 0};
        for (ZSTD_outBuffer out = {plain, PIECE, PIECE};
             is_written && is_sound && (in.pos < in.size || out.pos == PIECE);) {
            out.pos = 0;
            is_sound = !ZSTD_isError(ZSTD_decompressStream(stream, &out, &in));
            is_written = put_piece(to, plain, out.pos, &length);
        }
    }
    ZSTD_freeDStream(stream);
    free(packed);
    return is_written && !ftruncate(to, (off_t)length);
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
